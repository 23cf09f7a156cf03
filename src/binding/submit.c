#include "binding/submit.h"

#include "binding/policy.h"
#include "binding/rejection.h"
#include "runtime/blocking.h"
#include "runtime/checks.h"
#include "runtime/ctrl_c.h"
#include "scheduler/new_task.h"
#include "transfer/encode.h"

static Task *make_task(lua_State *L, Context *context, const Request *request, int count,
                       const TaskOptions *options) {
  Pool *pool = request->target.pool;
  int first = request->first;
  Encoder encoder;
  Roots roots = TASK_ROOTS;
  roots.pool = pool;
  roots.called += request->first_item != 0;
  roots.most_bytes = request->most_bytes;
  if (((Blueprint *)pool->config.blueprint)->has_checks)
    roots.attachment = checks_push_notes(L, context, pool, first, count);
  Draft values = encode(&encoder, L, context, first, count, &roots);
  if (roots.attachment) lua_pop(L, 1);
  Task *task = task_new(pool, &values, options, request->flags);
  encoder_free(&encoder);
  if (!task) raise_no_memory(L);
  return task;
}

Task *submit_make_future(lua_State *L, Context *context, const Request *request,
                         const TaskOptions *options) {
  int count = lua_gettop(L) - request->first + 1;
  uint32_t slot;
  Handle *handle = handle_new_future(L, context, &slot);
  Task *task = handle->object = make_task(L, context, request, count, options);
  task->future.handle_slot = slot;
  return task;
}

static bool needs_extras(const TaskOptions *options) {
  return options->name || options->priority != 0 || options->time_limit || options->parent ||
         options->limits || options->scope;
}

static bool is_fork(const Context *context, const Request *request) {
  const Pool *pool = request->target.pool;
  return request->route == ROUTE_FORK ||
         (pool == context->own_pool && pool_steals(pool) && context->job && context->job->task);
}

static double compute_priority(lua_State *L, Context *context, const Request *request) {
  Pool *pool = request->target.pool;
  if (request->first_item) return policy_priority(L, context, pool, request->first_item, 1);
  return policy_priority(L, context, pool, request->first + 1, lua_gettop(L) - request->first);
}

/* NULL if the task needs none; else `space`, filled in. */
static const TaskOptions *choose_options(lua_State *L, Context *context, const Request *request,
                                         TaskOptions *space) {
  const View *view = request->target.view;
  Pool *pool = request->target.pool;
  bool computes = ((Blueprint *)pool->config.blueprint)->priority && !request->has_priority &&
                  !(view && view->has_priority);
  /* A fork may take its caller's own worker, and then the caller cannot go on to cancel it. */
  bool is_tied = request->is_child && is_fork(context, request);
  Scope *scope =
      context->job && is_fork(context, request) ? task_options(context->job->task)->scope : NULL;
  bool may_move = pool->config.order == ORDER_PRIORITY; /* by setPriority */
  if (!view && !request->options && !is_tied && !scope && !may_move) return NULL;
  *space = request->options ? *request->options : view ? view->options : (TaskOptions){0};
  if (computes) space->priority = compute_priority(L, context, request);
  if (!space->scope) space->scope = scope;
  if (is_tied) space->parent = context->job->task;
  space->expires = is_tied && request->deadline != NEVER;
  space->expiry = request->deadline;
  return request->flags & TASK_SCHEDULED || may_move || needs_extras(space) ? space : NULL;
}

static Verdict send(const Context *context, const Request *request, Task *task) {
  Pool *pool = request->target.pool;
  if (request->flags & TASK_SCHEDULED) task_extras(task)->due = clock_after(request->delay);
  Worker *forker = is_fork(context, request) ? worker_current() : NULL;
  if (forker) pool_prepare_fork(forker, task);
  Scope *scope = task_options(task)->scope;
  if ((request->target.view || scope) && !target_adopt(request->target, scope, &task->future))
    return VERDICT_NO_MEMORY;
  if (forker) return pool_fork(forker, task);
  return request->route == ROUTE_WAITING ? pool_submit_waiting(pool, task, NULL, NULL)
                                         : pool_submit(pool, task);
}

int submit_request(lua_State *L, Context *context, const Request *request) {
  Pool *pool = request->target.pool;
  int first = request->first;
  bool has_future = !(request->flags & TASK_DETACHED);
  TaskOptions space;
  check_callable(L, first);
  ctrl_c_note_progress(context);
  const TaskOptions *options = choose_options(L, context, request, &space);
  Task *task = has_future ? submit_make_future(L, context, request, options)
                          : make_task(L, context, request, lua_gettop(L) - first + 1, options);
  int results = has_future + request->returns_bytes;
  if (request->returns_bytes) lua_pushinteger(L, (lua_Integer)message_weight(task->values));
  context_switch_point(L, context);
  Verdict verdict = send(context, request, task);
  if (verdict == VERDICT_MUST_WAIT && blocking_may_yield(L, context))
    return rejection_yield_for_room(L, task, request->deadline, results);
  int status = LUA_OK;
  if (verdict != VERDICT_ACCEPTED)
    status = rejection_resolve(L, context, (Offer){pool, task, verdict, request->deadline});
  if (!has_future) object_release(task);
  context_switch_point(L, context);
  return status == LUA_OK ? results : lua_error(L);
}

static Request request_for(lua_State *L, const Context *context, unsigned flags) {
  return (Request){check_target(L, context, 1), .first = 2, .flags = flags, .deadline = NEVER};
}

static int submit(lua_State *L) {
  Context *context = context_of(L);
  Request request = request_for(L, context, 0);
  return submit_request(L, context, &request);
}

static int execute(lua_State *L) {
  Context *context = context_of(L);
  Request request = request_for(L, context, TASK_DETACHED);
  Future *rejected = handle_test(L, context, 2, KIND_FUTURE);
  if (!rejected) return submit_request(L, context, &request);
  rejection_pass_on(L, context, request.target.pool, rejected);
  return 0;
}

static int fork_task(lua_State *L) {
  Context *context = context_of(L);
  if (!context->job || !context->job->task)
    return luaL_error(L, "Executors.fork is allowed only inside a task; use pool:submit");
  Request request = {{context->own_pool, NULL}, .first = 1, .route = ROUTE_FORK, .deadline = NEVER};
  return submit_request(L, context, &request);
}

/* The arguments are the function, one or two durations, an optional unit, and the task's own. */
static int schedule_with(lua_State *L, bool is_periodic, bool fixed_rate) {
  Context *context = context_of(L);
  Request request = request_for(L, context, TASK_SCHEDULED);
  TaskOptions options = request.target.view ? request.target.view->options : (TaskOptions){0};
  if (!pool_schedules(request.target.pool))
    return luaL_error(L,
                      "only a scheduled pool can schedule; use Executors.newScheduledThreadPool");
  check_callable(L, 2);
  double delay = check_amount(L, 3);
  double period = is_periodic ? check_amount(L, 4) : 0;
  luaL_argcheck(L, !is_periodic || period > 0, 4, "the period or delay must be above zero");
  if (is_periodic && options.limits && options.limits->retry.attempts)
    return luaL_error(L, "a periodic task cannot have the option 'retry': use continueOnError");
  int rest = is_periodic ? 5 : 4;
  double unit = take_unit(L, context, &rest);
  options.period = nanos_from_seconds(period * unit);
  options.fixed_rate = fixed_rate;
  request.options = &options;
  request.delay = nanos_from_seconds(delay * unit);
  request.first = rest - 1;
  lua_copy(L, 2, request.first);
  return submit_request(L, context, &request);
}

static int schedule(lua_State *L) { return schedule_with(L, false, false); }
static int schedule_at_fixed_rate(lua_State *L) { return schedule_with(L, true, true); }
static int schedule_with_fixed_delay(lua_State *L) { return schedule_with(L, true, false); }

INTERNAL_VARIABLE const luaL_Reg SUBMIT_METHODS[] = {
    {"submit", submit},
    {"execute", execute},
    {"schedule", schedule},
    {"scheduleAtFixedRate", schedule_at_fixed_rate},
    {"scheduleWithFixedDelay", schedule_with_fixed_delay},
    {0}};

INTERNAL_VARIABLE const luaL_Reg SUBMIT_FUNCTIONS[] = {{"fork", fork_task}, {0}};

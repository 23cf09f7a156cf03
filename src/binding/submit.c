#include "binding/submit.h"

#include "binding/policy.h"
#include "binding/promise.h"
#include "binding/rejection.h"
#include "runtime/blocking.h"
#include "runtime/checks.h"
#include "runtime/ctrl_c.h"
#include "scheduler/continuation.h"
#include "scheduler/new_task.h"
#include "transfer/encode.h"

static Task *make_task(lua_State *L, Context *context, const Request *request, int count,
                       const TaskOptions *options) {
  Pool *pool = request->target.pool;
  int first = request->first;
  Encoder encoder;
  Roots roots = TASK_ROOTS;
  bool is_for_workers = !(request->flags & TASK_FOR_HOST);
  if (is_for_workers) blueprint_expect_lua(blueprint_of(pool));
  roots.pool = is_for_workers ? pool : NULL;
  if (!is_for_workers || blueprint_of(pool)->is_confined) roots.changes = CHANGES_STAY;
  roots.comparison = request->comparison;
  roots.called += request->first_item != 0;
  roots.most_bytes = request->most_bytes;
  if (is_for_workers && blueprint_of(pool)->has_checks)
    roots.attachment = checks_push_notes(L, context, pool, first, count);
  Draft values = encode(&encoder, L, context, first, count, &roots);
  if (roots.attachment) lua_pop(L, 1);
  Task *task = task_new(pool, &values, options,
                        request->flags | (context->pacing.account ? TASK_CHARGED : 0));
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

/* In a priority queue any task may be moved, by setPriority. */
bool submit_needs_options(const Request *request, const TaskOptions *options) {
  return options->name || options->priority != 0 || options->time_limit || options->parent ||
         options->limits || options->scope || request->flags & TASK_SCHEDULED || request->after ||
         request->target.pool->config.order == ORDER_PRIORITY;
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
  bool computes =
      blueprint_of(pool)->priority && !request->has_priority && !(view && view->has_priority);
  /* A fork may take its caller's own worker, and then the caller cannot go on to cancel it. */
  bool is_tied = request->is_child && is_fork(context, request);
  Scope *scope =
      context->job && is_fork(context, request) ? task_options(context->job->task)->scope : NULL;
  if (!view && !request->options && !is_tied && !scope && pool->config.order != ORDER_PRIORITY)
    return NULL;
  *space = request->options ? *request->options : view ? view->options : (TaskOptions){0};
  if (computes) space->priority = compute_priority(L, context, request);
  if (!space->scope) space->scope = scope;
  if (is_tied) space->parent = context->job->task;
  space->expires = is_tied && request->deadline != NEVER;
  space->expiry = request->deadline;
  return submit_needs_options(request, space) ? space : NULL;
}

/* A task is prepared before its view and scope can see it, since they may cancel it. */
Verdict submit_send(const Request *request, Task *task, Worker *forker) {
  Pool *pool = request->target.pool;
  if (request->flags & TASK_SCHEDULED) task_extras(task)->due = clock_after(request->delay);
  if (request->after)
    continuation_prepare(task, request->after, request->role);
  else if (forker)
    pool_prepare_fork(forker, task);
  Scope *scope = task_options(task)->scope;
  if ((request->target.view || scope) && !target_adopt(request->target, scope, &task->future))
    return VERDICT_NO_MEMORY;
  if (request->after) return continuation_start(task) ? VERDICT_ACCEPTED : VERDICT_SHUT_DOWN;
  if (request->flags & TASK_FOR_HOST) {
    const Worker *worker = worker_current();
    return mailbox_post(task, worker && worker->active ? worker->active->task : NULL);
  }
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
  Verdict verdict = submit_send(request, task, is_fork(context, request) ? worker_current() : NULL);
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

/* The host's own state need not wait for a poll. The task belongs to its submitter's scope. */
static int submit_to_host(lua_State *L) {
  Context *context = context_of(L);
  context_check_unconfined(L, context, "submit to the host");
  check_callable(L, 1);
  if (!context->own_pool) return push_future_of_call(L);
  Request request = {{context->own_pool, NULL}, .first = 1, .flags = TASK_FOR_HOST};
  Scope *scope = context->job ? task_options(context->job->task)->scope : NULL;
  Task *task =
      submit_make_future(L, context, &request, scope ? &(TaskOptions){.scope = scope} : NULL);
  if (submit_send(&request, task, NULL) == VERDICT_ACCEPTED) return 1;
  future_settle(&task->future, STATUS_CANCELLED);
  return raise_no_memory(L);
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

INTERNAL_VARIABLE const luaL_Reg SUBMIT_FUNCTIONS[] = {
    {"fork", fork_task}, {"submitToHost", submit_to_host}, {0}};

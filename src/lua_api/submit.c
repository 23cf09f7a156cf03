#include "lua_api/submit.h"

#include "lua_api/arguments.h"
#include "lua_api/plan.h"
#include "scheduler/inspect.h"
#include "scheduler/submit.h"
#include "values/decode.h"
#include "values/encode.h"
#include "worker/blocking.h"
#include "worker/checks.h"
#include "worker/ctrl_c.h"
#include "worker/failure.h"
#include "worker/hooks.h"
#include "worker/interrupt.h"
#include "worker/task.h"

/* ---- Rejection ---- */

/*
 * A handler that offers its task to a full pool is called again inside that call. From this depth
 * on it is called again only after it has returned, so that it can retry any number of times.
 */
#define NESTED_HANDLERS 32
/* In a simulation, retries that let no time pass would never end. */
#define MOST_RETRIES_AT_ONCE 100000

/* A rejected task that this state's thread is dealing with. They nest, on the C stack. */
typedef struct Rejecting {
  struct Rejecting *outer;
  Context *context;
  lua_State *coroutine;
  Offer offer;    /* its task is retained, since a closing state may finalize the handle first */
  Pool *pool;     /* that has rejected the task */
  Nanos deadline; /* for waiting for room; after it, the task is cancelled */
  lua_KFunction retry; /* if that wait may yield */
  int depth;           /* how many calls of this task's handler enclose this */
  Nanos instant;       /* of the last call of the handler */
  int calls_at_instant;
  bool is_again; /* the pool has rejected the task again, and the handler is yet to hear of it */
  bool is_in_handler;
  bool is_taken; /* a pool has it now */
} Rejecting;

int rejection_raise(lua_State *L, Context *context, Pool *pool, Verdict verdict) {
  if (verdict == VERDICT_NO_MEMORY) return raise_no_memory(L);
  PoolStats stats = pool_stats(pool);
  const char *why = verdict == VERDICT_NO_THREAD   ? "could not start a thread"
                    : verdict == VERDICT_SHUT_DOWN ? "is shut down"
                                                   : "is full";
  return error_raise(L, context, "rejected",
                     "task rejected: the pool of '%s' %s (pool size %d, core %d, max %d, active "
                     "threads %d, queued tasks %I, completed tasks %I)",
                     pool->config.name, why, stats.size, stats.sizing.core, stats.sizing.max,
                     stats.active, (lua_Integer)stats.queued, (lua_Integer)stats.completed);
}

/* As in the JDK, the error of a task that has no future reaches the submitter. */
static void run_here(void *argument, Task *task) {
  const Rejecting *rejecting = argument;
  lua_State *L = rejecting->coroutine;
  if (task_is_done(task)) return;
  task_run_in_caller(L, rejecting->context, task);
  Status status = task_status(task);
  if (!(task->flags & TASK_DETACHED) || status <= STATUS_OK || status_is_cancelled(status)) return;
  failure_read_outcome(L, rejecting->context, &task->future);
  lua_error(L);
}

static bool wait_in_lua(void *argument, Goal room) {
  const Rejecting *rejecting = argument;
  return blocking_wait(rejecting->coroutine, rejecting->context, room, rejecting->deadline,
                       rejecting->retry);
}

/* The handler may have been replaced since the verdict; the task is then submitted again. */
static bool call_handler(void *argument, Offer *offer) {
  Rejecting *rejecting = argument;
  lua_State *L = rejecting->coroutine;
  if (rejecting->instant != clock_now()) rejecting->calls_at_instant = 0;
  rejecting->instant = clock_now();
  if (rejecting->calls_at_instant++ == MOST_RETRIES_AT_ONCE)
    raise_mistake(L, "stack overflow: the handler resubmits to a full pool, and lets no time pass");
  if (!policy_push_handler(L, rejecting->context, rejecting->pool)) {
    offer->verdict = pool_submit(rejecting->pool, offer->task);
    return true;
  }
  handle_push(L, rejecting->context, offer->task);
  handle_push(L, rejecting->context, rejecting->pool);
  rejecting->is_in_handler = true;
  rejecting->is_again = false;
  lua_call(L, 2, 0);
  return rejecting->is_again;
}

/* Raises if the pool has refused the task. */
static void resolve_in_lua(Rejecting *rejecting) {
  static const Submitter LUA_SUBMITTER = {call_handler, wait_in_lua, run_here};
  rejecting->offer.stop = interrupt_flag(job_in(rejecting->context));
  OfferResult result = offer_resolve(&rejecting->offer, &LUA_SUBMITTER, rejecting);
  if (result == OFFER_REFUSED)
    rejection_raise(rejecting->coroutine, rejecting->context, rejecting->pool,
                    rejecting->offer.verdict);
  rejecting->is_taken |= result == OFFER_TAKEN;
}

static int follow_verdict(lua_State *L) {
  resolve_in_lua(lua_touserdata(L, 1));
  return 0;
}

static void set_rejecting(Context *context, Rejecting *rejecting) {
  api_of(context)->rejecting = rejecting;
  execution_of(context)->is_rejecting = rejecting != NULL;
}

static int follow_protected(lua_State *L, Rejecting *rejecting) {
  Context *context = rejecting->context;
  rejecting->coroutine = L;
  rejecting->outer = api_of(context)->rejecting;
  set_rejecting(context, rejecting);
  object_retain(rejecting->offer.task);
  lua_pushcfunction(L, follow_verdict);
  lua_pushlightuserdata(L, rejecting);
  int status = compat_pcall(L, 1, 0, 0);
  set_rejecting(context, rejecting->outer);
  object_release(rejecting->offer.task);
  return status;
}

/* Afterwards the task is in a pool or settled. Returns LUA_OK, or the status of an error on top. */
static int rejection_resolve(lua_State *L, Context *context, Offer offer, Nanos deadline) {
  Rejecting rejecting = {
      .context = context, .offer = offer, .pool = task_pool(offer.task), .deadline = deadline};
  int status = follow_protected(L, &rejecting);
  if (!rejecting.is_taken) offer_settle(offer.task, status != LUA_OK);
  return status;
}

/* (task, deadline) -> whether a pool has the task */
static int retry_for_room(lua_State *L, int status, lua_KContext unused) {
  Task *task = lua_touserdata(L, 1);
  Rejecting rejecting = {NULL,
                         context_find(L),
                         L,
                         {task, .verdict = VERDICT_MUST_WAIT},
                         task_pool(task),
                         .deadline = lua_tointeger(L, 2),
                         .retry = retry_for_room};
  (void)status, (void)unused;
  resolve_in_lua(&rejecting);
  lua_pushboolean(L, rejecting.is_taken);
  return 1;
}

static int begin_waiting_for_room(lua_State *L) { return retry_for_room(L, LUA_OK, 0); }

/* The task is on top, under the call's result or error. */
static int finish_waiting_for_room(lua_State *L, int status, lua_KContext results) {
  Task *task = lua_touserdata(L, -2);
  bool has_raised = status != LUA_OK && status != LUA_YIELD;
  if (has_raised || !lua_toboolean(L, -1)) offer_settle(task, has_raised);
  if (task->flags & TASK_DETACHED) object_release(task);
  if (has_raised) return lua_error(L);
  lua_pop(L, 2);
  return (int)results;
}

/*
 * In place of rejection_resolve, for VERDICT_MUST_WAIT where blocking_may_yield. The caller returns
 * this at once, with that many results on top. A detached task's reference is taken over.
 */
static int rejection_yield_for_room(lua_State *L, Task *task, Nanos deadline, int results) {
  lua_pushlightuserdata(L, task);
  lua_pushcfunction(L, begin_waiting_for_room);
  lua_pushlightuserdata(L, task);
  lua_pushinteger(L, deadline);
  return finish_waiting_for_room(L, lua_pcallk(L, 2, 1, 0, results, finish_waiting_for_room),
                                 results);
}

void rejection_abandon(Context *context, lua_State *waiting) {
  Rejecting *rejecting = api_of(context)->rejecting;
  if (!waiting) task_abandon_guests(context);
  if (!rejecting ||
      (waiting && !call_is_abandoned(context, waiting, rejecting->coroutine, follow_verdict)))
    return;
  set_rejecting(context, NULL);
  task_abandon_guests(context);
  for (; rejecting; rejecting = rejecting->outer) {
    if (!rejecting->is_taken) offer_settle(rejecting->offer.task, false);
    object_release(rejecting->offer.task);
  }
}

static Rejecting *check_in_handler(lua_State *L, const Context *context, const Future *task,
                                   const char *call) {
  Rejecting *rejecting = api_of(context)->rejecting;
  while (rejecting && !(&rejecting->offer.task->future == task && rejecting->is_in_handler))
    rejecting = rejecting->outer;
  if (!rejecting) raise_mistake(L, "%s is allowed only inside that task's rejection handler", call);
  return rejecting;
}

static void check_unlimited(lua_State *L, const Task *task, const char *call) {
  const Limits *limits = task_options(task)->limits;
  if (limits && (limits->key || limits->limiter))
    raise_mistake(
        L, "%s would break the task's key, maxConcurrent or rate; the handler \"block\" keeps them",
        call);
}

/*
 * `pool:execute(task)`, inside that task's handler. If this raises, the task is still the
 * handler's, which may try something else.
 */
static void rejection_pass_on(lua_State *L, Context *context, Pool *pool, Future *future) {
  Rejecting *handler = check_in_handler(L, context, future, "execute(task)");
  Task *task = handler->offer.task;
  if (pool != handler->pool) check_unlimited(L, task, "another pool");
  if (handler->is_taken || !task_move(task, pool)) return;
  Rejecting again = {.context = context,
                     .offer = {task, .verdict = pool_submit(pool, task)},
                     .pool = pool,
                     .deadline = NEVER,
                     .depth = handler->depth + 1};
  handler->is_again = again.offer.verdict == VERDICT_CUSTOM && again.depth >= NESTED_HANDLERS &&
                      pool == handler->pool && pool_state(pool) == POOL_RUNNING;
  if (handler->is_again) return;
  int status = follow_protected(L, &again);
  handler->is_taken = again.is_taken;
  if (status != LUA_OK) lua_error(L);
}

static int run(lua_State *L) {
  Context *context = context_of(L);
  Future *task = handle_check(L, context, 1, KIND_FUTURE);
  Rejecting *handler = check_in_handler(L, context, task, "task:run()");
  check_unlimited(L, handler->offer.task, "task:run()");
  handler->is_again = false;
  if (!handler->is_taken)
    run_here(&(Rejecting){.context = context, .coroutine = L}, handler->offer.task);
  return 0;
}

typedef struct {
  Context *context;
  Message *values;
  Future *input;
} Contents;

static int push_contents(lua_State *L) {
  const Contents *contents = lua_touserdata(L, 1);
  if (message_only_object(contents->values))
    return raise_mistake(L, "getTask: this task is a part of a map, an imap or a parallelFor");
  int count = decode(L, contents->context, contents->values);
  return contents->input ? count + decode_outcome(L, contents->context, contents->input) : count;
}

static bool task_is_timer(Task *task) {
  Pool *pool = future_home(&task->future);
  bool is_timer = pool->config.only_times;
  object_release(pool);
  return is_timer;
}

static int get_task(lua_State *L) {
  Contents contents = {.context = context_of(L)};
  Task *task = task_of(handle_check(L, contents.context, 1, KIND_FUTURE));
  if (task && task->flags & TASK_NATIVE)
    return raise_mistake(L, "getTask: this task is a C function");
  if (task && task_is_timer(task)) task = NULL;
  Status status = task ? task_share_values(task, &contents.values, &contents.input) : STATUS_FAILED;
  if (status == STATUS_NO_MEMORY) return raise_no_memory(L);
  if (status != STATUS_OK)
    return raise_mistake(L,
                         "getTask: only a task that is pending, or that shutdownNow returned, has "
                         "its function and arguments");
  if (contents.input && !future_is_done(contents.input)) {
    object_release(contents.input);
    contents.input = NULL;
  }
  lua_settop(L, 1);
  lua_pushcfunction(L, push_contents);
  lua_pushlightuserdata(L, &contents);
  int result = compat_pcall(L, 1, LUA_MULTRET, 0);
  message_release(contents.values);
  object_release(contents.input);
  return result == LUA_OK ? lua_gettop(L) - 1 : lua_error(L);
}

INTERNAL_VARIABLE const luaL_Reg HANDLER_METHODS[] = {{"run", run}, {"getTask", get_task}, {0}};

/* ---- Submit ---- */

static Task *make_chunk_task(lua_State *L, const Request *request, const TaskOptions *options,
                             unsigned flags) {
  Draft only_chunk = {.objects = &request->chunk, .object_count = 1};
  object_retain(request->chunk);
  Task *task = task_new(request->target.pool, &only_chunk, options, flags);
  if (!task) raise_no_memory(L);
  return task;
}

static Task *make_task(lua_State *L, Context *context, const Request *request, int count,
                       const TaskOptions *options) {
  Pool *pool = request->target.pool;
  int first = request->first;
  Encoder encoder;
  Roots roots = TASK_ROOTS;
  bool is_for_workers = !(request->flags & TASK_FOR_HOST);
  unsigned flags = request->flags | (context->pacing.account ? TASK_CHARGED : 0);
  if (is_for_workers) blueprint_expect_lua(blueprint_of(pool));
  if (request->chunk) return make_chunk_task(L, request, options, flags);
  roots.pool = is_for_workers ? pool : NULL;
  if (!is_for_workers || blueprint_of(pool)->is_confined) roots.changes = CHANGES_STAY;
  roots.comparison = request->comparison;
  roots.called += request->calls_argument;
  if (is_for_workers && blueprint_of(pool)->has_checks)
    roots.attachment = checks_push_notes(L, context, pool, first, count);
  Draft values = encode(&encoder, L, context, first, count, &roots);
  if (roots.attachment) lua_pop(L, 1);
  Task *task = task_new(pool, &values, options, flags);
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
  return task_options_are_set(options) || request->flags & TASK_SCHEDULED ||
         request->target.pool->config.order == ORDER_PRIORITY;
}

static bool is_fork(const Context *context, const Request *request) {
  const Pool *pool = request->target.pool;
  return request->route == ROUTE_FORK || (pool == context->own_pool && pool_steals(pool) &&
                                          job_in(context) && job_in(context)->task);
}

/* NULL if the task needs none; else `space`, filled in. */
static const TaskOptions *choose_options(lua_State *L, Context *context, const Request *request,
                                         TaskOptions *space) {
  const View *view = request->target.view;
  Pool *pool = request->target.pool;
  bool computes =
      blueprint_of(pool)->priority && !request->has_priority && !(view && view->has_priority);
  /*
   * A fork may take its caller's own worker, and then the caller cannot cancel it at the deadline.
   */
  bool expires = request->batch && request->deadline != NEVER && is_fork(context, request);
  TaskSet *scope = job_in(context) && is_fork(context, request)
                       ? task_options(job_in(context)->task)->scope
                       : NULL;
  if (!view && !request->options && !expires && !scope && pool->config.order != ORDER_PRIORITY)
    return NULL;
  *space = request->options ? *request->options : view ? view->options : (TaskOptions){0};
  if (computes)
    space->priority =
        policy_priority(L, context, pool, request->first + 1, lua_gettop(L) - request->first);
  if (!space->scope) space->scope = scope;
  space->expires = expires;
  space->expiry = expires ? request->deadline : 0;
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
  TaskSet *scope = task_options(task)->scope;
  if ((request->target.view || scope) && !target_adopt(request->target, scope, &task->future))
    return VERDICT_NO_MEMORY;
  if (request->batch && forker && forker->active) run_own(forker->active, request->batch);
  if (request->batch && !task_set_watch(request->batch, &task->future, request->tag))
    return VERDICT_NO_MEMORY;
  if (request->after) return continuation_start(task) ? VERDICT_ACCEPTED : VERDICT_SHUT_DOWN;
  if (request->flags & TASK_FOR_HOST) return mailbox_post(task);
  if (forker) return pool_fork(forker, task);
  return request->route == ROUTE_WAITING ? pool_submit_waiting(pool, task, NULL)
                                         : pool_submit(pool, task);
}

int submit_request(lua_State *L, Context *context, const Request *request) {
  int first = request->first;
  bool has_future = !(request->flags & TASK_DETACHED);
  TaskOptions space;
  if (!request->chunk) check_callable(L, first);
  ctrl_c_note_progress(context);
  const TaskOptions *options = choose_options(L, context, request, &space);
  Task *task = has_future ? submit_make_future(L, context, request, options)
                          : make_task(L, context, request, lua_gettop(L) - first + 1, options);

  switch_point(L, context);
  Verdict verdict = submit_send(request, task, is_fork(context, request) ? worker_current() : NULL);
  if (verdict == VERDICT_MUST_WAIT && blocking_may_yield(L, context))
    return rejection_yield_for_room(L, task, request->deadline, has_future);
  int status = LUA_OK;
  if (verdict != VERDICT_ACCEPTED)
    status = rejection_resolve(L, context, (Offer){task, .verdict = verdict}, request->deadline);
  if (verdict == VERDICT_CUSTOM && request->batch)
    task_set_note_move(request->batch, &task->future);
  if (!has_future) object_release(task);
  switch_point(L, context);
  return status == LUA_OK ? has_future : lua_error(L);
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
  if (!job_in(context) || !job_in(context)->task)
    return raise_mistake(L, "Executors.fork is allowed only inside a task; use pool:submit");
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
  TaskSet *scope = job_in(context) ? task_options(job_in(context)->task)->scope : NULL;
  Task *task =
      submit_make_future(L, context, &request, scope ? &(TaskOptions){.scope = scope} : NULL);
  bool is_in_hook = job_in(context) && interrupt_is_in_hook();
  if (is_in_hook) hooks_relay(job_in(context)->state, &task->future);
  Verdict verdict = submit_send(&request, task, NULL);
  if (is_in_hook && task_status(task) == STATUS_SHUT_OUT) {
    future_drop_failures(&task->future); /* the error of an `onError` that raises is printed */
    return raise_mistake(L, "submitToHost: the script has ended, so the host runs no more tasks");
  }
  if (verdict == VERDICT_ACCEPTED) return 1;
  future_settle(&task->future, STATUS_CANCELLED);
  return raise_no_memory(L);
}

/* The arguments are the function, one or two durations, an optional unit, and the task's own. */
static int schedule_with(lua_State *L, bool is_periodic, bool fixed_rate) {
  Context *context = context_of(L);
  Request request = request_for(L, context, TASK_SCHEDULED);
  TaskOptions options = request.target.view ? request.target.view->options : (TaskOptions){0};
  if (!pool_schedules(request.target.pool))
    return raise_mistake(
        L, "only a scheduled pool can schedule; use Executors.newScheduledThreadPool");
  check_callable(L, 2);
  double delay = check_amount(L, 3);
  double period = is_periodic ? check_amount(L, 4) : 0;
  luaL_argcheck(L, !is_periodic || period > 0, 4, "the period or delay must be above zero");
  if (is_periodic && options.limits && options.limits->retry.attempts)
    return raise_mistake(L, "a periodic task cannot have the option 'retry': use continueOnError");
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

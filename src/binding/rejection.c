#include "binding/rejection.h"

#include "binding/arguments.h"
#include "binding/policy.h"
#include "runtime/blocking.h"
#include "runtime/task.h"
#include "scheduler/stats.h"
#include "transfer/decode.h"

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
  Offer offer;   /* its task is retained, since a closing state may finalize the handle first */
  int depth;     /* how many calls of this task's handler enclose this */
  bool is_again; /* the pool has rejected the task again, and the handler is yet to hear of it */
  bool is_in_handler;
  bool is_taken; /* a pool has it now */
} Rejecting;

int rejection_raise(lua_State *L, Context *context, Pool *pool, Verdict verdict) {
  if (verdict == VERDICT_NO_MEMORY) return raise_no_memory(L);
  if (verdict == VERDICT_DEADLOCK)
    return luaL_error(L, "deadlock: every worker of this pool is waiting for room in its queue, or "
                         "for one of its tasks");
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
static void run_here(lua_State *L, Context *context, Task *task) {
  if (task_is_done(task)) return;
  task_run_in_caller(L, context, task);
  Status status = task_status(task);
  if (!(task->flags & TASK_DETACHED) || status <= STATUS_OK || status_is_cancelled(status)) return;
  decode_outcome(L, context, &task->future);
  lua_error(L);
}

static bool try_for_room(void *argument, Wait *wait) {
  Offer *offer = argument;
  offer->verdict = wait_for_room(offer->pool, offer->task, wait);
  return offer->verdict != VERDICT_MUST_WAIT;
}

/* The handler may have been replaced since the verdict; the task is then submitted again. */
static bool call_handler(lua_State *L, Rejecting *rejecting) {
  Offer *offer = &rejecting->offer;
  if (policy_push_handler(L, rejecting->context, offer->pool)) {
    handle_push(L, rejecting->context, offer->task);
    handle_push(L, rejecting->context, offer->pool);
    rejecting->is_in_handler = true;
    lua_call(L, 2, 0);
    return true;
  }
  offer->verdict = pool_submit(offer->pool, offer->task);
  return false;
}

static int follow_verdict(lua_State *L) {
  Rejecting *rejecting = lua_touserdata(L, 1);
  Context *context = rejecting->context;
  Offer *offer = &rejecting->offer;
  Nanos instant = 0;
  for (int at_once = 0; offer->verdict == VERDICT_CUSTOM; at_once++) {
    if (call_handler(L, rejecting) && !rejecting->is_again) return 0;
    rejecting->is_again = false;
    if (instant != clock_now()) at_once = 0;
    instant = clock_now();
    if (at_once == MOST_RETRIES_AT_ONCE)
      return luaL_error(
          L, "stack overflow: the handler resubmits to a full pool, and lets no time pass");
  }
  if (offer->verdict == VERDICT_MUST_WAIT &&
      !blocking_repeat(L, context, try_for_room, offer, offer->deadline, NULL))
    return 0;
  if (offer->verdict == VERDICT_CALLER_RUNS)
    run_here(L, context, offer->task);
  else if (offer->verdict != VERDICT_ACCEPTED)
    return rejection_raise(L, context, offer->pool, offer->verdict);
  rejecting->is_taken = true;
  return 0;
}

static int follow_protected(lua_State *L, Rejecting *rejecting) {
  Context *context = rejecting->context;
  rejecting->coroutine = L;
  rejecting->outer = context->rejecting;
  context->rejecting = rejecting;
  object_retain(rejecting->offer.task);
  lua_pushcfunction(L, follow_verdict);
  lua_pushlightuserdata(L, rejecting);
  int status = compat_pcall(L, 1, 0, 0);
  context->rejecting = rejecting->outer;
  object_release(rejecting->offer.task);
  return status;
}

/* Ends a task that no pool has taken. A raised refusal is no failure of the task's scope. */
static void settle_untaken(Task *task, bool is_raised) {
  bool spares_scope = is_raised && task_options(task)->scope;
  future_settle(&task->future, spares_scope ? STATUS_CANCELLED : STATUS_DISCARDED);
}

int rejection_resolve(lua_State *L, Context *context, Offer offer) {
  Rejecting rejecting = {.context = context, .offer = offer};
  int status = follow_protected(L, &rejecting);
  if (!rejecting.is_taken) settle_untaken(offer.task, status != LUA_OK);
  return status;
}

/* (task, deadline) -> whether a pool has the task */
static int retry_for_room(lua_State *L, int status, lua_KContext context) {
  Task *task = lua_touserdata(L, 1);
  Offer offer = {task_pool(task), task, VERDICT_MUST_WAIT, lua_tointeger(L, 2)};
  (void)status, (void)context;
  bool is_answered =
      blocking_repeat(L, context_find(L), try_for_room, &offer, offer.deadline, retry_for_room);
  if (is_answered && offer.verdict != VERDICT_ACCEPTED)
    return rejection_raise(L, context_find(L), offer.pool, offer.verdict);
  lua_pushboolean(L, is_answered);
  return 1;
}

static int begin_waiting_for_room(lua_State *L) { return retry_for_room(L, LUA_OK, 0); }

/* The task is on top, under the call's result or error. */
static int finish_waiting_for_room(lua_State *L, int status, lua_KContext results) {
  Task *task = lua_touserdata(L, -2);
  bool has_raised = status != LUA_OK && status != LUA_YIELD;
  if (has_raised || !lua_toboolean(L, -1)) settle_untaken(task, has_raised);
  if (task->flags & TASK_DETACHED) object_release(task);
  if (has_raised) return lua_error(L);
  lua_pop(L, 2);
  return (int)results;
}

int rejection_yield_for_room(lua_State *L, Task *task, Nanos deadline, int results) {
  lua_pushlightuserdata(L, task);
  lua_pushcfunction(L, begin_waiting_for_room);
  lua_pushlightuserdata(L, task);
  lua_pushinteger(L, deadline);
  return finish_waiting_for_room(L, lua_pcallk(L, 2, 1, 0, results, finish_waiting_for_room),
                                 results);
}

void rejection_abandon(Context *context, lua_State *waiting) {
  Rejecting *rejecting = context->rejecting;
  if (!rejecting ||
      (waiting && !call_is_abandoned(context, waiting, rejecting->coroutine, follow_verdict)))
    return;
  context->rejecting = NULL;
  for (; rejecting; rejecting = rejecting->outer) {
    if (!rejecting->is_taken) settle_untaken(rejecting->offer.task, false);
    object_release(rejecting->offer.task);
  }
}

static Rejecting *check_in_handler(lua_State *L, const Context *context, const Future *task,
                                   const char *call) {
  Rejecting *rejecting = context->rejecting;
  while (rejecting && !(&rejecting->offer.task->future == task && rejecting->is_in_handler))
    rejecting = rejecting->outer;
  if (!rejecting) luaL_error(L, "%s is allowed only inside that task's rejection handler", call);
  return rejecting;
}

static void check_unlimited(lua_State *L, const Task *task, const char *call) {
  const Limits *limits = task_options(task)->limits;
  if (limits && (limits->key || limits->limiter))
    luaL_error(
        L, "%s would break the task's key, maxConcurrent or rate; the handler \"block\" keeps them",
        call);
}

/* If this raises, the task is still the handler's, which may try something else. */
void rejection_pass_on(lua_State *L, Context *context, Pool *pool, Future *future) {
  Rejecting *handler = check_in_handler(L, context, future, "execute(task)");
  Task *task = handler->offer.task;
  if (pool != handler->offer.pool) check_unlimited(L, task, "another pool");
  if (handler->is_taken || !task_move(task, pool)) return;
  Rejecting again = {.context = context,
                     .offer = {pool, task, pool_submit(pool, task), NEVER},
                     .depth = handler->depth + 1};
  handler->is_again = again.offer.verdict == VERDICT_CUSTOM && again.depth >= NESTED_HANDLERS &&
                      pool == handler->offer.pool && pool_state(pool) == POOL_RUNNING;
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
  if (!handler->is_taken) run_here(L, context, handler->offer.task);
  return 0;
}

typedef struct {
  Context *context;
  Message *values;
  Future *input;
} Contents;

static int push_contents(lua_State *L) {
  const Contents *contents = lua_touserdata(L, 1);
  int count = decode(L, contents->context, contents->values);
  return contents->input ? count + decode_outcome(L, contents->context, contents->input) : count;
}

static int get_task(lua_State *L) {
  Contents contents = {.context = context_of(L)};
  Task *task = task_of(handle_check(L, contents.context, 1, KIND_FUTURE));
  if (task && task->flags & TASK_NATIVE) return luaL_error(L, "getTask: this task is a C function");
  Status status = task ? task_share_values(task, &contents.values, &contents.input) : STATUS_FAILED;
  if (status == STATUS_NO_MEMORY) return raise_no_memory(L);
  if (status != STATUS_OK)
    return luaL_error(L, "getTask: only a task that is pending, or that shutdownNow returned, has "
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

#include "worker/blocking.h"

#include "driver/execute.h"
#include "driver/sleep.h"
#include "scheduler/inspect.h"
#include "state/error.h"
#include "worker/ctrl_c.h"
#include "worker/failure.h"
#include "worker/interrupt.h"

/* ---- Stalemate ---- */

/* The error's `waiters` has them all. */
#define MOST_IN_MESSAGE 20

INTERNAL_VARIABLE const char STALEMATE_KEY = 0;

/* Appends a waiter, whose name is on top and is popped, to the list below that. */
static void add_waiter(lua_State *L, const char *thread, lua_State *waiting) {
  lua_createtable(L, 0, 3);
  lua_insert(L, -2);
  lua_setfield(L, -2, "name");
  lua_pushstring(L, thread);
  lua_setfield(L, -2, "thread");
  char traceback[TRACEBACK_SIZE] = "stack traceback:\n\t[C]: in a C task";
  if (waiting) traceback_write(waiting, traceback);
  lua_pushstring(L, traceback);
  lua_setfield(L, -2, "traceback");
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

/* A task without a name goes by its worker's, and so does a hook. */
static void add_activity(lua_State *L, Activity activity) {
  const WorkerRuntime *runtime = activity.worker->runtime;
  const Job *job = activity.run ? activity.run->job : runtime ? runtime->job : NULL;
  bool is_c_task = activity.run && activity.run->task->flags & TASK_NATIVE && !job;
  if (!is_c_task && (!job || job->run != activity.run)) return;
  const Blob *name = task_options(is_c_task ? activity.run->task : job->task)->name;
  lua_pushstring(L, name ? name->bytes : activity.worker->name);
  add_waiter(L, activity.worker->name, job ? job->running : NULL);
}

/* The group keeps its pools, since no other thread runs. */
static void push_waiters(lua_State *L, PoolGroup *group) {
  lua_newtable(L);
  lua_pushliteral(L, "main");
  add_waiter(L, "main", L);
  for (Pool *pool = NULL; group && (pool = group_next_pool(group, object_retain(pool)));) {
    object_release(pool);
    size_t count = pool_activities(pool, NULL, 0);
    Activity *activities = lua_newuserdatauv(L, count * sizeof *activities, 0);
    lua_insert(L, -2);
    pool_activities(pool, activities, count);
    for (size_t i = 0; i < count; i++) add_activity(L, activities[i]);
    lua_remove(L, -2);
  }
}

static void push_message(lua_State *L, int waiters) {
  lua_Integer count = (lua_Integer)lua_rawlen(L, waiters);
  lua_pushliteral(L, "deadlock: everything in the simulation is waiting for ever");
  for (lua_Integer i = 1; i <= count && i <= MOST_IN_MESSAGE; i++) {
    lua_rawgeti(L, waiters, i);
    lua_getfield(L, -1, "name");
    lua_getfield(L, -2, "traceback");
    lua_pushfstring(L, "%s\n'%s' is waiting, with %s", lua_tostring(L, -4), lua_tostring(L, -2),
                    lua_tostring(L, -1));
    lua_replace(L, -5);
    lua_pop(L, 3);
  }
  if (count <= MOST_IN_MESSAGE) return;
  lua_pushfstring(L, "\nand %I more", count - MOST_IN_MESSAGE);
  lua_concat(L, 2);
}

static int push_stalemate_error(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  push_waiters(L, context->group);
  push_message(L, lua_gettop(L));
  error_make(L, context, "deadlock");
  lua_insert(L, -2);
  lua_setfield(L, -2, "waiters");
  lua_pushvalue(L, -1);
  if (context->simulating) lua_rawsetp(L, LUA_REGISTRYINDEX, &STALEMATE_KEY);
  return 1;
}

/*
 * Before a sleep: raises an error of kind "deadlock" if the simulation has woken its root for that.
 * No finalizer may run meanwhile, since it could give the waiting threads a turn.
 */
static void stalemate_check(lua_State *L, Context *context) {
  Simulation *simulation = simulation_current();
  if (!simulation || !simulation_take_deadlock(simulation)) return;
  luaL_checkstack(L, 2, NULL);
  bool collects = lua_gc(L, LUA_GCISRUNNING) == 1;
  if (collects) lua_gc(L, LUA_GCSTOP);
  lua_pushcfunction(L, push_stalemate_error);
  lua_pushlightuserdata(L, context);
  lua_pcall(L, 1, 1, 0);
  if (collects) lua_gc(L, LUA_GCRESTART);
  lua_error(L);
}

/* ---- Blocking ---- */

/* How long one sleep may last. */
typedef struct {
  Nanos until;
  bool untimed;
} Limit;

/* A simulation wakes its root for Ctrl-C, and must see a wait with no deadline as just that. */
static Limit limit_for_host(lua_State *L, Context *context, Nanos deadline) {
  if (context->rejecting) context->library->abandon_calls(context, L);
  ctrl_c_check(L, context);
  ctrl_c_note_progress(context);
  return (Limit){virtual_current() ? deadline : nanos_min(deadline, clock_after(CTRL_C_LATENCY)),
                 false};
}

/* Raises if the waiter should stop. */
static Limit next_limit(lua_State *L, Context *context, Nanos deadline) {
  Job *job = context->job;
  if (!job) return limit_for_host(L, context, deadline);
  interrupt_tick(job);
  interrupt_check(L, job);
  Nanos until = job->deliveries ? nanos_min(deadline, job->grace_end) : deadline;
  return (Limit){until, until == NEVER && !job->is_timed};
}

static bool attempt_or_sleep(lua_State *L, Context *context, Attempt attempt, void *argument,
                             Limit limit, lua_KFunction retry) {
  Job *job = context->job;
  bool yields = retry && blocking_may_yield(L, context);
  Wait on_stack, *wait = yields ? &job->state->runtime->wait : &on_stack;
  if (retry && L == context->pulling && !context->pull_may_wait && lua_isyieldable(L))
    lua_yieldk(L, 0, 0, retry);
  stalemate_check(L, context);
  wait_begin(wait, limit.until, limit.untimed);
  bool has_succeeded = attempt(argument, wait);
  if (!has_succeeded && yields) {
    job->pause = PAUSE_BLOCKED;
    lua_yieldk(L, 0, 0, retry);
  }
  bool may_end = has_succeeded || sleep_during(wait, context->group, context->completions);
  wait_end(wait);
  if (!may_end) luaL_error(L, NESTED_MESSAGE);
  return has_succeeded;
}

bool blocking_repeat(lua_State *L, Context *context, Attempt attempt, void *argument,
                     Nanos deadline, lua_KFunction retry) {
  while (!attempt(argument, NULL)) {
    Limit limit = next_limit(L, context, deadline);
    if (clock_passed(deadline)) return false;
    if (attempt_or_sleep(L, context, attempt, argument, limit, retry)) break;
  }
  return true;
}

bool blocking_runs_here(Future *future) {
  const Worker *worker = worker_current();
  return worker && task_of(future) && task_is_on(task_of(future), worker);
}

void blocking_help(Future *future, Nanos deadline) {
  const Run *run = run_current();
  if (run && pool_steals(run->worker->pool)) execute_in_place(run->worker, future, deadline);
}

static void suspend(lua_State *L, Job *job, Future *future, Limit limit, lua_KFunction retry) {
  job->run->suspension = (Suspension){future, limit.until, limit.untimed};
  job->pause = PAUSE_SUSPENDED;
  lua_yieldk(L, 0, 0, retry);
}

/* Meanwhile the job is left, as if it had been suspended. */
static bool ends_by_nesting(lua_State *L, Job *job, Future *future) {
  Worker *worker = job->run->worker;
  if (!execute_may_nest(worker, future)) return false;
  job_leave(job);
  execute_nested(worker, future);
  job_enter(job, L);
  return future_is_done(future) || job_interruption(job);
}

/* map and invokeAny wait for whichever of their tasks ends next, so none was run in place. */
static void resolve_deadlock(lua_State *L, const Job *job) {
  Worker *worker = worker_current();
  if (!pool_steals(worker->pool))
    luaL_error(L,
               "deadlock: every worker of this pool is waiting for one of its own tasks; give it "
               "more workers, use thenApply, or use Executors.newWorkStealingPool. If the two "
               "tasks share a key or a maxConcurrent, only thenApply helps");
  if (!job || !job->task || job->running != L || !execute_child_in_place(worker, job->task))
    luaL_error(L, "deadlock: every worker of this pool is waiting where it cannot be released, as "
                  "in a coroutine or a callback");
}

typedef struct {
  Future *future;
  FutureWait result;
} Awaiting;

static bool try_for_future(void *argument, Wait *wait) {
  Awaiting *awaiting = argument;
  awaiting->result = wait_for_future(awaiting->future, wait);
  return awaiting->result != FUTURE_PENDING;
}

static void block(lua_State *L, Context *context, Future *future, Limit limit,
                  lua_KFunction retry) {
  Awaiting awaiting = {future, FUTURE_PENDING};
  if (context->job && context->job->running == L) blocking_help(future, limit.until);
  if (future_is_done(future)) return;
  if (limit.untimed && blocking_runs_here(future))
    luaL_error(L, "deadlock: the awaited task needs this worker, which cannot be released here");
  attempt_or_sleep(L, context, try_for_future, &awaiting, limit, retry);
  if (awaiting.result == FUTURE_IN_CIRCLE) luaL_error(L, CIRCLE_MESSAGE);
  if (awaiting.result == FUTURE_NEEDS_WORKER) resolve_deadlock(L, context->job);
}

static bool may_suspend(lua_State *L, const Job *job) {
  return job && job->coroutine == L && lua_isyieldable(L) && pool_steals(job->run->worker->pool);
}

static bool take_circle(const Job *job) {
  if (!job || !job->run || !job->run->is_in_circle) return false;
  job->run->is_in_circle = false;
  return true;
}

bool blocking_await(lua_State *L, Context *context, Future *future, Nanos deadline,
                    lua_KFunction retry) {
  Job *job = context->job;
  bool is_in_circle = take_circle(job);
  while (!future_is_done(future)) {
    if (job && (Future *)job->task == future)
      luaL_error(L, "a task cannot wait for its own future");
    Limit limit = next_limit(L, context, deadline);
    if (is_in_circle) luaL_error(L, CIRCLE_MESSAGE);
    if (clock_passed(deadline)) return false;
    if (deadline == NEVER && context_mailbox(context) &&
        mailbox_blocks_future(context_mailbox(context), future))
      luaL_error(L, UNPOLLED_MESSAGE);
    if (!may_suspend(L, job))
      block(L, context, future, limit, retry);
    else if (!limit.untimed || !ends_by_nesting(L, job, future))
      suspend(L, job, future, limit, retry);
  }
  return true;
}

#include "runtime/blocking.h"

#include "driver/execute.h"
#include "driver/sleep.h"
#include "runtime/ctrl_c.h"
#include "runtime/interrupt.h"
#include "runtime/stalemate.h"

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

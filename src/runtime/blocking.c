#include "runtime/blocking.h"

#include "runtime/ctrl_c.h"
#include "runtime/interrupt.h"

/* Raises if the waiter should stop; else says how long it may sleep. */
static Wait next_wait(lua_State *L, Context *context, Nanos deadline) {
  Job *job = context->job;
  if (!job) {
    ctrl_c_check(L, context);
    ctrl_c_note_progress(context);
    return (Wait){nanos_min(deadline, clock_after(CTRL_C_LATENCY)), false};
  }
  interrupt_check(L, job);
  Nanos until = job->deliveries ? nanos_min(deadline, job->grace_end) : deadline;
  return (Wait){until, until == NEVER && !job->deadline};
}

bool blocking_repeat(lua_State *L, Context *context, Attempt attempt, void *argument,
                     Nanos deadline) {
  for (Wait wait = NO_WAIT; !attempt(argument, wait);) {
    wait = next_wait(L, context, deadline);
    if (clock_passed(deadline)) return false;
  }
  return true;
}

bool blocking_runs_here(Future *future) {
  const Worker *worker = worker_current();
  if (!worker) return false;
  unsigned state = future_lock(future);
  bool here = future->worker == worker;
  future_unlock(future, state);
  return here;
}

void blocking_help(Future *future, Nanos deadline) {
  Worker *worker = worker_current();
  const Job *job = job_current();
  if (job && job->task && worker->deque) stealing_run_in_place(worker, future, deadline);
}

/* The time limit is the watchdog's, but counts here so that the wait is not taken for endless. */
static void suspend(lua_State *L, Job *job, Future *future, Wait wait, lua_KFunction retry) {
  job->suspension.awaited = future;
  job->suspension.deadline = wait.until == NEVER && !wait.untimed ? NEVER - 1 : wait.until;
  job->wants_suspension = true;
  lua_yieldk(L, 0, 0, retry);
}

/* Meanwhile the job is left, as if it had been suspended. */
static bool ends_by_nesting(lua_State *L, Job *job, Future *future) {
  Worker *worker = job->state->runtime->worker;
  if (!stealing_may_nest(worker, future)) return false;
  job_leave(job);
  stealing_nest(worker, future);
  job_enter(job, L);
  return future_is_done(future) || job_interruption(job);
}

/* map and invokeAny wait for whichever of their tasks ends next, so none was run in place. */
static void resolve_deadlock(lua_State *L, const Context *context) {
  Worker *worker = worker_current();
  const Job *job = context->job;
  if (worker->deque && job && job->task && job->running == L &&
      stealing_run_part(worker, job->task))
    return;
  if (worker->deque)
    luaL_error(L, "deadlock: every worker of this pool is waiting where it cannot be released, as "
                  "in a coroutine or a callback");
  luaL_error(L, "deadlock: every worker of this pool is waiting for one of its own tasks; give it "
                "more workers, use thenApply, or use Executors.newWorkStealingPool");
}

static void block(lua_State *L, Context *context, Future *future, Wait wait) {
  if (context->job && context->job->running == L) blocking_help(future, wait.until);
  if (future_is_done(future)) return;
  if (wait.untimed && blocking_runs_here(future))
    luaL_error(L, "deadlock: the awaited task needs this worker, which cannot be released here");
  if (future_wait(future, wait) == WAIT_DEADLOCK) resolve_deadlock(L, context);
}

bool blocking_await(lua_State *L, Context *context, Future *future, Nanos deadline,
                    lua_KFunction retry) {
  Job *job = context->job;
  while (!future_is_done(future)) {
    if (job && job->task == future) luaL_error(L, "a task cannot wait for its own future");
    Wait wait = next_wait(L, context, deadline);
    if (clock_passed(deadline)) return false;
    if (!job || job->coroutine != L || !lua_isyieldable(L))
      block(L, context, future, wait);
    else if (!wait.untimed || !ends_by_nesting(L, job, future))
      suspend(L, job, future, wait, retry);
  }
  return true;
}

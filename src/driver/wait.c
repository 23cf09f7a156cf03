#include "driver/wait.h"

#include "driver/group.h"
#include "scheduler/circles.h"
#include "scheduler/control.h"
#include "scheduler/deadlock.h"
#include "scheduler/inspect.h"

void wait_begin(Wait *wait, Nanos until, bool untimed) {
  Worker *worker = worker_current();
  *wait = (Wait){.until = until, .untimed = untimed};
  wait->waiter.sleeper = worker ? &worker->sleeper : &wait->own_sleeper;
  if (worker) worker->waiting = wait;
}

void wait_end(Wait *wait) {
  Worker *worker = worker_current();
  waiter_leave(&wait->waiter);
  if (wait->future) future_unlisten(wait->future, &wait->listener.listener);
  if (worker) worker->waiting = NULL;
  if (worker) deadlock_end_wait(worker);
  object_release(wait->pool);
}

/* The run that the calling thread would block for as long as it takes, or NULL. */
static Run *run_at_stake(const Wait *wait) {
  const Worker *worker = worker_current();
  return wait && wait->untimed && worker ? worker->active : NULL;
}

static void heed(Wait *wait, StallVerdict verdict) {
  if (verdict != STALL_ASK_AGAIN) return;
  wait->until = clock_after_pause(MILLISECOND);
  wait->untimed = false;
}

/* Only a manual pool, or a future with a foreign part, can need the waiting thread to run tasks. */
static void note_pool(Wait *wait, Pool *pool, bool is_foreign) {
  bool is_manual = pool && pool->config.manual;
  wait->is_idle = !is_manual && !is_foreign;
  if (is_manual) wait->pool = object_retain(pool);
}

static bool is_in_circle(Run *run, Future *future, Wait *wait) {
  if (run->blocked_on != future) run->blocked_since = clock_now();
  run->blocked_on = future;
  if (run->examined == future) return false;
  Nanos due = nanos_add(run->blocked_since, CIRCLE_DELAY);
  if (!clock_passed(due)) {
    wait->until = nanos_min(wait->until, due);
    return false;
  }
  DependencySearch search = {0};
  bool is_circle = circles_examine(&search, run, future);
  dependency_search_free(&search);
  return is_circle;
}

static FutureWait check_for_deadlock(Run *run, Future *future, Wait *wait) {
  if (is_in_circle(run, future, wait)) return FUTURE_IN_CIRCLE;
  StallVerdict verdict = deadlock_begin_wait(run->worker, future);
  heed(wait, verdict);
  if (verdict != STALL_DEADLOCK) return FUTURE_PENDING;
  circles_forget(run);
  return FUTURE_NEEDS_WORKER;
}

FutureWait wait_for_future(Future *future, Wait *wait) {
  if (wait && future->state & STATE_SPINS)
    for (Spin spin = {0}; !future_is_done(future) && spin_again(&spin);) continue;
  if (future_is_done(future)) return FUTURE_DONE;
  if (!wait) return FUTURE_PENDING;
  Run *run = run_at_stake(wait);
  FutureWait result = run ? check_for_deadlock(run, future, wait) : FUTURE_PENDING;
  if (result != FUTURE_PENDING) return result;
  Pool *pool = future_home(future);
  note_pool(wait, pool, future->state & STATE_FOREIGN);
  object_release(pool);
  wait->listener.sleeper = wait->waiter.sleeper;
  if (!future_listen(future, &wait->listener.listener)) return FUTURE_DONE;
  wait->future = future;
  return FUTURE_PENDING;
}

Verdict wait_for_room(Pool *pool, Task *task, Wait *wait) {
  const Run *run = run_at_stake(wait);
  StallVerdict stall = STALL_ALLOWED;
  Verdict verdict = pool_submit_waiting(pool, task, wait_waiter(wait),
                                        run && run->worker->pool == pool ? &stall : NULL);
  if (!wait) return verdict;
  heed(wait, stall);
  note_pool(wait, pool, false);
  return verdict;
}

bool wait_for_termination(void *argument, Wait *wait) {
  Pool *pool = argument;
  if (wait && pool->config.spin)
    for (Spin spin = {0}; pool_state(pool) != POOL_TERMINATED && spin_again(&spin);) continue;
  if (wait) note_pool(wait, pool, false);
  if (!pool_has_terminated(pool, wait_waiter(wait))) return false;
  group_join_threads(group_of(pool), false);
  return true;
}

void wait_note_sleep(Worker *worker, bool untimed) {
  if (worker) worker_begin_rest(worker);
  if (!worker || !untimed) return;
  worker->untimed_waits++;
  stress_point();
  group_notify_closer(group_of(worker->pool));
}

void wait_note_waking(Worker *worker, bool untimed) {
  if (worker && untimed) worker->untimed_waits++;
  if (worker) worker_end_rest(worker);
}

void wait_park(Sleeper *sleeper, Nanos until, bool untimed) {
  Worker *worker = worker_current();
  wait_note_sleep(worker, untimed);
  parker_sleep(&sleeper->parker, until);
  wait_note_waking(worker, untimed);
  parker_clear(&sleeper->parker);
}

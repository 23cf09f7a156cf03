#include "core/submit.h"

#include "core/deadlock.h"
#include "core/dispatch.h"
#include "core/stealing.h"
#include "core/watchdog.h"
#include "observe/trace.h"

/* In a delay queue `since` is the due time, so that a task's wait is its lateness. */
static void stamp(Pool *pool, Future *task) {
  Nanos since;
  if (pool->config.order == ORDER_DELAY)
    since = task->flags & TASK_SCHEDULED ? future_extras(task)->due : pool_now(pool);
  else if (pool->config.metrics)
    since = clock_now();
  else
    return;
  atomic_store_explicit(&task->since, since, memory_order_relaxed);
}

static Verdict enqueue(Pool *pool, Future *task) {
  if (!queue_push(&pool->queue, task)) return VERDICT_NO_MEMORY;
  object_retain(task);
  return VERDICT_ACCEPTED;
}

static bool start_worker_with(Pool *pool, Future *task) {
  Worker *worker = worker_spawn(pool);
  if (!worker) return false;
  if (pool->config.stealing ? stealing_claim(worker, task) : worker_claim(worker, task)) {
    worker->handed = object_retain(task);
    dispatch_set_mode(worker, WORKER_BUSY);
  }
  return true;
}

static Verdict discard(Pool *pool, Future *task, Verdict why) {
  future_decide(task, why == VERDICT_FULL ? STATUS_DISCARDED : STATUS_SHUT_OUT, true);
  list_append(&pool->dropped, &((Future *)object_retain(task))->link);
  return VERDICT_ACCEPTED;
}

/* A timer that reaches a lingering pool fares as if it had come just before the shutdown. */
static Verdict admit_delayed(Pool *pool, Future *task, Admission admission) {
  if (pool_state(pool) != POOL_RUNNING && !shutdown_spares(pool, task, pool_now(pool)))
    return discard(pool, task, VERDICT_SHUT_DOWN);
  if (admission == ADMIT_START && !worker_spawn(pool) && pool_size(pool) == 0)
    return VERDICT_NO_THREAD;
  return enqueue(pool, task);
}

/* If a thread is refused, the task waits for a worker that exists; with none it would hang. */
static Verdict admit(Pool *pool, Future *task, bool exempt) {
  if (future_is_done(task)) return VERDICT_ACCEPTED;
  Load load = pool_load(pool);
  Admission admission = rules_admit(&pool->settings.sizing, load);
  if (pool->config.order == ORDER_DELAY) return admit_delayed(pool, task, admission);
  if (pool->config.stealing && load.workers > 0) return enqueue(pool, task);
  if (admission == ADMIT_REJECT && !exempt) return VERDICT_FULL;
  if (admission != ADMIT_START) return enqueue(pool, task);
  if (start_worker_with(pool, task)) return VERDICT_ACCEPTED;
  bool can_wait = load.workers > 0 && (exempt || rules_has_room(&pool->settings.sizing, load));
  return can_wait ? enqueue(pool, task) : VERDICT_NO_THREAD;
}

static bool accepts_from_caller(const Pool *pool) {
  if (pool_state(pool) != POOL_SHUTDOWN) return pool_state(pool) == POOL_RUNNING;
  const Worker *caller = worker_current();
  if (!caller) return false;
  if (caller->pool == pool) return pool->config.stealing && caller->active;
  return pool->lingering && caller->pool->group == pool->group;
}

static Verdict admit_if_open(Pool *pool, Future *task) {
  return accepts_from_caller(pool) ? admit(pool, task, false) : VERDICT_SHUT_DOWN;
}

/* One for one, since forks, continuations or a resize may have filled the queue past its capacity.
 */
static Verdict discard_oldest(Pool *pool, Future *task, Verdict why) {
  Future *oldest = why == VERDICT_FULL ? queue_first_without(&pool->queue, TASK_EXEMPT) : NULL;
  if (!oldest) return discard(pool, task, why);
  dispatch_drop(pool, oldest, STATUS_DISCARDED);
  return admit(pool, task, true);
}

static Verdict reject(Pool *pool, Future *task, Verdict why) {
  if (pool->settings.rejection == REJECT_BLOCK && why == VERDICT_FULL) return VERDICT_MUST_WAIT;
  pool->rejected_count++;
  if (trace_is_on()) trace_rejection(pool->id, pool->config.name);
  switch (pool->settings.rejection) {
  case REJECT_CALLER_RUNS:
    return why == VERDICT_FULL ? VERDICT_CALLER_RUNS : discard(pool, task, why);
  case REJECT_DISCARD: return discard(pool, task, why);
  case REJECT_DISCARD_OLDEST: return discard_oldest(pool, task, why);
  case REJECT_CUSTOM: return VERDICT_CUSTOM;
  default: return why;
  }
}

/* Only this thread can have the task's reference count in its cache yet, so this is cheap. */
static bool post(Pool *pool, Future *task) {
  stamp(pool, task);
  object_retain(task);
  if (dispatch_post(pool, task)) return true;
  object_release(task);
  return false;
}

Verdict pool_submit(Pool *pool, Future *task) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  pool_lock(pool);
  Verdict verdict = admit_if_open(pool, task);
  if (verdict == VERDICT_FULL || verdict == VERDICT_SHUT_DOWN)
    verdict = reject(pool, task, verdict);
  pool_unlock(pool);
  return verdict;
}

static Verdict wait_for_room(Pool *pool, Future *task, Wait wait) {
  Worker *worker = wait.untimed ? worker_current() : NULL;
  if (worker && worker->pool != pool) worker = NULL;
  if (worker && !deadlock_begin_wait_locked(worker, NULL, &wait)) return VERDICT_DEADLOCK;
  waiters_wait(&pool->room_waiters, &pool->lock, wait);
  if (worker) worker->waiting_task = NULL;
  stamp(pool, task);
  return admit_if_open(pool, task);
}

Verdict pool_submit_waiting(Pool *pool, Future *task, Wait wait) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  pool_lock(pool);
  Verdict verdict = admit_if_open(pool, task);
  if (verdict == VERDICT_FULL) verdict = wait_for_room(pool, task, wait);
  pool_unlock(pool);
  return verdict == VERDICT_FULL ? VERDICT_MUST_WAIT : verdict;
}

Verdict pool_submit_exempt(Pool *pool, Future *task) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  pool_lock(pool);
  Verdict verdict = pool_state(pool) < POOL_STOP ? admit(pool, task, true) : VERDICT_SHUT_DOWN;
  pool_unlock(pool);
  return verdict;
}

/* A pool's own running task may promise more even after shutdown, just as it may fork. */
bool pool_hold(Pool *pool) {
  const Worker *caller = worker_current();
  mutex_lock(&pool->lock, LOCK_POOL);
  bool open = accepts_from_caller(pool) || (pool_state(pool) == POOL_SHUTDOWN && caller &&
                                            caller->pool == pool && caller->active);
  pool->holds += open;
  mutex_unlock(&pool->lock);
  return open;
}

void pool_end_hold(Pool *pool) {
  pool_lock(pool);
  pool->holds--;
  pool_unlock(pool);
}

Status verdict_status(Verdict verdict) {
  if (verdict == VERDICT_NO_THREAD) return STATUS_NO_THREAD;
  return verdict == VERDICT_NO_MEMORY ? STATUS_NO_MEMORY : STATUS_REJECTED;
}

/* Fixed rate keeps to the grid of the first due time, even when it skips. */
static Nanos next_due(const Pool *pool, const Extras *extras) {
  const TaskOptions *options = &extras->options;
  Nanos due = extras->due;
  if (!options->fixed_rate) return nanos_add(pool_now(pool), options->period);
  if (options->skips_missed_runs)
    due += nanos_max(pool_now(pool) - due, 0) / options->period * options->period;
  return nanos_add(due, options->period);
}

bool submit_again(Pool *pool, Future *task, Status *status, Message **stale_result) {
  Extras *extras = future_extras(task);
  RunState state = pool_state(pool);
  *status = STATUS_SHUT_OUT;
  if (state > (pool->config.keeps_periodic ? POOL_SHUTDOWN : POOL_RUNNING)) return false;
  extras->due = next_due(pool, extras);
  if (state != POOL_RUNNING && extras->due == NEVER) return false;
  if (!future_rewind(task, stale_result)) return false;
  stamp(pool, task);
  *status = STATUS_NO_MEMORY;
  return queue_push(&pool->queue, task);
}

bool future_move(Future *task, Pool *pool) {
  Pool *unused = object_retain(pool);
  unsigned state = future_lock(task);
  bool is_pending = (state & STATE_STATUS) == STATUS_PENDING;
  if (is_pending) {
    unused = task->pool;
    task->pool = pool;
  }
  future_unlock(task, state);
  object_release(unused);
  return is_pending;
}

/* A submitter checks for cancellation under the same lock, so the task cannot be queued later. */
static void withdraw(Pool *pool, Future *task) {
  if (task->deque) {
    if (deques_remove(pool, task)) object_release(task);
    return;
  }
  pool_lock(pool);
  if (task->queued) dispatch_drop(pool, task, STATUS_CANCELLED);
  pool_unlock(pool);
}

bool future_cancel(Future *task, bool interrupt) {
  unsigned state = future_lock(task);
  Status status = (Status)(state & STATE_STATUS);
  Pool *pool = task->pool;
  if (status_is_done(status)) {
    future_unlock(task, state);
    return false;
  }
  state = (state & ~(unsigned)STATE_STATUS) | STATUS_CANCELLED;
  interrupt = interrupt && task->worker;
  if (interrupt) state = watchdog_flag(task, state, STATUS_CANCELLED);
  future_unlock(task, state);
  if (pool && status == STATUS_PENDING) withdraw(pool, task);
  future_publish(task);
  if (interrupt) watchdog_follow_up(pool);
  return true;
}

bool pool_remove(Pool *pool, Future *task) {
  pool_lock(pool);
  bool removed = future_is_queued_in(task, pool) && future_decide(task, STATUS_REMOVED, true);
  pool_unlock(pool);
  if (removed) {
    withdraw(pool, task);
    future_publish(task);
  }
  return removed;
}

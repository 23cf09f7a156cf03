#include "core/idle.h"

#include "core/deadlock.h"
#include "core/dispatch.h"
#include "core/stealing.h"

/* How soon a worker that timed out but had to stay asks again, at the least. */
#define OVERSTAY SECOND
/* After a sleep this long, work is too sparse for a spin to catch the next task. */
#define LONG_SLEEP MILLISECOND
/* In `wake_at`: spin instead of sleeping. */
#define SPIN 0

static bool has_suspended(const Worker *worker) { return !list_is_empty(&worker->suspended); }

static void begin_keep_alive(Worker *worker, Nanos at_least) {
  Pool *pool = worker->pool;
  Nanos limit = rules_idle_limit(&pool->settings.sizing, pool_size(pool));
  worker->idle_deadline = has_suspended(worker) ? NEVER : clock_after(nanos_max(limit, at_least));
  worker->idle_epoch = pool->idle_epoch;
}

static bool may_leave(Worker *worker, bool timed_out) {
  Pool *pool = worker->pool;
  Sizing sizing = pool->settings.sizing;
  if (has_suspended(worker)) return false;
  if (pool_is_spent(pool)) return true;
  sizing.core_times_out |= worker->unfit;
  timed_out = worker->unfit || (timed_out && !deadlock_needs(worker));
  if (!rules_retire(&sizing, pool_load(pool), timed_out)) return false;
  dispatch_close_inbox(pool);
  return rules_retire(&sizing, pool_load(pool), timed_out);
}

static void leave(Worker *worker) {
  dispatch_set_mode(worker, WORKER_LEAVING);
  worker->has_left = true;
  worker->pool->control--;
  if (worker->deque) deques_abandon(worker->deque);
  if (worker->pool->idle_count == 0) deadlock_review(worker->pool);
}

static void lead_if_vacant(Worker *worker) {
  Pool *pool = worker->pool;
  if (pool->config.order != ORDER_DELAY || pool->queue.size == 0) return;
  Nanos due = queue_due(&pool->queue);
  if (pool->leader && pool->leader_due <= due) return;
  pool->leader = worker;
  pool->leader_due = due;
  if (pool->config.clock && due != NEVER) due = clock_after(nanos_max(due - pool_now(pool), 0));
  worker->wake_at = nanos_min(worker->wake_at, due);
}

/* One worker spins at a time, and only when it has just had something to do, and not seldom. */
static void choose_rest(Worker *worker, WorkerMode came_from) {
  Pool *pool = worker->pool;
  bool fresh = came_from != WORKER_SPINNING && came_from != WORKER_PARKED;
  if (fresh && !worker->slept_long && pool->config.spin && !pool->spinner &&
      pool->queue.size == 0) {
    dispatch_set_mode(worker, WORKER_SPINNING);
    worker->wake_at = SPIN;
  } else {
    worker->wake_at = nanos_min(worker->idle_deadline, worker->next_deadline);
    lead_if_vacant(worker);
  }
}

static void rest_or_leave(Worker *worker) {
  Pool *pool = worker->pool;
  WorkerMode came_from = worker->mode;
  dispatch_set_mode(worker, WORKER_PARKED);
  if (has_suspended(worker) && !worker->holds_pool) {
    worker->holds_pool = true;
    pool->holds++;
  }
  if (came_from <= WORKER_STARTING || worker->idle_epoch != pool->idle_epoch)
    begin_keep_alive(worker, 0);
  bool timed_out = clock_passed(worker->idle_deadline);
  if (may_leave(worker, timed_out)) {
    leave(worker);
    return;
  }
  if (timed_out) begin_keep_alive(worker, OVERSTAY);
  choose_rest(worker, came_from);
}

Future *idle_look_for_task(Worker *worker) {
  Pool *pool = worker->pool;
  Future *task = worker->handed;
  worker->handed = NULL;
  if (worker->roused) worker->roused = false;
  if (task) return task;
  if (pool->config.stealing && stealing_needs_worker(worker)) {
    dispatch_set_mode(worker, WORKER_BUSY);
    return NULL;
  }
  if (pool_size(pool) <= pool->settings.sizing.max) task = dispatch_take(worker);
  if (!task) rest_or_leave(worker);
  return task;
}

static bool is_called(const Worker *worker) {
  return worker->roused || (worker->deque && (worker->has_ready || worker->poked));
}

static bool sees_work(const Worker *worker) {
  const Pool *pool = worker->pool;
  Link *newest = atomic_load_explicit(&pool->inbox, memory_order_relaxed);
  if (newest && newest != INBOX_CLOSED) {
    __builtin_prefetch(newest, 1);
    __builtin_prefetch((char *)newest + CACHE_LINE, 1);
    return true;
  }
  return is_called(worker) || (worker->deque && deques_size(pool) > 0);
}

static void doze(Worker *worker) {
  Nanos long_from = clock_after(LONG_SLEEP);
  wait_park(&worker->parker, (Wait){worker->wake_at, worker->next_deadline == NEVER});
  worker->slept_long = clock_passed(long_from);
}

static void rest(Worker *worker) {
  if (worker->wake_at == SPIN)
    for (Spin spin = {0}; !sees_work(worker) && spin_again(&spin);) continue;
  else if (!is_called(worker))
    doze(worker);
}

Future *idle_wait_for_task(Worker *worker, bool has_looked) {
  for (;; has_looked = true) {
    if (has_looked) rest(worker);
    mutex_lock(&worker->pool->lock, LOCK_POOL);
    Future *task = idle_look_for_task(worker);
    bool waits = worker->mode != WORKER_BUSY && worker->mode != WORKER_LEAVING;
    pool_unlock(worker->pool);
    if (!waits) return task;
  }
}

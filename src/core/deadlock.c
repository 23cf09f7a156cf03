#include "core/deadlock.h"

#include "core/dispatch.h"

static bool is_stalled(const Worker *worker) {
  const Pool *pool = worker->pool;
  if (worker->mode == WORKER_LEAVING) return true;
  if (!worker->waiting_task || future_interruption(worker->waiting_task)) return false;
  if (worker->waiting_on) return !future_is_done(worker->waiting_on);
  return pool_state(pool) == POOL_RUNNING &&
         rules_admit(&pool->settings.sizing, pool_load(pool)) == ADMIT_REJECT;
}

static bool expects_outcome(Pool *pool) {
  LIST_EACH(link, &pool->workers) {
    if (worker_of(link)->owes_outcome) return true;
  }
  return false;
}

bool deadlock_begin_wait_locked(Worker *worker, const Future *awaited, Wait *wait) {
  if (expects_outcome(worker->pool)) {
    *wait = (Wait){clock_after(MILLISECOND), false};
    return true;
  }
  worker->waiting_task = worker->active;
  worker->waiting_on = awaited;
  LIST_EACH(link, &worker->pool->workers) {
    if (!is_stalled(worker_of(link))) return true;
  }
  worker->waiting_task = NULL;
  return false;
}

bool deadlock_needs(const Worker *idler) {
  if (idler->pool->queue.size == 0) return false;
  LIST_EACH(link, &idler->pool->workers) {
    if (worker_of(link) != idler && !is_stalled(worker_of(link))) return false;
  }
  return true;
}

void deadlock_review(Pool *pool) {
  LIST_EACH(link, &pool->workers) {
    if (worker_of(link)->waiting_task) dispatch_signal(pool, &worker_of(link)->parker);
  }
}

bool deadlock_begin_wait(Worker *worker, Future *awaited, Wait *wait) {
  Pool *pool = worker->pool;
  if (!worker->active || !future_is_local_to(awaited, pool)) return true;
  mutex_lock(&pool->lock, LOCK_POOL);
  bool may_wait = deadlock_begin_wait_locked(worker, awaited, wait);
  mutex_unlock(&pool->lock);
  return may_wait;
}

/* Only this worker writes the field, so it may read it without the lock. */
void deadlock_end_wait(Worker *worker) {
  if (!worker->waiting_task) return;
  mutex_lock(&worker->pool->lock, LOCK_POOL);
  worker->waiting_task = NULL;
  mutex_unlock(&worker->pool->lock);
}

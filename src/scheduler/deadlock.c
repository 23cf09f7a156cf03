#include "scheduler/deadlock.h"

#include "scheduler/lock.h"
#include "scheduler/stalls.h"

StallVerdict deadlock_begin_wait(Worker *worker, Future *awaited) {
  if (!future_is_local_to(awaited, worker->pool)) return STALL_ALLOWED;
  Scheduler *self = pool_lock(worker->pool);
  StallVerdict verdict = stalls_begin(record_of(worker), awaited);
  pool_unlock(self);
  return verdict;
}

/* Only this worker writes its stall, so it may read the stall without the lock. */
void deadlock_end_wait(Worker *worker) {
  if (!record_of(worker)->stall.task) return;
  Scheduler *self = pool_lock(worker->pool);
  record_of(worker)->stall.task = NULL;
  pool_unlock(self);
}

/*
 * Private to the scheduler.
 * A pool's lock, and all that is brought up to date whenever the lock is released.
 */
#ifndef SCHEDULER_LOCK_H
#define SCHEDULER_LOCK_H

#include "scheduler/state.h"

/* ---- Lifecycle ---- */

/* A pool's way from RUNNING to TERMINATED. All of it needs the pool's lock. */

/* Does nothing if the pool has reached that state already. */
INTERNAL void lifecycle_advance(Scheduler *self, RunState state);

/* RUNNING -> SHUTDOWN, which drops the queued tasks that the policy does not let run. */
INTERNAL void lifecycle_shut_down(Scheduler *self);

/* Whether no task is running, suspended, queued or reserved. */
INTERNAL bool lifecycle_is_quiescent(Scheduler *self);

/* Whether the pool is shut down, and its workers will not be needed again. */
INTERNAL bool lifecycle_is_drained(const Scheduler *self);

/* For a worker that has closed its states. True if it is to run the `terminated` hook. */
INTERNAL bool lifecycle_offer_tidier(WorkerRecord *record);

/* ---- Lock ---- */

/*
 * The one way to lock a pool. Every unlock first restores these invariants:
 *  - a task that nothing holds back any more has been admitted;
 *  - while anything is queued or held back, there is a worker;
 *  - while a task could start and a worker sleeps, some worker is on its way to look for the task;
 *  - while an alarm is set, the watchdog will wake in time for it;
 *  - a pool that is drained is on its way to TERMINATED.
 * It then hands what must be done to the driver (worker.h). The caller holds a reference.
 */

static inline Scheduler *pool_lock(Pool *pool) {
  monitor_lock(&scheduler_of(pool)->monitor);
  return scheduler_of(pool);
}

INTERNAL void pool_unlock(Scheduler *self);

/* For a change that touches no invariant of a running pool. */
static inline void pool_unlock_unchanged(Scheduler *self) {
  if (pool_state(&self->pool) == POOL_RUNNING && !self->has_changed)
    mutex_unlock(&self->monitor.mutex);
  else
    pool_unlock(self);
}

/* Enlists the waiter, which may be NULL, in one of the pool's lists. */
INTERNAL void pool_enlist(Scheduler *self, Link *waiters, Waiter *waiter);

#endif

/*
 * Private to the scheduler.
 * The worker of a work-stealing pool, which makes most of its choices without the pool's lock. A
 * task that waits for a future is suspended, and goes on later on the same worker. In order, the
 * worker prefers: the unstarted task that was just awaited, which makes recursion depth first; a
 * run that can go on; its own oldest fork; the pool's queue; another worker's oldest fork.
 *
 * A worker is full while its suspended runs fill its memory, and held while one of them waits for a
 * latch, a queue, a permit or the time. Such a worker stays busy. It lets its runs go on, and
 * starts only the tasks that they are waiting for.
 *
 * Only the worker calls these, with no lock held unless a comment says so.
 */
#ifndef SCHEDULER_STEALING_H
#define SCHEDULER_STEALING_H

#include "scheduler/state.h"

/* For a run whose `paused` wait is open. False if the run is ready again at once. */
INTERNAL bool suspension_begin(WorkerRecord *record, RunRecord *run);

/* When a suspended run next needs the worker, unless it is woken sooner. Locks may be held. */
static inline Nanos suspension_next_due(WorkerRecord *record) {
  Suspensions *suspensions = &record->suspensions;
  if (suspensions->count == 0) return NEVER;
  return nanos_min(timers_due(&suspensions->timeouts), review_due(&suspensions->review));
}

/* Whether only another thread can give the suspended runs anything to do. Locks may be held. */
static inline bool suspensions_are_untimed(WorkerRecord *record) {
  return record->suspensions.timed_count == 0 && suspension_next_due(record) == NEVER;
}

/* The run that became ready last, now executing again with its wait closed; or NULL. */
INTERNAL RunRecord *stealing_take_ready(WorkerRecord *record);

/* False if the worker is to look in the pool's queue, or to become idle. */
INTERNAL bool stealing_choose(WorkerRecord *record, Step *step);

/* Claims the future for the worker, if it is a task that is waiting in the same pool. */
INTERNAL RunRecord *stealing_claim(WorkerRecord *record, Future *future);

#endif

/*
 * Private to the scheduler.
 * The worker of a work-stealing pool.
 */
#ifndef SCHEDULER_STEALING_H
#define SCHEDULER_STEALING_H

#include "scheduler/state.h"
#include "scheduler/step.h"

/* ---- Suspended runs ---- */

/*
 * The suspended runs of a worker that has a deque. Only that worker calls these, with no lock held.
 */

/* Until what Run.suspension says. False if the run is ready again at once. */
INTERNAL bool suspension_begin(WorkerRecord *record, RunRecord *run);

/* When a suspended run next needs the worker, unless something wakes the run sooner. */
static inline Nanos suspension_next_due(const WorkerRecord *record) {
  return nanos_min(timers_due(&record->suspensions.timeouts), record->suspensions.examine_at);
}

/* ---- Choosing the next run ---- */

/*
 * The choices of a work-stealing worker, which makes most of them without the pool's lock. A task
 * that waits for a future is suspended, and goes on later on the same worker. In order, the worker
 * prefers: the unstarted task that was just awaited, which makes recursion depth first; a run that
 * can go on; its own oldest fork; the pool's queue; another worker's oldest fork.
 *
 * A worker whose suspended runs fill its memory is full. It stays busy, and starts only the tasks
 * that those runs are waiting for. Only that worker calls these, with no lock held.
 */

/* False if the worker is to look in the pool's queue, or to become idle. */
INTERNAL bool stealing_choose(WorkerRecord *record, Step *step);

/* Claims the future for the worker, if it is a task that is waiting in the same pool. */
INTERNAL RunRecord *stealing_claim(WorkerRecord *record, Future *future);

/* The same for the worker's newest fork that is a child of `parent`. False if there is none. */
INTERNAL bool stealing_claim_child(WorkerRecord *record, const Task *parent, RunRecord **run);

#endif

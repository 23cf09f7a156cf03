/*
 * Private to the scheduler.
 * The choices of a work-stealing worker, which makes most of them without the pool's lock. A task
 * that waits for a future is suspended, and goes on later on the same worker. In order, the worker
 * prefers: the unstarted task that was just awaited, which makes recursion depth first; a run that
 * can go on; its own oldest fork; the pool's queue; another worker's oldest fork.
 *
 * A worker whose suspended runs fill its memory is full. It stays busy, and starts only the tasks
 * that those runs are waiting for. Only that worker calls these, with no lock held.
 */
#ifndef SCHEDULER_STEALING_H
#define SCHEDULER_STEALING_H

#include "scheduler/state.h"
#include "scheduler/step.h"

/* False if the worker is to look in the pool's queue, or to become idle. */
INTERNAL bool stealing_choose(WorkerRecord *record, Step *step);

/* Claims the future for the worker, if it is a task that is waiting in the same pool. */
INTERNAL RunRecord *stealing_claim(WorkerRecord *record, Future *future);

/* The same for the worker's newest fork that is a child of `parent`. False if there is none. */
INTERNAL bool stealing_claim_child(WorkerRecord *record, const Task *parent, RunRecord **run);

#endif

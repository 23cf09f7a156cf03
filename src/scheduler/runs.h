/*
 * Private to the scheduler.
 * A worker's runs: claiming a task, and the lists that a run moves through. state.h says which
 * locks guard them.
 */
#ifndef SCHEDULER_RUNS_H
#define SCHEDULER_RUNS_H

#include "scheduler/state.h"

INTERNAL void runs_init(WorkerRecord *record);

/* With no lock held, once every run has finished. */
INTERNAL void runs_free(WorkerRecord *record);

static inline void runs_lock(WorkerRecord *record) { mutex_lock(&record->runs.lock, LOCK_WORKER); }
static inline void runs_unlock(WorkerRecord *record) { mutex_unlock(&record->runs.lock); }

/* For a busy worker that has a deque, with no lock held. False if it cannot claim another task. */
INTERNAL bool runs_reserve(WorkerRecord *record);

/*
 * Makes the task running, with the caller's reference; or returns NULL if it was cancelled. The
 * caller holds the pool's lock, or is the worker and has called runs_reserve.
 */
INTERNAL RunRecord *runs_claim(WorkerRecord *record, Task *task);

/* With the lists' lock held: takes an executing run out of them. */
INTERNAL void runs_remove(WorkerRecord *record, RunRecord *run);

/* Makes a removed run a spare. It is not claimed again before the worker has finished another. */
INTERNAL void runs_recycle(WorkerRecord *record, RunRecord *run);

/* With the worker's lock held. */
INTERNAL void runs_move(WorkerRecord *record, RunRecord *run, RunPlace place);

/* Likewise: makes a suspended run ready, unless its future is done and is about to do so. */
INTERNAL void runs_stop_waiting(WorkerRecord *record, RunRecord *run);

#endif

/*
 * Private to the scheduler.
 * A pool's workers, and the runs that each worker has.
 */
#ifndef SCHEDULER_WORKERS_H
#define SCHEDULER_WORKERS_H

#include "scheduler/state.h"

/* ---- Runs ---- */

/*
 * A worker's runs: claiming a task, and the lists that a run moves through. state.h says which
 * locks guard them.
 */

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

/*
 * Keeps a removed run's record for reuse. It is not reused before the worker has finished another
 * run.
 */
INTERNAL void runs_recycle(WorkerRecord *record, RunRecord *run);

/* With the worker's lock held. */
INTERNAL void runs_move(WorkerRecord *record, RunRecord *run, RunPlace place);

/* Likewise: makes a suspended run ready. The caller wakes the worker. */
INTERNAL void runs_wake_interrupted(WorkerRecord *record, RunRecord *run);

/* Likewise: the run that has the worker's thread, or is about to get it; or NULL. */
static inline Run *runs_top(WorkerRecord *record) {
  ASSERT_HELD(&record->runs.lock);
  return list_is_empty(&record->runs.executing) ? NULL : &run_at(record->runs.executing.prev)->run;
}

/* ---- Workers ---- */

/*
 * The set of a pool's workers: adding and removing them, their modes, and waking them. All of it
 * needs the pool's lock.
 */

INTERNAL void workers_init(Workers *workers);

/*
 * Adds a worker, which the driver starts after the unlock. It is STARTING, or with `only_tidies`
 * LEAVING. NULL when out of memory.
 */
INTERNAL WorkerRecord *workers_add(Scheduler *self, bool only_tidies);

/* For a worker that is LEAVING or TIDYING. The driver has it until worker_exit (steps.h). */
INTERNAL void workers_remove(WorkerRecord *record);

INTERNAL void workers_set_mode(WorkerRecord *record, WorkerMode mode);

/* Ends the worker's spin or sleep, whatever it is waiting for. */
INTERNAL void workers_call(WorkerRecord *record);

/* Makes a worker that is parked or spinning look for work. */
INTERNAL void workers_rouse(WorkerRecord *record);

/* Makes every idle worker that could leave consider whether to. */
INTERNAL void workers_rouse_all(Scheduler *self);

/* For a worker that `is_stuck`, and has come back. The pool may then have a worker too many. */
INTERNAL void workers_note_return(WorkerRecord *record);

static inline WorkerRecord *idle_worker_at(Link *link) {
  return CONTAINER_OF(link, WorkerRecord, idle_link);
}

/* For assertions: whether the counts are those of the lists. */
INTERNAL bool workers_counts_agree(const Scheduler *self);

/* With no lock held, for a worker that has been removed. */
INTERNAL void worker_record_free(WorkerRecord *record);

INTERNAL void metrics_merge(Metrics *into, const Metrics *from);

#endif

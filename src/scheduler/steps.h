/* What a worker does next. */
#ifndef SCHEDULER_STEPS_H
#define SCHEDULER_STEPS_H

#include "scheduler/step.h"

/*
 * A worker's life, one step at a time. Nothing here sleeps or runs a task: the driver does what
 * each Step says, and reports back. Only whoever is acting as the worker calls these, with no lock.
 *
 *   worker_next -> ... -> STEP_LEAVE -> worker_retire [-> the hook -> worker_retire] -> worker_exit
 */

/* How one run of a task has ended. It fits two registers. */
typedef struct {
  Status status;
  bool again; /* a periodic task wants its next run, or a failed task its next attempt */
  Message *result;
} Outcome;

/* Makes the calling thread act as that worker, or with NULL as none. Returns the worker before. */
INTERNAL Worker *worker_act_as(Worker *worker);

INTERNAL Step worker_next(Worker *worker);

/* For a spinning worker: whether worker_next may have something for it. */
INTERNAL bool worker_sees_work(Worker *worker);

/* Whether a worker that was told to sleep has been called meanwhile. */
INTERNAL bool worker_is_called(Worker *worker);

/* For a task with TASK_LIMITED, as it starts. */
INTERNAL void worker_note_start(Run *run);

/* For helpers.h too: ends a task's execution, and releases the pool's reference to it. */
INTERNAL void worker_settle(Pool *pool, Task *task, Outcome outcome);

/* Settles the run's future. Never returns STEP_RUN in a work-stealing pool. */
INTERNAL Step worker_finish(Run *run, Outcome outcome);

/*
 * For a worker that has closed its states. True if it is to run the hook, and then call this again.
 */
INTERNAL bool worker_retire(Worker *worker);

/* The last call, which frees the worker. The thread no longer acts as the worker. */
INTERNAL void worker_exit(Worker *worker);

/* In place of all those, for a worker that the driver cannot start. */
INTERNAL void worker_refused(Worker *worker);

/* ---- In a work-stealing pool only ---- */

/*
 * In place of worker_finish, for a run whose `suspension` is set. `capacity` is how many suspended
 * runs the worker can hold. False if the run need not wait after all.
 */
INTERNAL bool worker_suspend(Run *run, size_t capacity);

/* For a busy worker: claims the future if it is an unstarted task of the same pool; else NULL. */
INTERNAL Run *worker_claim(Worker *worker, Future *future);

/*
 * The same for a fork that is a child of `parent`. False if there is none; else `run` may be NULL.
 */
INTERNAL bool worker_claim_child(Worker *worker, const Task *parent, Run **run);

/* Whether a suspended run of the worker is ready, or has timed out. */
INTERNAL bool worker_has_ready_run(Worker *worker);

/* Whether another worker is free to take that future, if it is an unstarted fork. */
INTERNAL bool worker_may_leave_to_thief(Worker *worker, Future *future);

#endif

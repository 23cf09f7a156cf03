/* What a worker does next. */
#ifndef SCHEDULER_STEPS_H
#define SCHEDULER_STEPS_H

#include "scheduler/run.h"

/*
 * A worker's life, one step at a time. Nothing here sleeps or runs a task: the driver does what
 * each Step says, and reports back. Only whoever is acting as the worker calls these, with no lock.
 *
 *   worker_next -> ... -> STEP_LEAVE -> worker_retire [-> the hook -> worker_retire] -> worker_exit
 */

/* Makes the calling thread act as that worker, or with NULL as none. Returns the worker before. */
INTERNAL Worker *worker_act_as(Worker *worker);

INTERNAL Step worker_next(Worker *worker);

/* For a spinning worker: whether worker_next may have something for it. */
INTERNAL bool worker_sees_work(Worker *worker);

/* Whether a worker that was told to sleep has been called meanwhile. */
INTERNAL bool worker_is_called(Worker *worker);

/* For a task with TASK_LIMITED, as it starts. */
INTERNAL void worker_note_start(Run *run);

/* Settles the run's future. Never returns STEP_RUN in a work-stealing pool. */
INTERNAL Step worker_finish(Run *run, Outcome outcome);

/*
 * For a worker that has closed its states. True if it is to run the `terminated` hook, and then
 * call this again.
 */
INTERNAL bool worker_retire(Worker *worker);

/* The last call, which frees the worker. The thread no longer acts as the worker. */
INTERNAL void worker_exit(Worker *worker);

/* Replaces all the calls above, for a worker that the driver cannot start. */
INTERNAL void worker_refused(Worker *worker);

/* ---- For any thread ---- */

/*
 * run_begin for a helper: a thread that waits for a queued task, and so runs the task itself. The
 * pool does not terminate meanwhile. False unless the task was queued in a pool that
 * `takes_helpers`, which is asked under that pool's lock.
 */
INTERNAL bool helper_begin(Run *run, Task *task, bool (*takes_helpers)(const Pool *pool));

/* The end of every run, after run_leave. A worker calls it through worker_finish. */
INTERNAL void run_end(Run *run, Outcome outcome);

/* ---- In a work-stealing pool only ---- */

/*
 * In place of worker_finish, for a run whose `paused` wait is open. `capacity` is how many
 * suspended runs the worker can hold. False if the run need not wait after all.
 */
INTERNAL bool worker_suspend(Run *run, size_t capacity);

/* For a busy worker: claims the future if it is an unstarted task of the same pool; else NULL. */
INTERNAL Run *worker_claim(Worker *worker, Future *future);

/* For the Waiter of a run that is about to be suspended. */
INTERNAL _Atomic(Waiter *) *worker_ready_stack(Worker *worker);

INTERNAL bool worker_has_suspended_run(Worker *worker);

/* Whether a suspended run holds the worker (stealing.h). */
INTERNAL bool worker_is_held(Worker *worker);

/* When the wait of a suspended run next times out, or NEVER. */
INTERNAL Nanos worker_next_timeout(Worker *worker);

/* For a busy worker: a suspended run that is to go on now, or NULL. */
INTERNAL Run *worker_take_ready(Worker *worker);

/* Whether a suspended run of the worker is ready, or has timed out. */
INTERNAL bool worker_has_ready_run(Worker *worker);

/* Whether another worker is free to take that future, if it is an unstarted fork. */
INTERNAL bool worker_may_leave_to_thief(Worker *worker, Future *future);

#endif

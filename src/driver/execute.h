/* Carrying out a worker's steps, whichever driver gives it a thread. All act as the worker. */
#ifndef DRIVER_EXECUTE_H
#define DRIVER_EXECUTE_H

#include "driver/runner.h"

/* Returns the worker's first step. */
INTERNAL Step execute_begin(Worker *worker);

/* Gives the run to the runner, and records metrics and the trace. */
INTERNAL Progress execute_run(Run *run);

/* Tells the scheduler of a run that has ended or is suspended. Returns the next step. */
INTERNAL Step execute_report(Run *run, Progress progress);

/* For STEP_LEAVE: all that comes before worker_exit. */
INTERNAL void execute_leave(Worker *worker);

/* ---- For a task of a work-stealing pool that is about to wait for `awaited` ---- */

/* If the task cannot be suspended: runs `awaited` here and now, if it has not started. */
INTERNAL void execute_in_place(Worker *worker, Future *awaited, Nanos deadline);

/* The same for any one child of that task. False if the worker has none. */
INTERNAL bool execute_child_in_place(Worker *worker, const Task *parent);

/*
 * If the task could be suspended, and has no timeout. Running an unstarted `awaited` on top of the
 * task does the same at less cost. Should `awaited` be suspended, the task can still follow suit.
 */
INTERNAL bool execute_may_nest(Worker *worker, const Future *awaited);
INTERNAL void execute_nested(Worker *worker, Future *awaited);

#endif

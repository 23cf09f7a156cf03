/*
 * Telling the user of the failures that nobody has read (futures/future.h). Such a failure comes up
 * on any thread, even in a finalizer, where no hook can run. So a task takes it to `onError`: on
 * the failed task's own pool, or if that pool has ended, on a reporter, which is a pool of one
 * worker with the same hooks. With no `onError`, or if all that fails, the host or stderr gets its
 * text.
 */
#ifndef WORKER_REPORTS_H
#define WORKER_REPORTS_H

#include "worker/job.h"

/* From now on, failures are reported. Any thread, and any number of times. */
INTERNAL void reports_begin(void);

/* Runs a task that `is_report`. Its own future stands in for the future that has failed. */
INTERNAL Outcome reports_run(State *state, Task *task);

#endif

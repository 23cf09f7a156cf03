/* Tasks that wait for another future before they are queued, and hold no thread meanwhile. */
#ifndef SCHEDULER_CONTINUATION_H
#define SCHEDULER_CONTINUATION_H

#include "scheduler/task.h"

/* For a new task with Extras, before any other thread can see it. */
INTERNAL void continuation_prepare(Task *task, Future *input, ContinuationRole role);

/*
 * Makes the prepared task wait for `input`. The task is then queued on its pool, or takes over
 * the input's outcome, as its role says. False if its pool is shut down.
 */
INTERNAL bool continuation_start(Task *task, Future *input);

/* For a continuation that is done: it stops waiting for its input. */
INTERNAL void continuation_abandon(Task *task, Future *input);

#endif

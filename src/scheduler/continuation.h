/* Tasks that wait for another future before they are queued, and hold no thread meanwhile. */
#ifndef SCHEDULER_CONTINUATION_H
#define SCHEDULER_CONTINUATION_H

#include "scheduler/task.h"

/*
 * Makes a new task with extras wait for `input`. The task is then queued on its pool, or takes over
 * the input's outcome, as TASK_RECOVERS says. False if its pool is shut down.
 */
INTERNAL bool continuation_start(Task *task, Future *input);

/* For a continuation that is done: it stops waiting for its input. */
INTERNAL void continuation_abandon(Task *task, Future *input);

#endif

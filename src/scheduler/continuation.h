/* Tasks that wait for other futures before they are queued, and hold no thread meanwhile. */
#ifndef SCHEDULER_CONTINUATION_H
#define SCHEDULER_CONTINUATION_H

#include "scheduler/task.h"

/*
 * For a new task whose options have an `input_count`, before any other thread can see it. The
 * caller keeps the inputs alive until continuation_start has returned.
 */
INTERNAL void continuation_prepare(Task *task, Future *const *inputs, ContinuationRole role);

/*
 * Makes the prepared task wait for its inputs. The task is then queued on its pool, or takes over
 * an input's outcome, as its role says. False if its pool is shut down.
 */
INTERNAL bool continuation_start(Task *task);

/* For a continuation that is done, whose inputs the caller keeps alive: it stops waiting for them.
 */
INTERNAL void continuation_abandon(Task *task);

#endif

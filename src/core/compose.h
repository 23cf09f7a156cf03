/* Futures that follow from other futures. No thread is held while they wait. Any thread. */
#ifndef CORE_COMPOSE_H
#define CORE_COMPOSE_H

#include "core/pool.h"

/*
 * Makes a new task with extras wait for `input`. It is then queued on its pool, or takes over the
 * input's outcome, as TASK_RECOVERS says. False if its pool is shut down.
 */
bool compose_continue(Future *task, Future *input);

/* For future_publish: the task is done, and stops waiting for its input. */
void compose_abandon(Future *task, Future *input);

/*
 * A future for the first of the inputs to finish; or, given `all_result`, for that result once all
 * have succeeded, or else for the first that does not. NULL when out of memory.
 */
Future *compose_gather(const TaskList *inputs, const Draft *all_result);

#endif

/*
 * A helper is a thread that takes a queued task and runs it without being the pool's worker,
 * because it is waiting for that task. The pool does not terminate meanwhile. Any thread, with no
 * lock held.
 */
#ifndef SCHEDULER_HELPERS_H
#define SCHEDULER_HELPERS_H

#include "scheduler/steps.h"

/*
 * False unless the task was queued in a pool that `takes_helpers`, which is asked under that pool's
 * lock, and is now running. The caller keeps the task alive until helper_finish has returned.
 */
INTERNAL bool helper_claim(Task *task, bool (*takes_helpers)(const Pool *pool));
INTERNAL void helper_finish(Task *task, Outcome outcome);

#endif

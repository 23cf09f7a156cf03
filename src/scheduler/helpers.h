/*
 * A helper is a thread that takes a queued task and runs it without being the pool's worker,
 * because it is waiting for that task. The pool does not terminate meanwhile. Any thread, with no
 * lock held.
 */
#ifndef SCHEDULER_HELPERS_H
#define SCHEDULER_HELPERS_H

#include "scheduler/steps.h"

/* One task's run on a helper. They nest, on the C stack. */
typedef struct Help {
  const struct Help *outer;
  Pool *pool;
  Task *task;
  bool is_stranger; /* the thread is none of that pool's workers */
} Help;

/*
 * False unless the task was queued in a pool that `takes_helpers`, which is asked under that pool's
 * lock, and is now running. The caller keeps the task alive until helper_finish has returned.
 */
INTERNAL bool helper_claim(Help *help, Task *task, bool (*takes_helpers)(const Pool *pool));
INTERNAL void helper_finish(const Help *help, Outcome outcome);

/* Whether this thread is running a task of that pool as a helper. */
INTERNAL bool helper_is_helping(const Pool *pool);

#endif

/* C work that a waiting thread takes part in: the tasks that it waits for, and parallel loops. */
#ifndef WORKER_HELP_H
#define WORKER_HELP_H

#include "executors.h"
#include "scheduler/steps.h"
#include "scheduler/task.h"
#include "worker/blueprint.h"

/* ---- Helping ---- */

/*
 * A waiting thread that runs the C tasks which it is waiting for (scheduler/steps.h). Any thread.
 */

/*
 * Goes once through the futures and all that they wait for, inputs first, and runs each task that
 * it can get. It starts none after the deadline, or once the caller's own task is interrupted. Sets
 * `*next`, with a reference, to a future that ends when it is worth coming again; or to NULL if all
 * are done. False when out of memory.
 */
INTERNAL bool help_once(Future *const *futures, size_t count, Nanos deadline, Future **next,
                        Nanos *pause);

/*
 * Whether help_once would find a task to run now. It is not worth asking more often than `*pause`.
 */
INTERNAL bool help_is_possible(Future *const *futures, size_t count);

/* ---- Parallel loops ---- */

/*
 * A parallel loop in C. The caller and a task for each further lane take slices from one counter,
 * each a share of what is left. The caller waits for no task, only for the slices that have begun.
 */

typedef struct {
  size_t begin, end; /* `begin` is the lower */
  size_t grain;      /* at least 1 */
  size_t lanes;      /* 0 for as many as the pool can fill */
  executors_slice slice;
  void *argument;
  Blob *name; /* may be NULL */
} LoopPlan;

/* Any thread. The first failure, or STATUS_OK. The caller releases the result. */
INTERNAL Outcome loop_run(Pool *pool, const LoopPlan *plan);

#endif

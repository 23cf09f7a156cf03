/*
 * A parallel loop in C. The caller and a task for each further lane take slices from one counter,
 * each a share of what is left. The caller waits for no task, only for the slices that have begun.
 */
#ifndef RUNTIME_LOOP_H
#define RUNTIME_LOOP_H

#include "executors.h"
#include "scheduler/steps.h"

typedef struct {
  size_t begin, end; /* the former is the lower */
  size_t grain;      /* at least 1 */
  size_t lanes;      /* 0 for as many as the pool can fill */
  executors_slice slice;
  void *argument;
  Blob *name; /* may be NULL */
} LoopPlan;

/* Any thread. The first failure, or STATUS_OK. The caller releases the result. */
INTERNAL Outcome loop_run(Pool *pool, const LoopPlan *plan);

#endif

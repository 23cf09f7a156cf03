/* Looking at a pool. Any thread that holds a reference. */
#ifndef SCHEDULER_STATS_H
#define SCHEDULER_STATS_H

#include "future/future.h"
#include "scheduler/worker.h"

typedef struct {
  Sizing sizing;
  int size, active, largest, stuck;
  size_t queued, reserved;
  uint64_t tasks, completed, rejected, steals;
} PoolStats;

INTERNAL PoolStats pool_stats(Pool *pool);

/* Adds the pool's timings to `into`. */
INTERNAL void pool_metrics(Pool *pool, Metrics *into);

/* A worker, or one of its runs. */
typedef struct {
  Worker *worker;
  struct Run *run; /* NULL for the worker itself */
} Activity;

/*
 * Fills in at most `most`, and returns how many there are. The pointers last only while no other
 * thread runs, as in a simulation.
 */
INTERNAL size_t pool_activities(Pool *pool, Activity *activities, size_t most);

/* The waiting tasks, the next to run first. NULL when out of memory. */
INTERNAL FutureList *pool_queued(Pool *pool);

#endif

/* Looking at a pool from outside: its counts, and what its tasks are doing. */
#ifndef SCHEDULER_INSPECT_H
#define SCHEDULER_INSPECT_H

#include "futures/future.h"
#include "scheduler/run.h"
#include "scheduler/worker.h"

/* ---- Counts ---- */

/* Any thread that holds a reference to the pool may call these. */

typedef struct {
  Sizing sizing;
  int size, active, largest, stuck;
  size_t queued, reserved;
  uint64_t tasks, completed, rejected, steals;
} PoolStats;

INTERNAL PoolStats pool_stats(Pool *pool);

/* Adds the pool's timings to `into`. */
INTERNAL void pool_metrics(Pool *pool, Metrics *into);

/* The waiting tasks, the next to run first. NULL when out of memory. */
INTERNAL FutureList *pool_queued(Pool *pool);

/* ---- Runs of other threads ---- */

/*
 * A worker is at rest while it sleeps, and for a moment when an inspector has asked it to rest. An
 * inspector may hold a worker that is at rest, and meanwhile read what is otherwise the worker's
 * own. A worker that is in a long C call never comes to rest.
 */

/* For the worker. A new worker is at rest. */
INTERNAL void worker_begin_rest(Worker *worker);
INTERNAL void worker_end_rest(Worker *worker);

/* For the worker, with no lock held, where its state can be read: rests if it has been asked to. */
INTERNAL void worker_offer_rest(Worker *worker);

typedef struct {
  Task *task; /* NULL for a hook that is waiting for ever, outside any run */
  const char *worker_name;
  Nanos claimed_at;
  bool is_suspended;
  /* Both are NULL if the worker did not come to rest. */
  const Run *run;
  const Worker *worker;
} Sighting;

/*
 * Visits each run of the pool, or only that of `task`. The visitor has no lock, and must neither
 * raise nor wait. With `is_still`, no other thread can be running. False when out of memory.
 */
INTERNAL bool pool_inspect(Pool *pool, const Task *task, bool is_still,
                           void (*visit)(const Sighting *sighting, void *argument), void *argument);

#endif

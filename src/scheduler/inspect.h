/*
 * Looking at the runs of other threads. A worker is at rest while it sleeps, and for a moment when
 * it has been asked to be. An inspector may hold a worker that is at rest, and meanwhile read what
 * is otherwise the worker's own. A worker that is in a long C call never comes to rest.
 */
#ifndef SCHEDULER_INSPECT_H
#define SCHEDULER_INSPECT_H

#include "scheduler/task.h"

/* For the worker. A new worker is at rest. */
INTERNAL void worker_begin_rest(Worker *worker);
INTERNAL void worker_end_rest(Worker *worker);

/* For the worker, with no lock held, where its state can be read: rests if it has been asked to. */
INTERNAL void worker_offer_rest(Worker *worker);

typedef struct {
  Task *task;
  const char *worker_name;
  Nanos claimed_at;
  bool is_suspended;
  const Run *run; /* NULL if its worker did not come to rest */
} Sighting;

/*
 * Visits each run of the pool, or only that of `task`. The visitor has no lock, and must neither
 * raise nor wait. With `is_still`, no other thread can be running. False when out of memory.
 */
INTERNAL bool pool_inspect(Pool *pool, const Task *task, bool is_still,
                           void (*visit)(const Sighting *sighting, void *argument), void *argument);

#endif

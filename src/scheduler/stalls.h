/*
 * Private to the scheduler.
 * A worker is stalled while it waits, with no timeout, for something that only a worker of its own
 * pool could bring about. If all are, none can go on. All of this needs the pool's lock.
 */
#ifndef SCHEDULER_STALLS_H
#define SCHEDULER_STALLS_H

#include "scheduler/state.h"

/* For the worker's active task. `awaited` is NULL for room in the pool's queue. */
INTERNAL StallVerdict stalls_begin(WorkerRecord *record, const Future *awaited);

/* Whether the queue would be left without a free worker if this idle worker left. */
INTERNAL bool stalls_need(const WorkerRecord *idler);

/* After a worker has left: makes the stalled workers ask again. */
INTERNAL void stalls_review(Scheduler *self);

#endif

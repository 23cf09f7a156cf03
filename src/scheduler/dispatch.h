/*
 * Private to the scheduler.
 * Matching tasks with workers. All of it needs the pool's lock.
 *
 * Why no wake-up is lost. A worker decides to sleep, and a task enters the queue, only under the
 * pool's lock. Whoever releases the lock rouses a sleeper if a task waits and nobody is searching.
 * A searcher always takes the lock again, and so passes that duty on. Two kinds of task arrive
 * without the lock. For posted tasks, see inbox.h. A fork goes to its worker's deque, and the
 * worker then reads `wants_forks`; the lock's holder sets that flag, and then reads the deques. All
 * four accesses are sequentially consistent, so one of the two threads sees the other's write.
 */
#ifndef SCHEDULER_DISPATCH_H
#define SCHEDULER_DISPATCH_H

#include "scheduler/state.h"

/* Claims the next task that may start, if there is one, and makes the worker busy. */
INTERNAL RunRecord *dispatch_take(WorkerRecord *record);

/* Adds a worker, and hands it the next task if there is one. False when out of memory. */
INTERNAL bool dispatch_to_new_worker(Scheduler *self);

/* True if the task was queued here; the caller then has the pool's reference, and may claim it. */
INTERNAL bool dispatch_take_out(Scheduler *self, Task *task);

/* Takes a queued or held task out, and decides it. The unlock publishes it. */
INTERNAL void dispatch_drop(Scheduler *self, Task *task, Status status);

/* The same for every task of the queue and of the deques, which must be locked too. */
INTERNAL void dispatch_drop_all(Scheduler *self, Status status);

/* Before each unlock: hands out tasks, or wakes or adds workers to look for them. */
INTERNAL void dispatch_find_workers(Scheduler *self);

/* For assertions: whether each task that could start has a worker on its way, or none is free. */
INTERNAL bool dispatch_is_complete(const Scheduler *self);

#endif

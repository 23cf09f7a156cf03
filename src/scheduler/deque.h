/*
 * Private to the scheduler.
 * The forked tasks of a work-stealing pool, in a deque for each worker. Owner and thieves take the
 * oldest; a join or a cancel takes its task from anywhere, which is why these are locked lists.
 */
#ifndef SCHEDULER_DEQUE_H
#define SCHEDULER_DEQUE_H

#include "scheduler/queue.h"

typedef struct {
  Mutex lock;
  bool is_owned;           /* guarded by the pool's lock */
  Link tasks;              /* guarded by `lock`; each has a reference */
  atomic_size_t size;      /* written under `lock` */
  _Atomic uint64_t steals; /* by its owners; written by its owner, or for it while it is idle */
  char apart_from_the_next[2 * CACHE_LINE - 40];
} Deque;

/* Zeroed in a pool that has none. */
typedef struct {
  Deque *all;        /* immutable: one for each possible worker */
  atomic_int in_use; /* written under the pool's lock: no later deque has ever had an owner */
} Deques;

/* False when out of memory. */
INTERNAL bool deques_init(Deques *deques, int count);

/* Any thread, for these seven. */
INTERNAL size_t deques_size(const Deques *deques);
INTERNAL uint64_t deques_steals(const Deques *deques);

/* To the deque that the task names, with the caller's reference. False after shutdownNow. */
INTERNAL bool deques_push(Deques *deques, Task *task);

/* True if the forked task was still waiting; the caller then has the deque's reference. */
INTERNAL bool deques_remove(Deques *deques, Task *task);

/* The oldest task, with the deque's reference to it, or NULL. */
INTERNAL Task *deque_pop(Deque *deque);

/* The same for the newest child of `parent`. */
INTERNAL Task *deque_pop_child(Deque *deque, const Task *parent);

/* The same for the oldest task of any deque, beginning with the thief's own. */
INTERNAL Task *deques_steal(Deques *deques, Deque *own);

/* These need the pool's lock. */
INTERNAL Deque *deques_adopt(Deques *deques);
INTERNAL void deques_lock(Deques *deques);
INTERNAL void deques_unlock(Deques *deques);

/* These need deques_lock as well. */
INTERNAL void deques_visit(Deques *deques, TaskVisitor visit, void *argument);

/* Decides each task, and moves it with its reference to `decided`. */
INTERNAL void deques_drain(Deques *deques, Status status, Link *decided);

#endif

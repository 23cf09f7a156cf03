/*
 * The forked tasks of a stealing pool, in a deque for each worker. Owner and thieves take the
 * oldest; a join or a cancel takes its task from anywhere, which is why these are locked lists.
 */
#ifndef CORE_DEQUE_H
#define CORE_DEQUE_H

#include "core/worker.h"

struct Deque {
  Mutex lock;
  bool owned;         /* guarded by the pool's lock */
  Link tasks;         /* guarded by `lock` */
  atomic_size_t size; /* written under `lock` */
  char apart_from_the_next[2 * CACHE_LINE - 32];
};

Deque *deques_new(int count);

/* Any thread. Zero for a pool that has no deques. */
size_t deques_size(const Pool *pool);

/* For the owner. False after shutdownNow. Takes a reference. */
bool deque_push(Worker *worker, Future *task);

/* The oldest task, with the deque's reference to it, or NULL. */
Future *deque_pop(Deque *deque);

/* The same for the newest part of `whole`. */
Future *deque_pop_part(Deque *deque, const Future *whole);

/* True if the forked task was still waiting; the caller then has the deque's reference. */
bool deques_remove(Pool *pool, Future *task);

/* These need the pool's lock. */
Deque *deques_adopt(Pool *pool);
void deques_abandon(Deque *deque);
Future *deques_steal(Worker *thief);
void deques_lock(Pool *pool);
void deques_unlock(Pool *pool);

/* These need deques_lock as well. */
size_t deques_list(Pool *pool, Future **tasks);
void deques_drain(Pool *pool);

#endif

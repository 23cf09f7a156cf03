/*
 * Private to the scheduler.
 * The inbox is a stack that submitters push to with one compare-and-swap, without the pool's lock.
 * It is open only while admission would do nothing but queue, and no sleeping worker would need
 * waking. To end either condition the lock's holder swaps the closed marker in and gets the
 * contents, so a push either lands before that and is seen, or fails and takes the lock.
 */
#ifndef SCHEDULER_INBOX_H
#define SCHEDULER_INBOX_H

#include "scheduler/state.h"

INTERNAL Link inbox_closed_marker;
#define INBOX_CLOSED (&inbox_closed_marker)

/* Any thread. Takes over the caller's reference, unless the inbox is closed. */
static inline bool inbox_post(Scheduler *self, Task *task) {
  Link *newest = atomic_load_explicit(&self->inbox, memory_order_relaxed);
  do {
    if (newest == INBOX_CLOSED) return false;
    task->future.link.next = newest;
    stress_point();
  } while (!atomic_compare_exchange_weak(&self->inbox, &newest, &task->future.link));
  return true;
}

/* Everything below needs the pool's lock. */

/* Moves the posted tasks to the queue. */
INTERNAL void inbox_collect(Scheduler *self);

/* The same, and keeps the queue complete, for a decision that depends on its being empty. */
INTERNAL void inbox_close(Scheduler *self);

/* Whether the pool's state allows an open inbox. */
INTERNAL bool inbox_may_open(const Scheduler *self);
INTERNAL void inbox_open(Scheduler *self);

#endif

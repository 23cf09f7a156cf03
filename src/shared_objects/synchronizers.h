/*
 * The objects with which scripts coordinate their tasks: latches, semaphores and blocking queues.
 */
#ifndef SHARED_OBJECTS_SYNCHRONIZERS_H
#define SHARED_OBJECTS_SYNCHRONIZERS_H

#include "base/message.h"
#include "base/monitor.h"
#include "base/object.h"

/* ---- Latch ---- */

/* A count, for which threads wait until it is zero. Any thread. */

typedef struct {
  Object object;
  Monitor monitor;
  _Atomic int64_t count; /* written under the lock */
  Link waiters;          /* guarded by the lock */
} Latch;

INTERNAL Latch *latch_new(int64_t count);
INTERNAL void latch_count_down(Latch *latch);

/* Returns whether the count is zero. If it is not, enlists the waiter, which may be NULL. */
INTERNAL bool latch_try_pass(Latch *latch, Waiter *waiter);

/* ---- Semaphore ---- */

typedef struct {
  Object object;
  Monitor monitor;
  _Atomic int64_t permits; /* written under the monitor */
  Link waiters;            /* guarded by the monitor */
} Semaphore;

INTERNAL Semaphore *semaphore_new(int64_t permits);

/* If there is no permit, it has enlisted the waiter, which may be NULL. */
INTERNAL bool semaphore_try_acquire(Semaphore *semaphore, Waiter *waiter);
INTERNAL void semaphore_release(Semaphore *semaphore);

/* ---- Blocking queue ---- */

/* The blocking queue that scripts share: boxed messages, first in, first out. Any thread. */

typedef struct Channel Channel;

typedef enum { CHANNEL_OK, CHANNEL_WOULD_BLOCK, CHANNEL_CLOSED, CHANNEL_NO_MEMORY } ChannelResult;

INTERNAL Channel *channel_new(size_t capacity);

/* With CHANNEL_WOULD_BLOCK, these two have enlisted the waiter, which may be NULL. */

/* The channel takes a reference of its own. */
INTERNAL ChannelResult channel_put(Channel *channel, BoxedMessage *box, Waiter *waiter);

/* CHANNEL_CLOSED only once it is empty too. */
INTERNAL ChannelResult channel_take(Channel *channel, BoxedMessage **box, Waiter *waiter);
INTERNAL size_t channel_size(Channel *channel);
INTERNAL size_t channel_capacity(const Channel *channel);
INTERNAL void channel_close(Channel *channel);

#endif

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

/* Permits, which go to those who ask in the order of asking. Any thread. */
typedef struct {
  Object object;
  Monitor monitor;
  _Atomic int64_t permits; /* written under the lock */
  Link line;               /* guarded by the lock: the tickets that have not been served */
} Semaphore;

INTERNAL Semaphore *semaphore_new(int64_t permits);

/* Takes the permits only if they are there, and nobody is in line. */
INTERNAL bool semaphore_try_acquire(Semaphore *semaphore, int64_t count);

/* Wakes only those whom it serves. The number of permits stops at INT64_MAX. */
INTERNAL void semaphore_release(Semaphore *semaphore, int64_t count);

/*
 * A place in a semaphore's line. Releasing a ticket that has not been redeemed gives up its place,
 * or gives its permits back. So a wait that ends in any other way takes nothing.
 */
typedef struct Ticket Ticket;

/* NULL when out of memory. */
INTERNAL Ticket *ticket_new(Semaphore *semaphore, int64_t count);

/*
 * True if the permits are now the caller's. If not, it has enlisted the waiter, which may be NULL.
 */
INTERNAL bool ticket_redeem(Ticket *ticket, Waiter *waiter);

/*
 * Gives back what the ticket was served. The next ticket_redeem joins the line at its end, as the
 * first does.
 */
INTERNAL void ticket_leave_line(Ticket *ticket);

/* ---- Blocking queue ---- */

/* The blocking queue that scripts share: boxed messages, first in, first out. Any thread. */

typedef struct Channel Channel;

typedef enum {
  CHANNEL_OK,
  CHANNEL_WOULD_BLOCK,
  CHANNEL_STOPPED,
  CHANNEL_CLOSED,
  CHANNEL_NO_MEMORY
} ChannelResult;

INTERNAL Channel *channel_new(size_t capacity);

/*
 * With CHANNEL_WOULD_BLOCK, these two have enlisted the waiter, which may be NULL. With
 * CHANNEL_STOPPED they have found the flag set, and changed nothing.
 */

/* The channel takes a reference of its own. */
INTERNAL ChannelResult channel_put(Channel *channel, BoxedMessage *box, Waiter *waiter,
                                   StopFlag stop);

/* CHANNEL_CLOSED only once it is empty too. */
INTERNAL ChannelResult channel_take(Channel *channel, BoxedMessage **box, Waiter *waiter,
                                    StopFlag stop);

/* Undoes a take, even if the channel has filled up or closed since. False when out of memory. */
INTERNAL bool channel_put_back(Channel *channel, BoxedMessage *box);
INTERNAL size_t channel_size(Channel *channel);
INTERNAL size_t channel_capacity(const Channel *channel);
INTERNAL void channel_close(Channel *channel);

#endif

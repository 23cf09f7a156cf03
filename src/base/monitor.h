/* Waiting for a condition, and waking those who wait. */
#ifndef BASE_MONITOR_H
#define BASE_MONITOR_H

#include "base/list.h"
#include "base/object.h"
#include "platform/sync.h"

/* ---- Sleeper ---- */

/*
 * Waking a thread takes two steps, so that no lock covers a system call: sleeper_signal under the
 * lock that keeps the sleeper alive, and wakeup_deliver once that lock has been released.
 */

/* Hears the wake-ups of sleepers that have no thread, such as the workers of a manual pool. */
typedef struct Relay {
  Object object;
  void (*notify)(struct Relay *relay); /* any thread, with no lock held */
} Relay;

typedef struct {
  Parker parker;
  Relay *relay; /* immutable, and outlives the sleeper; NULL if a thread sleeps on the parker */
} Sleeper;

/* At most one of the two is set. The relay is retained. */
typedef struct {
  Parker *parker;
  Relay *relay;
} Wakeup;

static inline Wakeup sleeper_signal(Sleeper *sleeper) {
  Relay *relay = object_retain(sleeper->relay); /* once signalled, the sleeper may be freed */
  Parker *parker = &sleeper->parker;
  return (Wakeup){parker_signal(parker) ? parker : NULL, relay};
}

static inline void wakeup_deliver(Wakeup wakeup) {
  if (wakeup.parker) parker_wake(wakeup.parker);
  if (!wakeup.relay) return;
  wakeup.relay->notify(wakeup.relay);
  object_release(wakeup.relay);
}

/* ---- Monitor ---- */

/*
 * A mutex with lists of waiters, in place of condition variables. Nothing here sleeps. An operation
 * that cannot go on enlists a Waiter and returns; its caller sleeps, calls waiter_leave, and tries
 * again before it may give up. So waking just one waiter loses nothing.
 */

typedef struct Waiter {
  Link link; /* guarded by the monitor that the waiter is enlisted in */
  Sleeper *sleeper;
  void (*leave)(struct Waiter *waiter); /* NULL unless it is enlisted */
  void *source;                         /* what `leave` needs; the waiter's owner keeps it alive */
} Waiter;

static inline void waiter_leave(Waiter *waiter) {
  if (waiter->leave) waiter->leave(waiter);
  waiter->leave = NULL;
}

typedef struct {
  Mutex mutex;
  LockRank rank; /* immutable */
  Link woken;    /* guarded by the mutex: waiters for the next unlock to signal */
} Monitor;

INTERNAL void monitor_init(Monitor *monitor, LockRank rank);

static inline void monitor_lock(Monitor *monitor) { mutex_lock(&monitor->mutex, monitor->rank); }

/* Unlocks, and then wakes. The caller keeps the monitor alive until this returns. */
INTERNAL void monitor_unlock(Monitor *monitor);

/* Everything below needs the lock. */

/* Does nothing if `waiter` is NULL. */
INTERNAL void monitor_enlist(Monitor *monitor, Link *waiters, Waiter *waiter);
INTERNAL void monitor_delist(Monitor *monitor, Waiter *waiter);

/* For a waiter that is in no list, or that has been woken already. */
static inline void monitor_wake(Monitor *monitor, Waiter *waiter) {
  ASSERT_HELD(&monitor->mutex);
  if (!waiter->link.next) list_append(&monitor->woken, &waiter->link);
}

INTERNAL void monitor_wake_one(Monitor *monitor, Link *waiters);
INTERNAL void monitor_wake_all(Monitor *monitor, Link *waiters);

#define WAKEUP_BATCH 8

typedef struct {
  int count;
  Wakeup items[WAKEUP_BATCH];
} Wakeups;

/* The two halves of monitor_unlock. True if more remain, for which the caller must lock again. */
INTERNAL bool monitor_release(Monitor *monitor, Wakeups *wakeups);
INTERNAL void wakeups_deliver(const Wakeups *wakeups);

#endif

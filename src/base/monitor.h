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
  Link link;                /* guarded by the monitor that the waiter is enlisted in */
  Sleeper *sleeper;         /* immutable while it is enlisted */
  atomic_bool is_signalled; /* tells this waiter's wake-up from the sleeper's others */
  /* For a sleeper with many waiters: the stack that a signal pushes this waiter on. Else NULL. */
  _Atomic(struct Waiter *) *signalled;
  struct Waiter *next_signalled;
  void (*leave)(struct Waiter *waiter); /* NULL unless it is enlisted */
  void *source;                         /* what `leave` needs; the waiter's owner keeps it alive */
} Waiter;

/* Signals the waiter, but leaves waking its sleeper to the caller. Any thread. */
static inline void waiter_mark(Waiter *waiter) {
  _Atomic(Waiter *) *stack = waiter->signalled;
  if (atomic_exchange(&waiter->is_signalled, true) || !stack) return;
  waiter->next_signalled = *stack;
  while (!atomic_compare_exchange_weak(stack, &waiter->next_signalled, waiter)) continue;
}

/* Needs the lock of whatever the waiter is enlisted in. */
static inline Wakeup waiter_signal(Waiter *waiter) {
  Sleeper *sleeper = waiter->sleeper;
  waiter_mark(waiter);
  return sleeper_signal(sleeper);
}

/* For the sleeper that owns the stack: the waiter that was signalled last, or NULL. */
static inline Waiter *waiter_take_signalled(_Atomic(Waiter *) *stack) {
  Waiter *waiter = *stack;
  while (waiter && !atomic_compare_exchange_weak(stack, &waiter, waiter->next_signalled)) continue;
  return waiter;
}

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

/*
 * Bits that another thread sets to stop a waiter. An operation that reads them under its lock has
 * no effect if it comes after whatever that thread did next. A zeroed StopFlag is never set.
 */
typedef struct {
  const atomic_uint *word;
  unsigned mask;
} StopFlag;

static inline bool stop_flag_is_set(StopFlag flag) { return flag.word && *flag.word & flag.mask; }

/* ---- Events ---- */

/*
 * A notice of change, with no state of its own. It tells whoever watches that something has
 * changed, and costs one load while nobody does. A watcher enlists first and then looks, so it
 * either sees a change or is woken for the change.
 */
typedef struct {
  atomic_bool is_watched; /* written under the lock */
  Monitor monitor;
  Link watchers; /* guarded by the lock */
} Event;

INTERNAL void event_init(Event *event);

/* Enlists the waiter for the next event_signal. The waiter's earlier signal is forgotten. */
INTERNAL void event_watch(Event *event, Waiter *waiter);

INTERNAL void event_wake_watchers(Event *event);

/* With no lock held. */
static inline void event_signal(Event *event) {
  ASSERT_UNLOCKED();
  if (event->is_watched) event_wake_watchers(event);
}

/*
 * Says when a sleeper should take a costly look at something: after a first pause, and from then on
 * a pause after each event. So the looks are few while much happens, and stop when nothing does.
 * Only the sleeper touches a Review. A zeroed Review is never due.
 */
typedef struct {
  Event *event; /* NULL unless the review has been started; the owner keeps the event alive */
  Nanos pause;
  Nanos due; /* NEVER while it is watching the event */
  Waiter watcher;
} Review;

INTERNAL void review_start(Review *review, Event *event, Sleeper *sleeper, Nanos pause);
INTERNAL void review_stop(Review *review);

/* When to look next, or NEVER if the sleeper will be woken first. Takes no lock. */
INTERNAL Nanos review_due(Review *review);

/* True if the caller is to look now. The review then watches for the next event. */
INTERNAL bool review_begin(Review *review);

/* Asks for a look within that time, whether or not an event comes. */
static inline void review_again(Review *review, Nanos pause) {
  if (review->event) review->due = nanos_min(review->due, clock_after(pause));
}

#endif

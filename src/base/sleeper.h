/*
 * Waking a thread takes two steps, so that no lock covers a system call: sleeper_signal under the
 * lock that keeps the sleeper alive, and wakeup_deliver once that lock has been released.
 */
#ifndef BASE_SLEEPER_H
#define BASE_SLEEPER_H

#include "base/object.h"
#include "platform/sync.h"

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

#endif

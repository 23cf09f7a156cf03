/* Deadlines in a pairing heap, which needs no allocation. Its owner does the locking. */
#ifndef BASE_TIMERS_H
#define BASE_TIMERS_H

#include "platform/clock.h"

#include <stdbool.h>
#include <stddef.h>

/* Embedded in whatever has a deadline. A zeroed Timer is in no heap. */
typedef struct Timer {
  struct Timer *child, *next;
  struct Timer *previous; /* its elder sibling, or else its parent; for the root, itself */
  Nanos due;
} Timer;

/* Zeroed when empty. */
typedef struct {
  Timer *first;
} Timers;

static inline bool timer_is_set(const Timer *timer) { return timer->previous != NULL; }
static inline Nanos timers_due(const Timers *timers) {
  return timers->first ? timers->first->due : NEVER;
}

/*
 * Each of these two takes a timer that is in this heap or in none. NEVER is the same as clearing.
 */
INTERNAL void timers_set(Timers *timers, Timer *timer, Nanos due);
INTERNAL void timers_clear(Timers *timers, Timer *timer);

/* Removes the earliest timer if it is due by `now`; else NULL. */
INTERNAL Timer *timers_pop_due(Timers *timers, Nanos now);

#endif

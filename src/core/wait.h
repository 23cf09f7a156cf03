/*
 * How a thread blocks. Every wait in the core sleeps at most once and then reports whether its
 * condition holds, so that the caller's loop can look for interrupts with nothing registered.
 */
#ifndef CORE_WAIT_H
#define CORE_WAIT_H

#include "base/list.h"
#include "platform/sync.h"

typedef struct {
  Nanos until;  /* 0 means do not sleep at all */
  bool untimed; /* only another thread can end the caller's loop */
} Wait;

#define NO_WAIT ((Wait){0, false})

/* A worker's own parker, which interrupts signal too; on any other thread, `spare`. */
Parker *wait_parker(Parker *spare);
void wait_park(Parker *parker, Wait wait);

/* Condition variables: a list of waiters, guarded by the mutex that is held for all three calls. */
void waiters_wait(Link *waiters, Mutex *mutex, Wait wait);
void waiters_wake_one(Link *waiters);
void waiters_wake_all(Link *waiters);

#endif

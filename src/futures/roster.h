/*
 * A set of futures that does not listen to them, so that a future's end costs its thread nothing.
 * It lets go of those that are done from time to time, as others are added. So it suits futures
 * that keep nothing large alive, such as C tasks. Any thread.
 */
#ifndef FUTURES_ROSTER_H
#define FUTURES_ROSTER_H

#include "futures/future.h"
#include "platform/sync.h"

/* Zeroed when empty. */
typedef struct {
  Mutex lock;       /* guards the rest */
  FutureList *list; /* oldest first, with room for `limit`; may be NULL */
  size_t limit;
} Roster;

/* False when out of memory. */
INTERNAL bool roster_add(Roster *roster, Future *future);

/* The member that was added last, with a reference, unless it has been let go; or NULL. */
INTERNAL Future *roster_newest(Roster *roster);

/* The futures of `first`, which it releases, and then the unfinished members. NULL without memory.
 */
INTERNAL FutureList *roster_list_after(Roster *roster, FutureList *first);

INTERNAL void roster_free(Roster *roster);

#endif

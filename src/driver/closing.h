/* Closing a group's pools when its script or its simulation has ended. */
#ifndef DRIVER_CLOSING_H
#define DRIVER_CLOSING_H

#include "driver/group.h"

/* Called once, with no lock held, if group_close is still waiting at that time. */
typedef struct {
  Nanos due;
  void (*call)(PoolGroup *group, const void *argument);
  const void *argument;
} Reminder;

/*
 * Shuts every pool down and waits for them; `abruptly`, and for daemons, as by shutdownNow. Waits
 * that nothing can end any more are interrupted. Daemon workers that are stuck are left behind,
 * and keep the library loaded.
 * `reminder` may be NULL.
 */
INTERNAL void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder);

#endif

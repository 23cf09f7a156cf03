/* Making a group's pools, the threads that run them, and closing them all. */
#ifndef DRIVER_POOLS_H
#define DRIVER_POOLS_H

#include "driver/group.h"

/* ---- Making a pool ---- */

/* While no other thread is in the library: makes every later pool manual, or not. */
INTERNAL void pools_make_all_manual(bool all);
INTERNAL bool pools_are_all_manual(void);

/*
 * As pool_new. An empty name becomes "pool-N-thread". `owner`, which may be NULL, belongs to the
 * state whose `poll` is to run the pool if it is manual.
 */
INTERNAL Pool *pools_new(PoolGroup *group, PoolConfig config, const Settings *settings,
                         TaskSet *owner);

/* ---- Timer ---- */

/*
 * Futures that succeed after a time. Each group has a hidden scheduled pool for them, whose one
 * worker has no Lua state and leaves when nothing is due. Any thread.
 */

/* `owner` is as for pools_new. NULL when out of memory. */
INTERNAL Future *timer_after(PoolGroup *group, TaskSet *owner, Nanos duration);

/* Cancels the timers that nothing refers to. timer_after does that too, from time to time. */
INTERNAL void timers_drop_unreferenced(PoolGroup *group);

/* ---- Closing ---- */

/* Called once, with no lock held, if group_close is still waiting at that time. */
typedef struct {
  Nanos due;
  void (*call)(PoolGroup *group, const void *argument);
  const void *argument;
} Reminder;

/*
 * Shuts every pool down and waits for them; `abruptly`, and for daemons, as by shutdownNow. Waits
 * that nothing can end any more are interrupted. Failures that nobody has read are then reported.
 * Stuck workers of a daemon pool, or of the stock interpreter, are left behind, and keep the
 * library loaded. `reminder` may be NULL.
 */
INTERNAL void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder);

#endif

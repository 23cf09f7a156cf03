/* The pools that descend from one host state, and their closing along with it. */
#ifndef CORE_GROUP_H
#define CORE_GROUP_H

#include "core/pool.h"

struct PoolGroup {
  Object object;
  Mutex lock;
  Link pools;               /* guarded by `lock`: those not terminated, oldest first, retained */
  Link waiters;             /* guarded by `lock`: woken when a pool is removed */
  _Atomic(Worker *) leaver; /* the last thread to have left, not joined yet */
};

PoolGroup *group_new(void);
void group_add(PoolGroup *group, Pool *pool);
void group_remove(PoolGroup *group, Pool *pool);

/* Visits each pool at least once, with no lock held. */
void group_each_pool(PoolGroup *group, void (*visit)(Pool *pool, void *argument), void *argument);

/* Called once, with no lock held, if group_close is still waiting at that time. */
typedef struct {
  Nanos due;
  void (*call)(PoolGroup *group, const void *argument);
  const void *argument;
} Reminder;

/*
 * Shuts every pool down and waits for them; `abruptly`, and for daemons, as by shutdownNow. Waits
 * that nothing can end any more are interrupted. Daemon workers that are stuck are left behind.
 * `reminder` may be NULL.
 */
void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder);

/* For a thread that is leaving. It passes the result to group_reap as its very last act. */
Worker *group_swap_leaver(PoolGroup *group, Worker *leaver);
void group_reap(Worker *leaver);
void group_join_leavers(PoolGroup *group);

#endif

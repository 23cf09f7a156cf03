/* The pools that descend from one host state, and their closing along with it. */
#ifndef CORE_REALM_H
#define CORE_REALM_H

#include "core/pool.h"

struct Realm {
  Object object;
  Mutex lock;
  Link pools;               /* guarded by `lock`: those not terminated, oldest first, retained */
  Link waiters;             /* guarded by `lock`: woken when a pool is removed */
  _Atomic(Worker *) leaver; /* the last thread to have left, not joined yet */
};

Realm *realm_new(void);
void realm_add(Realm *realm, Pool *pool);
void realm_remove(Realm *realm, Pool *pool);

/* Visits each pool at least once, with no lock held. */
void realm_each_pool(Realm *realm, void (*visit)(Pool *pool, void *argument), void *argument);

/* Called once, with no lock held, if realm_close is still waiting at that time. */
typedef struct {
  Nanos due;
  void (*call)(Realm *realm, const void *argument);
  const void *argument;
} Reminder;

/*
 * Shuts every pool down and waits for them; `abruptly`, and for daemons, as by shutdownNow. Waits
 * that nothing can end any more are interrupted. Daemon workers that are stuck are left behind.
 * `reminder` may be NULL.
 */
void realm_close(Realm *realm, bool abruptly, const Reminder *reminder);

/* For a thread that is leaving. It passes the result to realm_reap as its very last act. */
Worker *realm_swap_leaver(Realm *realm, Worker *leaver);
void realm_reap(Worker *leaver);
void realm_join_leavers(Realm *realm);

#endif

/* Making a pool, holding it and changing its settings. Any thread that holds a reference. */
#ifndef SCHEDULER_TUNING_H
#define SCHEDULER_TUNING_H

#include "scheduler/pool.h"

/*
 * The pool has one lease, and retains the link, the blueprint and the handler. NULL when out of
 * memory.
 */
INTERNAL Pool *pool_new(DriverLink *link, const PoolConfig *config, const Settings *settings);

/* A lease is a reference that also keeps the pool from shutting itself down. */
INTERNAL void pool_lease(Pool *pool);
INTERNAL void pool_end_lease(Pool *pool);

/* The handler comes with a reference. */
INTERNAL Settings pool_settings(Pool *pool);

enum {
  SET_CORE = 1,
  SET_MAX = 2,
  SET_CAPACITY = 4,
  SET_KEEP_ALIVE = 8,
  SET_CORE_TIMEOUT = 16,
  SET_HANDLER = 32
};

/* Changes the chosen fields together and returns NULL, or changes none and returns the reason. */
INTERNAL const char *pool_configure(Pool *pool, const Settings *changes, unsigned fields);

/* Starts at most `most` core workers, and returns how many. */
INTERNAL int pool_prestart(Pool *pool, int most);

#endif

/* A pool's options. */
#ifndef LUA_API_PLAN_H
#define LUA_API_PLAN_H

#include "lua_api/arguments.h"
#include "scheduler/control.h"
#include "worker/blueprint.h"

/* ---- Policy ---- */

/*
 * Rejection handlers and priority functions. The state that gave such a function keeps the original
 * in its pool handle. Any other state decodes a copy, and keeps the copy in the same place.
 */

/* In the order of Rejection; ends with NULL. */
INTERNAL_ARRAYS(const char *const REJECTION_NAMES[]);

/*
 * Replaces a handler's name or function with two values, which must stay while `settings` is used.
 */
INTERNAL void policy_read_handler(Options options, Context *context, Settings *settings);

/* Gives those two values, at `index`, to the pool handle at `pool`. */
INTERNAL void policy_keep_handler(lua_State *L, int pool, int index);

/* Raises for a handler that a confined pool cannot have. */
INTERNAL void policy_check_handler(lua_State *L, const Blueprint *blueprint,
                                   const Settings *settings);

/* False, with nothing pushed, if the pool's handler is not a function. */
INTERNAL bool policy_push_handler(lua_State *L, Context *context, Pool *pool);

/* Calls the pool's priority function, which must exist, with `count` values from `first`. */
INTERNAL double policy_priority(lua_State *L, Context *context, Pool *pool, int first, int count);

/* Reads the options that `configure` takes too, and returns the SET_ flags of those present. */
INTERNAL unsigned policy_read_sizing(Options options, const Context *context, Sizing *sizing);

/* ---- Plan ---- */

/* A plan is what the scheduler and the workers need from a table of pool options. */

#define COMMON_OPTIONS                                                                             \
  "keepAliveTime, unit, allowCoreThreadTimeOut, handler, threadFactory, beforeExecute, "           \
  "afterExecute, onError, terminated, metrics, spin, checks, manual"
#define GENERAL_OPTIONS "corePoolSize, maximumPoolSize, growFirst, workQueue, " COMMON_OPTIONS

typedef enum { QUEUE_LINKED, QUEUE_ARRAY, QUEUE_SYNCHRONOUS, QUEUE_PRIORITY } QueueType;

INTERNAL_ARRAYS(const char *const QUEUE_NAMES[]);

typedef struct {
  PoolConfig config;
  Settings settings;
  QueueType queue_type;
  bool takes_sizes; /* from the options, which must then have them */
  /* Where these lie on the stack: */
  int handler; /* two values, from policy_read_handler */
  int priority;
} Plan;

/* The defaults, for a pool of that size with an unbounded queue. */
INTERNAL Plan plan_new(int core, int max, Nanos keep_alive);

/* Reads the options into the plan, and leaves on the stack whatever the plan refers to. */
INTERNAL void plan_read(Plan *plan, Options options, Context *context);

/* For newThreadPoolExecutor, from its argument. */
INTERNAL Plan plan_general(lua_State *L);

/* Pushes the new pool. */
INTERNAL int plan_build(lua_State *L, Context *context, const Plan *plan);

/* The task set of the state whose `poll` is to run a manual pool that L makes. */
INTERNAL TaskSet *plan_owner_of_manual_pools(lua_State *L, Context *context);

#endif

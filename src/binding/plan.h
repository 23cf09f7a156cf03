/* From a table of pool options to what the core and the runtime need. */
#ifndef BINDING_PLAN_H
#define BINDING_PLAN_H

#include "binding/policy.h"
#include "runtime/blueprint.h"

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
  int handler; /* two values, as policy.h says */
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

/* The completion queue of the state whose `poll` is to run a manual pool that L makes. */
INTERNAL CompletionQueue *plan_owner_of_manual_pools(lua_State *L, Context *context);

#endif

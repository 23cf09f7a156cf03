/*
 * What every layer may know of a pool. The rest is private to the scheduler (state.h), and is
 * reached through control.h, submit.h and inspect.h by any thread that holds a reference.
 */
#ifndef SCHEDULER_POOL_H
#define SCHEDULER_POOL_H

#include "base/monitor.h"
#include "platform/memory.h"
#include "scheduler/rules.h"

#define POOL_NAME_LIMIT 100
#define WORKER_NAME_SIZE (POOL_NAME_LIMIT + 16)
#define PARALLELISM_LIMIT 32767

/* state.h lists how it changes. */
typedef enum { POOL_RUNNING, POOL_SHUTDOWN, POOL_STOP, POOL_TIDYING, POOL_TERMINATED } RunState;

/* Chooses the policy of the pool's queue (queue.h). */
typedef enum { ORDER_FIFO, ORDER_PRIORITY, ORDER_DELAY, ORDER_STEALING } Order;

typedef enum {
  REJECT_ABORT,
  REJECT_CALLER_RUNS,
  REJECT_DISCARD,
  REJECT_DISCARD_OLDEST,
  REJECT_BLOCK,
  REJECT_CUSTOM
} Rejection;

typedef struct {
  Order order;
  bool fixed_size, daemon, spin, metrics;
  bool manual;                        /* it has no threads (driver/manual.h) */
  bool keeps_periodic, keeps_delayed; /* after shutdown */
  bool only_times; /* its tasks do nothing but end when they are due (driver/pools.h) */
  bool has_terminated_hook, has_finalize;
  bool has_init; /* a STARTING worker runs the user's code, which may take long */
  size_t stack_size;
  char name[POOL_NAME_LIMIT + 1]; /* of its workers, before their numbers */
  const struct Runner *runner;    /* see driver/execute.h */
  Object *blueprint;              /* the runner's own */
} PoolConfig;

/* What may change while the pool runs. */
typedef struct {
  Sizing sizing;
  Rejection rejection;
  Object *handler;       /* for REJECT_CUSTOM */
  size_t handler_leases; /* the handler's leases on this pool, which must not keep the pool alive */
} Settings;

/* What runs a pool. The driver's record of the pool begins with this. */
typedef struct {
  Relay relay;                 /* its `notify` is NULL unless the pool's workers have no threads */
  const struct Driver *driver; /* see worker.h */
  struct Mailbox *mailbox;     /* which the group keeps alive; see submit.h */
  void *group;                 /* the pools that close together have the same */
  bool leaves_stuck_workers;   /* its host is the stand-alone interpreter; see pool_begin_closing */
  Event *changes; /* the group's: a run or a wait has begun or ended, or a queue has changed */
} DriverLink;

/* Immutable, but for the atomic fields. */
typedef struct Pool {
  Object object;
  char apart_from_references[CACHE_LINE];
  PoolConfig config;
  DriverLink *link; /* retained */
  uint64_t id;
  atomic_int state;       /* a RunState; written under the pool's lock */
  atomic_bool is_drained; /* likewise written: it is shut down, and its workers are leaving */
  /* Of the tasks that only report errors, which take no room in the queue, and are not counted. */
  atomic_size_t waiting_reports, begun_reports;
  atomic_uint reloads; /* a worker's Lua state is stale when this has risen */
} Pool;

static inline RunState pool_state(const Pool *pool) { return (RunState)pool->state; }
static inline bool pool_steals(const Pool *pool) { return pool->config.order == ORDER_STEALING; }
static inline bool pool_schedules(const Pool *pool) { return pool->config.order == ORDER_DELAY; }
static inline void pool_reload(Pool *pool) { pool->reloads++; }

#endif

/*
 * A thread pool of any of the six kinds. Any thread that holds a reference may call these.
 *
 * Locks nest in this order: pool, then a deque or a worker, then a future. Whoever changes the pool
 * leaves through pool_unlock (dispatch.h), which restores its invariants:
 *  - while anything is queued, there is a worker;
 *  - while a task could start and a worker sleeps, some worker is on its way to look for it;
 *  - a pool that is shut down and has nothing left to do is on its way to TERMINATED.
 */
#ifndef CORE_POOL_H
#define CORE_POOL_H

#include "core/queue.h"
#include "core/rules.h"
#include "observe/histogram.h"

#define POOL_NAME_LIMIT 100
#define PARALLELISM_LIMIT 32767
#define PENDING_WAKES 4

typedef struct PoolGroup PoolGroup;
typedef struct Deque Deque;
typedef struct Suspension Suspension;

/* Only ever rises; SHUTDOWN may be skipped. */
typedef enum { POOL_RUNNING, POOL_SHUTDOWN, POOL_STOP, POOL_TIDYING, POOL_TERMINATED } RunState;

typedef enum {
  REJECT_ABORT,
  REJECT_CALLER_RUNS,
  REJECT_DISCARD,
  REJECT_DISCARD_OLDEST,
  REJECT_BLOCK,
  REJECT_CUSTOM
} Rejection;

/* How one run of a task ended. */
typedef struct {
  Status status;
  Message *result;
  bool again;             /* a periodic task wants its next run */
  Suspension *suspension; /* if set, it has not ended but waits (stealing.h) */
} Outcome;

/* What the core knows of the code it runs. All are called with no lock held. */
typedef struct {
  void (*start)(Worker *worker);
  Outcome (*run)(Worker *worker, Future *task);
  Outcome (*resume)(Worker *worker, Suspension *suspension);
  void (*stop)(Worker *worker);
  void (*terminated)(Pool *pool); /* on the thread that ends the pool */
} Runner;

typedef struct {
  Order order;
  bool stealing, fixed_size, daemon, spin, metrics;
  bool keeps_periodic, keeps_delayed; /* after shutdown */
  size_t stack_size;
  char name[POOL_NAME_LIMIT + 1]; /* empty for "pool-N-thread" */
  Nanos (*clock)(void);           /* for due times; NULL for the real one */
  const Runner *runner;
  Object *blueprint; /* the runner's own */
} PoolConfig;

/* What may change while the pool runs. */
typedef struct {
  Sizing sizing;
  Rejection rejection;
  Object *handler;       /* for REJECT_CUSTOM */
  size_t handler_leases; /* those on this very pool, which must not keep it alive */
} Settings;

typedef struct {
  Histogram wait, run;
} Metrics;

/* The groups are a cache line apart, so that submitters and workers do not write to the same. */
struct Pool {
  Object object;
  char apart_from_references[CACHE_LINE];

  /* Immutable. */
  PoolConfig config;
  PoolGroup *group;
  uint64_t id;
  Deque *deques; /* one for each possible worker of a stealing pool */

  /* Written under the lock, seldom; read anywhere. */
  atomic_uint control;      /* the run state above the worker count */
  atomic_uint reloads;      /* a worker's state is stale when this has moved on */
  atomic_int deques_in_use; /* no deque beyond these has ever had an owner */
  atomic_bool wants_forks;  /* a worker would wake or start for a forked task */
  _Atomic Nanos alarm;      /* when the watchdog next looks */
  char apart_from_reads[CACHE_LINE];

  _Atomic(Link *) inbox; /* see dispatch.c */
  char apart_from_inbox[CACHE_LINE];

  Mutex lock; /* guards everything below */
  bool inbox_open;
  bool lingering; /* its host is closing, and tasks of the host's other pools may still submit */
  int idle_count, parked_count, searching_count;
  int thread_count; /* workers, those that are leaving, and the watchdog */
  int largest_size, last_worker_number;
  unsigned idle_epoch; /* rises when idle workers must begin their keep-alive anew */
  size_t leases;       /* handles; with none, a quiet pool shuts itself down */
  size_t holds;        /* promised tasks that are not queued yet; they hold off termination */
  Settings settings;
  Queue queue;
  Link workers, idle_workers; /* the latter, most recently idle first */
  Worker *spinner, *leader, *watchdog;
  Nanos leader_due, next_halt;
  Link room_waiters, termination_waiters;
  Link dropped; /* decided tasks, for pool_unlock to publish and release */
  Parker *wakes[PENDING_WAKES];
  int wake_count;
  uint64_t completed_by_leavers, rejected_count;
  size_t traced_depth;
  Metrics *metrics_of_leavers;

  Link group_link; /* guarded by the group's lock */
};

enum { CONTROL_STATE_SHIFT = 29 };

static inline RunState pool_state(const Pool *pool) {
  return (RunState)(atomic_load(&pool->control) >> CONTROL_STATE_SHIFT);
}

static inline int pool_size(const Pool *pool) {
  return (int)(atomic_load(&pool->control) & WORKERS_UNLIMITED);
}

static inline Nanos pool_now(const Pool *pool) {
  return pool->config.clock ? pool->config.clock() : clock_now();
}

/* The new pool has one lease. It retains the blueprint and the handler. NULL when out of memory. */
Pool *pool_new(PoolGroup *group, const PoolConfig *config, const Settings *settings);

/* A lease is a reference that also keeps the pool from shutting itself down. */
void pool_lease(Pool *pool);
void pool_end_lease(Pool *pool);

/* The handler comes with a reference. */
Settings pool_settings(Pool *pool);

enum {
  SET_CORE = 1,
  SET_MAX = 2,
  SET_CAPACITY = 4,
  SET_KEEP_ALIVE = 8,
  SET_CORE_TIMEOUT = 16,
  SET_HANDLER = 32
};

/* Changes the chosen fields together and returns NULL, or changes none and returns the reason. */
const char *pool_configure(Pool *pool, const Settings *changes, unsigned fields);

/* Starts at most `most` core workers, and returns how many. */
int pool_prestart(Pool *pool, int most);
void pool_reload(Pool *pool);

/* Makes idle workers read the clock again, after a jump of the configured one. */
void pool_clock_moved(Pool *pool);

typedef struct {
  Sizing sizing;
  int size, active, largest, stuck;
  size_t queued;
  uint64_t tasks, completed, rejected;
} PoolStats;

PoolStats pool_stats(Pool *pool);

/* Adds the pool's timings to `into`. */
void pool_metrics(Pool *pool, Metrics *into);

/* Futures, each with a reference. */
typedef struct {
  Object object;
  size_t count;
  Future *tasks[];
} TaskList;

TaskList *task_list_new(size_t capacity);

/* NULL when out of memory. */
TaskList *pool_queued(Pool *pool);

void pool_shutdown(Pool *pool);

/* If the list is asked for and there is no memory for it, returns false and does nothing. */
bool pool_shutdown_now(Pool *pool, TaskList **drained);
bool pool_await_termination(Pool *pool, Wait wait);

#endif

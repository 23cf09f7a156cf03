/* A pool's thread: its start, its loop and its end. */
#ifndef CORE_WORKER_H
#define CORE_WORKER_H

#include "core/pool.h"

#include <pthread.h>

/* The four between BUSY and LEAVING are idle; SPINNING and ROUSED also count as searching. */
typedef enum {
  WORKER_BUSY,
  WORKER_STARTING,
  WORKER_SPINNING,
  WORKER_PARKED,
  WORKER_ROUSED,
  WORKER_LEAVING
} WorkerMode;

struct Worker {
  /* Immutable once the pool's lock has been released after the spawn. */
  Pool *pool;
  pthread_t thread;
  uint64_t id;
  Deque *deque;
  char name[POOL_NAME_LIMIT + 16];

  /* Guarded by the pool's lock. */
  Link link, idle_link;
  WorkerMode mode;
  bool holds_pool;          /* it is idle with suspended tasks */
  Future *handed;           /* a task that was claimed for it */
  Future *waiting_task;     /* these two: see deadlock.h */
  const Future *waiting_on; /* NULL when it waits for room in the queue */
  Metrics *metrics;         /* the worker itself records without the lock */

  /* Written under `lock` in a stealing pool, else under the pool's. Others read under both. */
  Mutex lock;
  Link running; /* tasks that have started and not finished, suspended ones too */
  size_t running_count;
  uint64_t completed;

  Suspension *ready; /* guarded by `lock`: those that can go on, the latest first */

  Parker parker;
  atomic_bool roused;          /* it should stop being idle and look around */
  atomic_bool has_ready;       /* `ready` is not empty */
  atomic_bool poked;           /* one of its tasks may have been interrupted */
  atomic_bool owes_outcome;    /* it is leaving, and its last future is not done yet */
  atomic_bool halted;          /* a hook that it is running should stop */
  atomic_uint untimed_waits;   /* odd during a wait that only another thread can end */
  _Atomic Nanos next_deadline; /* written by the worker: no suspension times out before this */

  /* The worker's own. */
  void *runtime; /* the runner's */
  bool unfit;    /* set by the runner: it cannot run tasks, and leaves when it may */
  bool slept_long;
  bool has_left;  /* its mode is LEAVING */
  Future *active; /* the innermost task that is executing now */
  Nanos idle_deadline, wake_at;
  unsigned idle_epoch, pool_credit, turns;
  uintptr_t stack_start;
  Link suspended;
  size_t timed_suspensions;
};

static inline Worker *worker_of(Link *link) { return CONTAINER_OF(link, Worker, link); }

/* The calling thread's, or NULL. Safe in a signal handler. */
Worker *worker_current(void);

/* With the pool's lock held. The worker starts out idle. NULL if the system refuses. */
Worker *worker_spawn(Pool *pool);

/* With the pool's lock held: a thread of the pool that is no worker. It ends with worker_exit. */
Worker *worker_spawn_thread(Pool *pool, void *(*body)(void *));

/* With the pool's lock held, which this releases. The thread's last call. */
void worker_exit(Worker *worker);

/* With the running list's lock held. False if the task was cancelled. */
bool worker_claim(Worker *worker, Future *task);
void worker_count_finished(Worker *worker, Future *task);

/* Runs a claimed task, or with `suspension` goes on with one, and times it if need be. */
Outcome worker_execute(Worker *worker, Future *task, Suspension *suspension);

/* Ends the run of a task that has left the running list, and drops the pool's reference to it. */
void worker_finish(Future *task, Outcome outcome);

/* References to a pool, which its own workers count in private so as not to contend for them. */
void worker_retain_pool(Pool *pool);
void worker_release_pool(Pool *pool);

void metrics_merge(Metrics *into, const Metrics *from);

#endif

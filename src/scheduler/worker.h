/* What a pool's driver knows of the pool's workers, and what the driver is told to do. */
#ifndef SCHEDULER_WORKER_H
#define SCHEDULER_WORKER_H

#include "base/list.h"
#include "base/monitor.h"
#include "base/object.h"
#include "platform/thread.h"
#include "scheduler/pool.h"
#include "tracing/histogram.h"

/* ---- Workers ---- */

typedef struct {
  Histogram wait, run;
} Metrics;

typedef struct Worker {
  /* Immutable. */
  Pool *pool;
  uint64_t id;
  int number; /* from 1, within its pool */
  char name[WORKER_NAME_SIZE];
  Metrics *metrics; /* NULL unless the pool keeps them; only the worker records */
  bool only_tidies; /* it was started to run the `terminated` hook, and takes no task */
  Link start_link;  /* in Effects.starts */

  /* Atomic. */
  Sleeper sleeper;           /* it sleeps on this, with or without a task; interrupts signal it */
  atomic_bool halted;        /* a hook that it is running should stop */
  atomic_uint untimed_waits; /* odd during a sleep that only another thread can end */
  atomic_uint pokes_heard;   /* see worker_could_answer */
  _Atomic(void *) carrier;   /* the driver's; NULL until the worker has begun */

  atomic_int rest;            /* see inspect.h */
  _Atomic Nanos wanted_until; /* an inspector asks it to rest, until then; or 0 */

  /* The worker's own. */
  void *runtime;          /* the runner's */
  struct Run *active;     /* the innermost of its own runs that is executing now */
  struct Run *innermost;  /* the same, but it may also be a run as a helper or a caller */
  struct Worker *beneath; /* during a turn in a manual pool: the worker that lends its thread */
  bool unfit;             /* set by the runner: it cannot run tasks, and leaves when it may */
  bool slept_long; /* set by the driver: work is too sparse for a spin to catch the next task */
  uintptr_t stack_start; /* set by the driver: where its thread's stack begins; 0 with no thread */
  Credit pool_credit;    /* its references to the pool, which its tasks share */
} Worker;

/* A worker that the system does not run is waited for this long, and then counts as stuck. */
#define STUCK_AFTER (250 * MILLISECOND)

/*
 * Whether the system has run the worker since `pokes_heard` had the given value. Time alone cannot
 * tell a worker in a C call from a worker that waits for a processor, but a worker in a C call
 * hears pokes. Several pokes are needed, since a worker can lose its processor just after a poke.
 */
static inline bool worker_could_answer(const Worker *worker, unsigned pokes_heard_before) {
  return worker->pokes_heard - pokes_heard_before >= 3;
}

/* The worker that the calling thread is acting as, or NULL. */
static inline Worker *worker_current(void) { return thread_pointer(); }

/* ---- Effects ---- */

/*
 * The scheduler only decides, under a pool's lock. Whatever needs a system call, another lock or
 * user code is handed to the pool's driver when the lock is released.
 */

typedef struct {
  Wakeups wakeups;
  Link starts;          /* workers: each must begin its steps (steps.h), or get worker_refused */
  bool starts_watchdog; /* likewise the pool's watchdog (control.h), or watchdog_refused */
  Link decided;         /* futures, each with a reference: to be published and released */
  Object *unused;       /* to be released, or NULL */
  bool has_terminated;  /* true once in a pool's life */
} Effects;

typedef struct Driver {
  /* With no lock held, on whichever thread changed the pool. */
  void (*perform)(Pool *pool, Effects *effects);
  /*
   * With the pool's lock held, which keeps the worker from leaving: makes the worker look up from
   * the code that it is running. The call may be missed, and is then repeated. A poke that the
   * worker hears, or that it has no need of, must be counted in Worker.pokes_heard.
   */
  void (*poke)(Worker *worker);
} Driver;

#endif

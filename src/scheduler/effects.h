/*
 * The scheduler only decides, under a pool's lock. Whatever needs a system call, another lock or
 * user code is handed to the pool's driver when the lock is released.
 */
#ifndef SCHEDULER_EFFECTS_H
#define SCHEDULER_EFFECTS_H

#include "base/monitor.h"
#include "scheduler/worker.h"

typedef struct {
  Wakeups wakeups;
  Link starts;          /* workers: each must begin its steps (steps.h), or get worker_refused */
  bool starts_watchdog; /* likewise the pool's watchdog (watchdog.h), or watchdog_refused */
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

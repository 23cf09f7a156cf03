/* What every driver does: it carries out the decisions of a pool's scheduler. */
#ifndef DRIVER_EXECUTE_H
#define DRIVER_EXECUTE_H

#include "scheduler/steps.h"
#include "scheduler/worker.h"

/* ---- Runner ---- */

/* What a driver knows of the code that it runs. worker/runner.h is the runner for Lua. */

/* How far a run has come. It fits two registers, so an Outcome's fields stand here one by one. */
typedef struct {
  bool is_paused; /* it has yielded in order to wait, as Run.paused says; else it has ended */
  bool again;
  Status status;
  union {
    Message *result;
    size_t capacity; /* see worker_suspend */
  };
} Progress;

static inline Progress progress_ended(Outcome outcome) {
  return (Progress){false, outcome.again, outcome.status, .result = outcome.result};
}

/*
 * In the order of a worker's life. All are called with no lock held, and all but the last as the
 * worker.
 */
typedef struct Runner {
  void (*attach)(Worker *worker);
  void (*open)(Worker *worker); /* unless the worker only tidies */
  Progress (*run)(Run *run);    /* starts it, or goes on with it */
  void (*close)(Worker *worker);
  void (*tidy)(Worker *worker); /* runs the pool's `terminated` hook */
  void (*detach)(Worker *worker);
  void (*discard)(Pool *pool); /* once it has terminated, on any thread */
} Runner;

/* ---- Effects ---- */

/* Each returns false if it cannot. */
typedef struct {
  bool (*start_worker)(Worker *worker);
  bool (*start_watchdog)(Pool *pool);
} Starter;

INTERNAL void perform_effects(Pool *pool, Effects *effects, const Starter *starter);

/* ---- Steps ---- */

/* Whichever driver gives a worker its thread calls these, while it acts as the worker. */

/* Returns the worker's first step. */
INTERNAL Step execute_begin(Worker *worker);

/* Gives the run to the runner, and records metrics and the trace. */
INTERNAL Progress execute_run(Run *run);

/* Tells the scheduler of a run that has ended or is suspended. Returns the next step. */
INTERNAL Step execute_report(Run *run, Progress progress);

/* For STEP_LEAVE: all that comes before worker_exit. */
INTERNAL void execute_leave(Worker *worker);

/* The two ends of a worker's sleep, which a Survey looks at. `worker` may be NULL. */
INTERNAL void execute_note_sleep(Worker *worker, bool untimed);
INTERNAL void execute_note_waking(Worker *worker, bool untimed);

/* Sleeps on the sleeper, which must be the calling thread's, and does nothing else meanwhile. */
INTERNAL void execute_sleep(Sleeper *sleeper, Nanos until, bool untimed);

/* Gives the watchdog's turn, as watchdog_inspect does. */
INTERNAL bool execute_watchdog(Pool *pool, Nanos *next);

/* ---- For a task of a work-stealing pool that is about to wait for `awaited` ---- */

/* If the task cannot be suspended: runs `awaited` here and now, if it has not started. */
INTERNAL void execute_in_place(Worker *worker, Future *awaited, Nanos deadline);

/* The same for `awaited`, or else for a fork that the task owns. False if it found neither. */
INTERNAL bool execute_needed_in_place(Worker *worker, Future *awaited);

/*
 * For a task that could be suspended, and has no timeout. Running an unstarted `awaited` on top of
 * the task has the same effect at less cost. If `awaited` is suspended, the task is then suspended
 * too.
 */
INTERNAL bool execute_may_nest(Worker *worker, const Future *awaited);
INTERNAL void execute_nested(Worker *worker, Future *awaited);

/*
 * A run that went on while its worker was held may then block where it cannot yield, and need the
 * run that holds the worker. So it lends its thread to the suspended runs that become ready. So
 * does a run that waits for stopped tasks to end. `awaited` may be NULL.
 */
INTERNAL bool execute_may_lend_thread(Worker *worker, const Future *awaited);
INTERNAL void execute_ready_run(Worker *worker);

#endif

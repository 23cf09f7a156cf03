/* Making a pool, changing its settings, watching over its runs, and shutting it down. */
#ifndef SCHEDULER_CONTROL_H
#define SCHEDULER_CONTROL_H

#include "base/monitor.h"
#include "futures/future.h"
#include "scheduler/pool.h"
#include "scheduler/run.h"

/* ---- Settings ---- */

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

/* ---- Shutdown ---- */

/* Returns true if the pool has continuations whose inputs need more than this pool. */
INTERNAL bool pool_shutdown(Pool *pool);

/* If the list is asked for and there is no memory for it, returns false and does nothing. */
INTERNAL bool pool_shutdown_now(Pool *pool, FutureList **drained);

/* How long the call that ends a pool with no workers waits for the pool's `terminated` hook. */
#define HOOK_PATIENCE SECOND

/* Whether the pool is tidying, and needed a new worker to run that hook. */
INTERNAL bool pool_only_tidies(Pool *pool);

/* If the pool has not terminated, enlists the waiter, which may be NULL. */
INTERNAL bool pool_has_terminated(Pool *pool, Waiter *waiter);

/*
 * For whoever is about to wait for the pool's end. With DriverLink.leaves_stuck_workers, a worker
 * that stays stuck for two more seconds is left: its other tasks, and those behind them, fail.
 */
INTERNAL void pool_begin_closing(Pool *pool);

/* Whether only such workers keep the pool from terminating. That wakes its waiters too. */
INTERNAL bool pool_is_given_up(Pool *pool);

typedef struct {
  char name[WORKER_NAME_SIZE];
  Blob *task_name; /* retained, or NULL */
} LeftWorker;

/* Gives each worker that has been left to one caller. False if there is none. */
INTERNAL bool pool_take_left_worker(Pool *pool, LeftWorker *left);

/* If a task is running, queued or yet to be queued, enlists the waiter, which may be NULL. */
INTERNAL bool pool_is_quiescent(Pool *pool, Waiter *waiter);

/* ---- For the driver ---- */

/*
 * For a pool of timers: drops the timers that only the pool refers to, and returns how many are
 * left.
 */
INTERNAL size_t pool_drop_unreferenced(Pool *pool);

/* One look at several pools. Two equal surveys in a row show that nothing moved in between. */
typedef struct {
  int pools, daemons;     /* a pool that is given up counts as a daemon */
  int responsive_daemons; /* daemon pools that have a worker which is not stuck */
  int lingering;
  int working;              /* workers that will go on by themselves */
  int blocked;              /* workers in a task or a hook that only another thread can wake */
  int timers, timers_heard; /* pools of timers that have any; and any that has a listener */
  int may_resume;           /* alarms, and idle workers that will time out and run a hook */
  int full; /* workers that have no room for the tasks in their queue (stealing.h) */
  uint64_t progress;
} Survey;

/* Adds the pool to the survey, and changes nothing. */
INTERNAL void pool_observe(Pool *pool, Survey *survey);

/*
 * The same for a closing group. A running pool is first shut down, but lingers: the tasks of its
 * group's other pools may still submit to it. A daemon pool is stopped, and with `stops` so is any
 * other.
 */
INTERNAL void pool_survey(Pool *pool, bool stops, Survey *survey);
INTERNAL void pool_stop_lingering(Pool *pool);

/* For when everything sleeps: each full worker starts one more task, which may wake the others. */
INTERNAL void pool_start_blindly(Pool *pool);

/* Interrupts every task and hook now. */
INTERNAL void pool_break_waits(Pool *pool);

/* ---- Watchdog ---- */

/*
 * Time limits and interrupts, as the driver and the runner see them. A pool that has a timed or an
 * interrupted task has a watchdog: a loop of watchdog_inspect and of sleeping on watchdog_sleeper.
 */

INTERNAL Sleeper *watchdog_sleeper(Pool *pool);

/*
 * Does what is due, and says when to come again. False if the watchdog is to call watchdog_exit. It
 * appends to `superseded` the tasks that need task_start_successor, each with a reference.
 */
INTERNAL bool watchdog_inspect(Pool *pool, Nanos *next, Link *superseded);

/* The watchdog's last call, which gives up its reference to the pool. */
INTERNAL void watchdog_exit(Pool *pool);

/*
 * Replaces those calls if the watchdog cannot be started. Timed tasks stop with STATUS_NO_WATCHDOG.
 */
INTERNAL void watchdog_refused(Pool *pool);

/* For the worker of a timed task, as the task starts. */
INTERNAL void watchdog_start_timing(Run *run);

/* Any thread: stops the task if it is running. */
INTERNAL void watchdog_interrupt(Task *task, Status reason);

/* For the task's worker: it has seen the interrupt, and asks to be left alone until `grace_end`. */
static inline void watchdog_acknowledge(Run *run, Nanos grace_end) { run->answer_due = grace_end; }

#endif

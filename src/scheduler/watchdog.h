/*
 * Time limits and interrupts, as the driver and the runner see them. A pool that has a timed or an
 * interrupted task has a watchdog: a loop of watchdog_inspect and of sleeping on watchdog_sleeper.
 */
#ifndef SCHEDULER_WATCHDOG_H
#define SCHEDULER_WATCHDOG_H

#include "scheduler/run.h"

INTERNAL Sleeper *watchdog_sleeper(Pool *pool);

/* Does what is due, and says when to come again. False if the watchdog is to call watchdog_exit. */
INTERNAL bool watchdog_inspect(Pool *pool, Nanos *next);

/* The watchdog's last call, which gives up its reference to the pool. */
INTERNAL void watchdog_exit(Pool *pool);

/*
 * In place of all that, if the watchdog cannot be started. Timed tasks stop with
 * STATUS_NO_WATCHDOG.
 */
INTERNAL void watchdog_refused(Pool *pool);

/* For the worker of a timed task, as the task starts. */
INTERNAL void watchdog_start_timing(Run *run);

/* Any thread: stops the task if it is running. */
INTERNAL void watchdog_interrupt(Task *task, Status reason);

/* For the task's worker: it has seen the interrupt, and asks to be left alone until `grace_end`. */
static inline void watchdog_acknowledge(Run *run, Nanos grace_end) { run->answer_due = grace_end; }

#endif

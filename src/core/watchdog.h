/*
 * Interrupts and time limits. An interrupt is a flag on the task, and a poke that makes its worker
 * look at the flag. Pokes can be missed, so a pool that has ever needed one has a thread that
 * repeats them, starts the interrupts of time limits, and settles tasks that do not answer.
 */
#ifndef CORE_WATCHDOG_H
#define CORE_WATCHDOG_H

#include "core/worker.h"

/* With the lock of a task that a worker executes: flags and pokes, and returns the new state. */
unsigned watchdog_flag(Future *task, unsigned state, Status reason);

/* After that, with no lock held. */
void watchdog_follow_up(Pool *pool);

/* With the pool's lock held: interrupts every task, and hooks after a second. */
void watchdog_stop_all(Pool *pool);

/* With the pool's lock held: interrupts every task and hook now. */
void watchdog_break_waits(Pool *pool);

/* For a stealing worker, whose claim may have slipped past shutdownNow. */
void watchdog_stop_late_claim(Future *task);

/* For the worker of a timed task. Returns its deadline, or 0 for want of a thread. */
Nanos watchdog_start_timing(Worker *worker, Future *task);

/* For the task's worker: it has seen the interrupt, and asks to be left alone until `grace_end`. */
static inline void watchdog_acknowledge(Future *task, Nanos grace_end) { task->since = grace_end; }

/* With the pool's lock held: whether it has left an interrupt unanswered for too long. */
bool watchdog_finds_stuck(Worker *worker);

#endif

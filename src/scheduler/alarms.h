/*
 * Private to the scheduler.
 * Interrupts and time limits. An interrupt is a flag on the task, and a poke that makes the task's
 * worker look at the flag. A run that is timed or interrupted has an alarm, at which the pool's
 * watchdog starts the interrupt of a time limit, repeats a poke that may have been missed, or
 * settles the future of a task that does not answer. The watchdog also replaces a worker that is
 * stuck in a C call, and has its task tried again. All of it needs the pool's lock.
 */
#ifndef SCHEDULER_ALARMS_H
#define SCHEDULER_ALARMS_H

#include "scheduler/state.h"

INTERNAL void alarms_init(Scheduler *self);

/* Interrupts the task's run, if it has one in this pool. Takes the worker's lock itself. */
INTERNAL void alarms_interrupt_task(Scheduler *self, Task *task, Status reason);

/* Interrupts every task. Hooks are told to stop now, or else each second from now on. */
INTERNAL void alarms_interrupt_all(Scheduler *self, bool halts_hooks_now);

/*
 * If the pool has been stopped: gives a hook that is about to start a full second before it is
 * interrupted.
 */
INTERNAL void alarms_renew_hook_grace(Scheduler *self);

/* Needs the lock of the run's worker too. */
INTERNAL void alarms_set_limit(RunRecord *run, Nanos limit);

/* For a run that has finished. */
INTERNAL void alarms_clear(RunRecord *run);

/* The watchdog's work: attends to the alarms that are due. */
INTERNAL void alarms_ring(Scheduler *self);

/*
 * For a pool that cannot get a watchdog: stops the timed runs, whose limits nothing would enforce.
 */
INTERNAL void alarms_give_up(Scheduler *self);

/* When the watchdog is next needed. */
static inline Nanos alarms_due(const Scheduler *self) {
  Nanos due = nanos_min(timers_due(&self->alarms.timers), self->alarms.next_halt);
  return self->holds.count > 0 ? nanos_min(due, holds_due(&self->holds)) : due;
}

/* Before each unlock: starts or wakes the watchdog if it is needed sooner, or no longer. */
INTERNAL void alarms_call_watchdog(Scheduler *self, Effects *effects);

/* Whether the worker has left an interrupt unanswered for too long. Takes the worker's lock. */
INTERNAL bool alarms_find_stuck(WorkerRecord *record);

/*
 * Before each unlock: fails the waiting tasks if every worker is stuck, and none will be replaced.
 */
INTERNAL void alarms_fail_if_jammed(Scheduler *self);

#endif

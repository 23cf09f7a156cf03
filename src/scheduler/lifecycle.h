/*
 * Private to the scheduler.
 * A pool's way from RUNNING to TERMINATED. All of it needs the pool's lock.
 */
#ifndef SCHEDULER_LIFECYCLE_H
#define SCHEDULER_LIFECYCLE_H

#include "scheduler/state.h"

/* Does nothing if the pool has come that far already. */
INTERNAL void lifecycle_advance(Scheduler *self, RunState state);

/* RUNNING -> SHUTDOWN, which drops the queued tasks that the policy does not let run. */
INTERNAL void lifecycle_shut_down(Scheduler *self);

/* Whether the pool is shut down, and its workers will not be needed again. */
INTERNAL bool lifecycle_is_drained(const Scheduler *self);

/* For a worker that has closed its states. True if it is to run the `terminated` hook. */
INTERNAL bool lifecycle_offer_tidier(WorkerRecord *record);

/* Before each unlock, ahead of dispatching: shuts down a quiet pool that has no handle left. */
INTERNAL void lifecycle_abandon_if_unused(Scheduler *self);

/* Before each unlock: moves a drained pool on, and says in `effects` what that calls for. */
INTERNAL void lifecycle_conclude(Scheduler *self, Effects *effects);

#endif

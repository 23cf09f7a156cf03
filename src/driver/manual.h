/*
 * The driver of manual pools, which have no threads. Their workers take turns on whichever thread
 * asks. A turn runs one task until it ends or waits. A task that can yield gives the thread back
 * when it waits; one that cannot gives turns to the other workers from inside its wait.
 */
#ifndef DRIVER_MANUAL_H
#define DRIVER_MANUAL_H

#include "driver/group.h"
#include "scheduler/worker.h"

INTERNAL const Driver MANUAL_DRIVER;

INTERNAL atomic_bool manual_pools_have_existed;

/* The Relay.notify of a manual pool's Member. */
INTERNAL void manual_notify(Relay *relay);

/* Which manual pools of a group get turns. */
typedef struct {
  PoolGroup *group;
  const Pool *pool;         /* this pool first, and those that its tasks wait for; may be NULL */
  const TaskSet *owners[2]; /* then the pools of either owner; each may be NULL */
  bool all;                 /* or then all pools */
} Turns;

/* The pool, and the others that the same state's `poll` runs. */
INTERNAL Turns manual_turns_with(const Pool *pool);

/*
 * Gives turns until no worker can go on, or past the deadline; and returns how many tasks ended.
 * A timer that falls due meanwhile is left for the next call.
 */
INTERNAL size_t manual_run_pending(const Turns *turns, Nanos deadline);

/* The same for a state's `poll`, which also tells the state's event loop whether work is left. */
INTERNAL void manual_poll(PoolGroup *group, TaskSet *owner, Nanos deadline);

INTERNAL bool manual_has_turn(const Turns *turns);

/* Gives one turn and returns true; or lowers `next` to when a worker will want a turn. */
INTERNAL bool manual_give_turn(const Turns *turns, Nanos *next);

/* For a running task: gives turns to the watchdogs of its pool and of the workers beneath it. */
INTERNAL void manual_tick(const Worker *worker);

/*
 * Since when that worker, which may be NULL, or a worker beneath it has owed an answer to an
 * interrupt; or NEVER. It cannot answer while a manual pool's task is running on top of it.
 */
INTERNAL Nanos manual_stop_owed_since(const Worker *worker);

#endif

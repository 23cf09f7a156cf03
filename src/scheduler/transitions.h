/*
 * Private to the scheduler.
 * Every transition of a pool and of a worker. A future's are at the top of future/status.h.
 */
#ifndef SCHEDULER_TRANSITIONS_H
#define SCHEDULER_TRANSITIONS_H

#include "scheduler/pool.h"

/*
 *   RUNNING  -> SHUTDOWN    shutdown; the end of the script; or it is quiet and has no handle left
 *   RUNNING  -> STOP        shutdownNow
 *   SHUTDOWN -> STOP        likewise
 *   SHUTDOWN -> TIDYING     it is drained (lifecycle.h), and its workers have closed their states
 *   STOP     -> TIDYING     likewise
 *   TIDYING  -> TERMINATED  its `terminated` hook has run, and its last worker and watchdog are
 * gone
 */
static inline bool pool_may_become(RunState from, RunState to) {
  if (to == POOL_STOP) return from < POOL_STOP;
  return to == POOL_TIDYING ? from == POOL_SHUTDOWN || from == POOL_STOP : to == from + 1;
}

typedef enum {
  /* These four are idle: the worker can be given a task. */
  WORKER_STARTING, /* it is opening its state, and has not looked for a task yet */
  WORKER_PARKED,
  WORKER_SPINNING, /* this and the next are searching: the worker will look without being woken */
  WORKER_ROUSED,
  WORKER_BUSY,
  /* These two no longer count in the pool's size. */
  WORKER_LEAVING, /* it is closing its states */
  WORKER_TIDYING  /* it is running the `terminated` hook */
} WorkerMode;

static inline bool mode_is_idle(WorkerMode mode) { return mode < WORKER_BUSY; }
static inline bool mode_is_counted(WorkerMode mode) { return mode <= WORKER_BUSY; }

static inline bool mode_is_searching(WorkerMode mode) {
  return mode == WORKER_SPINNING || mode == WORKER_ROUSED;
}

/*
 *   idle               -> BUSY      a task is claimed for it; or a suspended run of its own needs
 *                                   it; or it is about to call the host
 *   idle, BUSY         -> PARKED    it has looked, and found nothing to do
 *   PARKED             -> SPINNING  in the same step, if it has just worked and no other spins
 *   PARKED, SPINNING   -> ROUSED    there may be work, or a setting has changed
 *   PARKED             -> LEAVING   it has timed out, the pool has shrunk, or the pool is drained
 *   STARTING, BUSY     -> LEAVING   it got no thread
 *   LEAVING            -> TIDYING   it is the last of a drained pool that has a `terminated` hook
 * A worker begins as STARTING, or as LEAVING if it is started only to run that hook.
 */
static inline bool worker_may_become(WorkerMode from, WorkerMode to) {
  switch (to) {
  case WORKER_BUSY: return mode_is_idle(from);
  case WORKER_PARKED: return mode_is_counted(from);
  case WORKER_SPINNING: return from == WORKER_PARKED;
  case WORKER_ROUSED: return from == WORKER_PARKED || from == WORKER_SPINNING;
  case WORKER_LEAVING: return mode_is_counted(from) && !mode_is_searching(from);
  case WORKER_TIDYING: return from == WORKER_LEAVING;
  default: return false;
  }
}

#endif

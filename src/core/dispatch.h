/* What a pool's parts share: its lock, and the matching of tasks with workers. For the core only.
 */
#ifndef CORE_DISPATCH_H
#define CORE_DISPATCH_H

#include "core/worker.h"

extern Link dispatch_closed_marker;
#define INBOX_CLOSED (&dispatch_closed_marker)

/* Queues the task without the lock if nothing else needs doing for it. Takes a reference. */
bool dispatch_post(Pool *pool, Future *task);

/* Locks, and moves the inbox to the queue so that the queue is complete. */
void pool_lock(Pool *pool);

/* Restores the pool's invariants, unlocks, and does what had to wait for that. */
void pool_unlock(Pool *pool);

/* Everything below needs the pool's lock. */

static inline Load pool_load(const Pool *pool) {
  return (Load){pool_size(pool), pool->idle_count, pool->queue.size};
}

static inline bool pool_has_handles(const Pool *pool) {
  return pool->leases > pool->settings.handler_leases;
}

/* Nothing is running, queued or promised. */
bool pool_is_quiet(const Pool *pool);

/* It is shut down, and its workers will not be needed again. */
bool pool_is_spent(const Pool *pool);

/* The deques must be locked too. NULL when out of memory. */
TaskList *pool_list_waiting(Pool *pool);

/* Completes the queue and keeps it so, for a decision that depends on its being empty. */
void dispatch_close_inbox(Pool *pool);

/* Claims the next task that may start, if there is one, and makes the worker busy. */
Future *dispatch_take(Worker *worker);

/* Takes a task out of the queue and decides it; pool_unlock publishes it. */
void dispatch_drop(Pool *pool, Future *task, Status status);

void dispatch_set_mode(Worker *worker, WorkerMode mode);
void dispatch_rouse_all(Pool *pool);

/* Signals now, and leaves the system call to pool_unlock. */
void dispatch_signal(Pool *pool, Parker *parker);

void shutdown_begin(Pool *pool);

/* Whether a task of a delay queue is still to run after a shutdown. */
bool shutdown_spares(const Pool *pool, const Future *task, Nanos now);

/* A handler may hold its own pool, so it is let go as soon as nobody can be rejected any more. */
Object *shutdown_take_unused_handler(Pool *pool);

/* True for the one caller that must go on to call the hook and shutdown_terminate, unlocked. */
bool shutdown_begin_tidying(Pool *pool);
void shutdown_terminate(Pool *pool);

#endif

/* A task's way into a pool, and out of it again before it has run. Any thread. */
#ifndef CORE_SUBMIT_H
#define CORE_SUBMIT_H

#include "core/pool.h"

/* After any verdict but the first, the task is still pending and the caller must settle it. */
typedef enum {
  VERDICT_ACCEPTED, /* or dropped, by a handler that discards */
  VERDICT_FULL,
  VERDICT_SHUT_DOWN,
  VERDICT_NO_THREAD,
  VERDICT_NO_MEMORY,
  VERDICT_DEADLOCK,
  VERDICT_CALLER_RUNS,
  VERDICT_MUST_WAIT, /* go on with pool_submit_waiting */
  VERDICT_CUSTOM
} Verdict;

/* A scheduled task's `due` must be set. The pool takes a reference of its own. */
Verdict pool_submit(Pool *pool, Future *task);

/* Passes by the handler, and waits for room. */
Verdict pool_submit_waiting(Pool *pool, Future *task, Wait wait);

/* Passes by capacity and handler, until shutdownNow. */
Verdict pool_submit_exempt(Pool *pool, Future *task);

/* Promises a task that is not ready yet. False if the pool is shut down. */
bool pool_hold(Pool *pool);
void pool_end_hold(Pool *pool);

/* What a future that met this verdict is settled with. */
Status verdict_status(Verdict verdict);

/* Makes a rejected task belong to another pool, before it is submitted there. False if it is done.
 */
bool future_move(Future *task, Pool *pool);

/* True if this call cancelled it. */
bool future_cancel(Future *task, bool interrupt);

/* Cancels the task if it is in this pool's queue. */
bool pool_remove(Pool *pool, Future *task);

/*
 * For a worker that holds the pool's lock: queues the next run of a periodic task. If it cannot,
 * `status` becomes the task's end. The caller releases `stale_result` after unlocking.
 */
bool submit_again(Pool *pool, Future *task, Status *status, Message **stale_result);

#endif

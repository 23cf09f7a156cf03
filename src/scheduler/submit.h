/* A task's way into a pool, and out of it again before it has run. Any thread. */
#ifndef SCHEDULER_SUBMIT_H
#define SCHEDULER_SUBMIT_H

#include "base/monitor.h"
#include "scheduler/task.h"

/* After any verdict but the first two, the task is still pending and the caller must settle it. */
typedef enum {
  VERDICT_ACCEPTED,  /* or dropped, by a handler that discards */
  VERDICT_NO_THREAD, /* its future has failed */
  VERDICT_FULL,
  VERDICT_SHUT_DOWN,
  VERDICT_NO_MEMORY,
  VERDICT_DEADLOCK,
  VERDICT_CALLER_RUNS,
  VERDICT_MUST_WAIT, /* go on with pool_submit_waiting */
  VERDICT_CUSTOM
} Verdict;

/* A scheduled task's `due` must be set. The pool takes a reference of its own. */
INTERNAL Verdict pool_submit(Pool *pool, Task *task);

/*
 * Passes by the handler. With VERDICT_MUST_WAIT it has enlisted the waiter, which may be NULL. If
 * the caller is a worker of this pool and will wait with no timeout, it gives `stall`, and then
 * needs deadlock_end_wait (deadlock.h).
 */
INTERNAL Verdict pool_submit_waiting(Pool *pool, Task *task, Waiter *waiter, StallVerdict *stall);

/* Passes by capacity and handler, until shutdownNow. */
INTERNAL Verdict pool_submit_exempt(Pool *pool, Task *task);

/*
 * For a running task of any pool: to its worker's deque if it has one, else to the queue. The first
 * step must come before another thread can see the task, since a canceller has to know where it is.
 */
INTERNAL void pool_prepare_fork(Worker *worker, Task *task);
INTERNAL Verdict pool_fork(Worker *worker, Task *task);

/*
 * Hints, which take no lock. The count of a work-stealing pool's workers that are idle or yet to
 * start, to be read as long as the pool lives; and how many of those no waiting fork will occupy.
 */
INTERNAL const atomic_int *pool_spare_workers(Pool *pool);
INTERNAL int pool_wanted_forks(Pool *pool);

/* Announces a task that is not ready yet, which holds off termination. False after a shutdown. */
INTERNAL bool pool_reserve(Task *task);

/* With `submits`, it also does as pool_submit_exempt; else it returns VERDICT_ACCEPTED. */
INTERNAL Verdict pool_end_reservation(Task *task, bool submits);

/* future_cancel, for a task. */
INTERNAL bool task_cancel(Task *task, bool interrupt);

/* With a reference: the one task that must end before this task with limits can start; or NULL. */
INTERNAL Future *task_blocker(Task *task);

/* Moves the task in a priority queue, where every task has Extras. False unless it is pending. */
INTERNAL bool task_set_priority(Task *task, double priority);

/* Cancels the future if it is a task in this pool's queue. */
INTERNAL bool pool_remove(Pool *pool, Future *future);

#endif

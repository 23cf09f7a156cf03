/* Making a task and giving it to a pool or to the host, now or when its inputs are done. */
#ifndef SCHEDULER_SUBMIT_H
#define SCHEDULER_SUBMIT_H

#include "base/monitor.h"
#include "futures/task_set.h"
#include "scheduler/run.h"

/* ---- Submitting and cancelling ---- */

/* After any verdict but the first two, the task is still pending and the caller must settle it. */
typedef enum {
  VERDICT_ACCEPTED,  /* or dropped, by a handler that discards */
  VERDICT_NO_THREAD, /* its future has failed */
  VERDICT_FULL,
  VERDICT_SHUT_DOWN,
  VERDICT_NO_MEMORY,
  VERDICT_CALLER_RUNS,
  VERDICT_MUST_WAIT, /* go on with pool_submit_waiting */
  VERDICT_CUSTOM
} Verdict;

/* A scheduled task's `due` must be set. The pool takes a reference of its own. */
INTERNAL Verdict pool_submit(Pool *pool, Task *task);

/* Bypasses the handler. With VERDICT_MUST_WAIT it has enlisted the waiter, which may be NULL. */
INTERNAL Verdict pool_submit_waiting(Pool *pool, Task *task, Waiter *waiter);

/* Bypasses the capacity and the handler, and works until shutdownNow. */
INTERNAL Verdict pool_submit_exempt(Pool *pool, Task *task);

/*
 * For a running task of any pool: to its worker's deque if it has one, else to the queue. The first
 * step must come before another thread can see the task, since a canceller has to know where it is.
 */
INTERNAL void pool_prepare_fork(Worker *worker, Task *task);
INTERNAL Verdict pool_fork(Worker *worker, Task *task);

/*
 * Two hints, which take no lock. The first points to the count of a work-stealing pool's workers
 * that are idle or yet to start, and is valid as long as the pool lives. The second is how many of
 * those workers no waiting fork will occupy.
 */
INTERNAL const atomic_int *pool_spare_workers(Pool *pool);
INTERNAL int pool_wanted_forks(Pool *pool);

/*
 * Whether the task is in a queue or a deque, and so needs nothing but a thread in order to start.
 */
INTERNAL bool task_is_queued(Task *task);

/* Moves the task in a priority queue, where every task has Extras. False unless it is pending. */
INTERNAL bool task_set_priority(Task *task, double priority);

/* Cancels the future if it is a task in this pool's queue. */
INTERNAL bool pool_remove(Pool *pool, Future *future);

/* ---- Mailbox ---- */

/*
 * The tasks that a host's state is to run in its `poll`. For each task, a tag goes to the task set
 * that `poll` takes from, which wakes the host's loop. Any thread; only the host takes tasks.
 */

/* builtin/poll.lua knows it too. */
#define TAG_MAILBOX (-1)

typedef struct Mailbox Mailbox;

/* NULL when out of memory. */
INTERNAL Mailbox *mailbox_new(TaskSet *completions);

/*
 * To the mailbox of the task's pool, which takes a reference. If the host has closed, the task is
 * cancelled.
 */
INTERNAL Verdict mailbox_post(Task *task);

/* The oldest task, with a reference; or NULL. */
INTERNAL Task *mailbox_take(Mailbox *mailbox);
INTERNAL size_t mailbox_size(const Mailbox *mailbox);

/* For the host. Cancels the waiting tasks, and every later one. */
INTERNAL void mailbox_close(Mailbox *mailbox);

/* ---- Continuation ---- */

/* Tasks that wait for other futures before they are queued, and hold no thread meanwhile. */

/*
 * For a new task whose options have an `input_count`, before any other thread can see it. The
 * caller keeps the inputs alive until continuation_start has returned.
 */
INTERNAL void continuation_prepare(Task *task, Future *const *inputs, ContinuationRole role);

/*
 * Makes the prepared task wait for its inputs. The task is then queued on its pool, or takes over
 * an input's outcome, as its role says. False if its pool is shut down.
 */
INTERNAL bool continuation_start(Task *task);

/* ---- Making a task ---- */

/* Without `options` the task has no extras. NULL when out of memory. */
INTERNAL Task *task_new(Pool *pool, const Draft *values, const TaskOptions *options,
                        unsigned flags);

/* ---- Successors ---- */

/*
 * A task has one execution at a time. So if a run has passed its time limit and does not end, a
 * copy of the task makes the remaining attempts, and the task repeats that successor's outcome. The
 * successor `has_overrun`: its first run calls nothing, but is treated as the failed attempt.
 *
 * For the driver, with each task that watchdog_inspect has superseded.
 */
INTERNAL void task_start_successor(Task *original);

#endif

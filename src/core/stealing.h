/*
 * The loop of a work-stealing worker. A task that waits for a future is suspended, and goes on
 * later on the same worker. In order, a worker prefers: the unstarted task that was just awaited,
 * which makes recursion depth first; a task that can go on; its own oldest fork; the pool's queue;
 * another worker's oldest fork. dispatch.c says why no wake-up is lost.
 */
#ifndef CORE_STEALING_H
#define CORE_STEALING_H

#include "core/deque.h"
#include "core/submit.h"

struct Suspension {
  Listener listener;
  /* Set by the runner, which keeps `awaited` alive. The task may be resumed early. */
  Future *awaited;
  Nanos deadline;
  /* The worker's own, except that `next_ready` is guarded by its lock. */
  Future *task;
  Worker *worker;
  Link link;
  Suspension *next_ready;
  Nanos ran;
};

/* Returns when the worker leaves. */
void stealing_work(Worker *worker);

/*
 * For a running task of any pool: to its worker's deque if it has one, else to the queue. The first
 * step must come before another thread can see the task, since a canceller has to know where it is.
 */
void pool_prepare_fork(const Worker *worker, Future *task);
Verdict pool_fork(Worker *worker, Future *task);

/* For a task that cannot be suspended: runs `awaited` here and now, if it has not started. */
void stealing_run_in_place(Worker *worker, Future *awaited, Nanos deadline);

/* The same for any one part of that task. False if the worker has none. */
bool stealing_run_part(Worker *worker, const Future *whole);

/*
 * For a task that could be suspended for an untimed wait. Running an unstarted `awaited` on top of
 * it does the same at less cost; should that one be suspended, the caller can still follow suit.
 */
bool stealing_may_nest(const Worker *worker, const Future *awaited);
void stealing_nest(Worker *worker, Future *awaited);

/* worker_claim, with the locking that a stealing worker needs. */
bool stealing_claim(Worker *worker, Future *task);

/* Whether one of the worker's suspended tasks may be able to go on. */
bool stealing_needs_worker(const Worker *worker);

#endif

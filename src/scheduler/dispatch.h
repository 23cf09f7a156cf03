/*
 * Private to the scheduler.
 * A task's way through a pool: admission, the queue, and the worker that takes the task.
 */
#ifndef SCHEDULER_DISPATCH_H
#define SCHEDULER_DISPATCH_H

#include "scheduler/state.h"
#include "tracing/trace.h"

/* ---- Traces ---- */

/*
 * What a trace (tracing/trace.h) is told of a pool: each task that it is offered, the depth of its
 * queue, its workers and its settings.
 */

/*
 * With a trace on, before any worker can have the task: under the pool's lock, or by the submitter
 * of a fork. `due` is 0 for at once. The trace gets a task's first offer, and each offer that is
 * rejected.
 */
INTERNAL void traces_note_offer(const Scheduler *self, Task *task, Nanos due, bool is_rejected);

/* Before each unlock that may have changed something. */
INTERNAL void traces_note_state(Scheduler *self);

/* ---- Inbox ---- */

/*
 * The inbox is a stack that submitters push to with one compare-and-swap, without the pool's lock.
 * It is open only while admission would do nothing but queue, and no sleeping worker would need
 * waking. To end either condition the lock's holder swaps the closed marker in and gets the
 * contents, so a push either lands before that and is seen, or fails and takes the lock.
 */

INTERNAL Link inbox_closed_marker;
#define INBOX_CLOSED (&inbox_closed_marker)

/* Any thread. Takes over the caller's reference, unless the inbox is closed. */
static inline bool inbox_post(Scheduler *self, Task *task) {
  Link *newest = atomic_load_explicit(&self->inbox, memory_order_relaxed);
  do {
    if (newest == INBOX_CLOSED) return false;
    task->future.link.next = newest;
    stress_point();
  } while (!atomic_compare_exchange_weak(&self->inbox, &newest, &task->future.link));
  return true;
}

/* Everything below needs the pool's lock. */

/* Moves the posted tasks to the queue. */
INTERNAL void inbox_collect(Scheduler *self);

/* The same, and also closes the inbox, for a decision that depends on the queue's being empty. */
INTERNAL void inbox_close(Scheduler *self);

/* Whether the pool's state allows an open inbox. */
INTERNAL bool inbox_may_open(const Scheduler *self);

/* ---- Admission ---- */

/* Putting a task in the queue or on a new worker. All of it needs the pool's lock. */

/* Without the lock, before a task is submitted: notes from when it may start, if that is needed. */
static inline void admission_stamp(const Scheduler *self, Task *task) {
  if (task->flags & TASK_SCHEDULED)
    task->ready_since = task_extras(task)->due;
  else if (self->policy->allowed_from || self->pool.config.metrics)
    task->ready_since = clock_now();
}

typedef enum { ADMITTED, ADMISSION_FULL, ADMISSION_NO_MEMORY } AdmissionResult;

/* The pool takes a reference of its own. An exempt task is queued even past the capacity. */
INTERNAL AdmissionResult admission_admit(Scheduler *self, Task *task, bool is_exempt);

/* Before each unlock: admits the tasks that are no longer held back (holds.h). */
INTERNAL void admission_admit_released(Scheduler *self);

/* Decides a task that has not been admitted. The unlock publishes it. */
INTERNAL void admission_discard(Scheduler *self, Task *task, Status status);

/*
 * These two queue a claimed task again, with its run's reference. If they cannot, they return the
 * status that the task is to end with; else STATUS_PENDING. The caller releases `stale_result`.
 */

/*
 * For the next run of a periodic task; or for the next attempt of any other, after Run.retry_pause.
 */
INTERNAL Status admission_repeat(Scheduler *self, Run *run, Message **stale_result);

/* For a task whose new worker got no thread. */
INTERNAL Status admission_take_back(Scheduler *self, Run *run, Message **stale_result);

/* ---- Dispatch ---- */

/*
 * Matching tasks with workers. All of it needs the pool's lock.
 *
 * Why no wake-up is lost. A worker decides to sleep, and a task enters the queue, only under the
 * pool's lock. Whoever releases the lock rouses a sleeper if a task waits and nobody is searching.
 * A searcher always takes the lock again, and so passes that duty on. Two kinds of task arrive
 * without the lock. For posted tasks, see the inbox above. A fork goes to its worker's deque, and
 * the worker then reads `wants_forks`; the lock's holder sets that flag, and then reads the deques.
 * All four accesses are sequentially consistent, so one of the two threads sees the other's write.
 */

/* Claims the next task that may start, if there is one, and makes the worker busy. */
INTERNAL RunRecord *dispatch_take(WorkerRecord *record);

/* Adds a worker, and hands it the next task if there is one. False when out of memory. */
INTERNAL bool dispatch_to_new_worker(Scheduler *self);

/* True if the task was queued here; the caller then has the pool's reference, and may claim it. */
INTERNAL bool dispatch_take_out(Scheduler *self, Task *task);

/* Takes a queued or held task out, and decides it. The unlock publishes it. */
INTERNAL void dispatch_drop(Scheduler *self, Task *task, Status status);

/* The same for every task of the queue and of the deques, which must be locked too. */
INTERNAL void dispatch_drop_all(Scheduler *self, Status status);

/* Before each unlock: hands out tasks, or wakes or adds workers to look for them. */
INTERNAL void dispatch_find_workers(Scheduler *self);

/* For assertions: whether each task that could start has a worker on its way, or none is free. */
INTERNAL bool dispatch_is_complete(const Scheduler *self);

/* ---- Listing ---- */

/* With the pool and its deques locked. NULL when out of memory. */
INTERNAL FutureList *listing_of_waiting(Scheduler *self);

#endif

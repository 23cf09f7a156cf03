/*
 * Private to the scheduler.
 * Tasks that count as queued but are not yet allowed to run. A task with limits (limits.h) waits in
 * turn for its time, for its key, and for each limiter from the innermost out, and keeps what it
 * has passed. All take these in one order, so none can deadlock. It is then released, and the
 * unlock admits it like any other task. The watchdog rings the timers. All of it needs the pool's
 * lock.
 */
#ifndef SCHEDULER_HOLDS_H
#define SCHEDULER_HOLDS_H

#include "scheduler/state.h"

/* Whether a task with limits, which has yet to be admitted, would have to wait. */
INTERNAL bool holds_would_wait(Scheduler *self, const Task *task);

/* For such a task that would not: takes its key and its places. */
INTERNAL void holds_pass(Scheduler *self, Task *task);

/* For one that would, and for one that is to run again, from `until`. Takes the pool's reference.
 */
INTERNAL void holds_add(Scheduler *self, Task *task, Nanos until);

/* The next released task, with the pool's reference; or NULL. */
INTERNAL Task *holds_take_released(Scheduler *self);

/* As a task starts: its rates count from now. */
INTERNAL void holds_note_start(Scheduler *self, Task *task);

/*
 * The task stops waiting, and gives up its places and, unless it `keeps_key`, its key. True if it
 * was held; the caller then has the pool's reference. Does nothing to a task without limits.
 */
INTERNAL bool holds_leave(Scheduler *self, Task *task, bool keeps_key);

/* The tasks that have a place in the limiter. */
INTERNAL void holds_visit_holders(Scheduler *self, const Limiter *limiter, TaskVisitor visit,
                                  void *argument);

/* The oldest held task without TASK_EXEMPT, or NULL. */
INTERNAL Task *holds_first_discardable(Scheduler *self);

/* The tasks of one key come in their order. */
INTERNAL void holds_visit(Scheduler *self, TaskVisitor visit, void *argument);

INTERNAL void holds_ring(Scheduler *self, Nanos now);

/* A task that is waiting for a timer, its own or a limiter's; or NULL. */
INTERNAL Task *holds_first_timed(Scheduler *self);

static inline Nanos holds_due(const Scheduler *self) {
  return nanos_min(timers_due(&self->holds.task_timers), timers_due(&self->holds.limiter_timers));
}

static inline Task *task_of_hold(Hold *hold) { return (Task *)((Extras *)hold - 1) - 1; }

/* For a link of Holds.all. */
static inline Task *holds_task_at(Link *link) {
  return task_of_hold(CONTAINER_OF(link, Hold, link));
}

static inline bool holds_contain(const Task *task) {
  return task->flags & TASK_LIMITED && task_hold(task)->stage != HOLD_OUTSIDE &&
         task_hold(task)->stage != HOLD_PASSED;
}

#endif

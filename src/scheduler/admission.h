/*
 * Private to the scheduler.
 * Putting a task in the queue or on a new worker. All of it needs the pool's lock.
 */
#ifndef SCHEDULER_ADMISSION_H
#define SCHEDULER_ADMISSION_H

#include "scheduler/state.h"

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

/* For the next run of a periodic task; or for the next attempt of any other, after `pause`. */
INTERNAL Status admission_repeat(Scheduler *self, Task *task, Nanos pause, Message **stale_result);

/* For a task whose new worker got no thread. */
INTERNAL Status admission_take_back(Scheduler *self, Task *task, Message **stale_result);

#endif

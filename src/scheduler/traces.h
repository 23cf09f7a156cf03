/*
 * Private to the scheduler.
 * What a trace (observe/trace.h) is told of a pool: each task that it is offered, the depth of its
 * queue, its workers and its settings.
 */
#ifndef SCHEDULER_TRACES_H
#define SCHEDULER_TRACES_H

#include "observe/trace.h"
#include "scheduler/state.h"

/*
 * With a trace on, before any worker can have the task: under the pool's lock, or by the submitter
 * of a fork. `due` is 0 for at once. Of a task's offers, all but the first and the rejected are
 * left out.
 */
INTERNAL void traces_note_offer(const Scheduler *self, Task *task, Nanos due, bool is_rejected);

/* Before each unlock that may have changed something. */
INTERNAL void traces_note_state(Scheduler *self);

#endif

#include "scheduler/admission.h"

#include "scheduler/runs.h"
#include "scheduler/workers.h"

void admission_discard(Scheduler *self, Task *task, Status status) {
  ASSERT_POOL_LOCKED(self);
  if (future_decide(&task->future, status, true))
    list_append(&self->decided, &((Future *)object_retain(task))->link);
}

static AdmissionResult enqueue(Scheduler *self, Task *task) {
  if (!queue_push(&self->queue, task)) return ADMISSION_NO_MEMORY;
  object_retain(task);
  return ADMITTED;
}

static bool start_worker_with(Scheduler *self, Task *task) {
  WorkerRecord *record = workers_add(self, false);
  if (!record || !(record->handed = runs_claim(record, task))) return record != NULL;
  object_retain(task);
  workers_set_mode(record, WORKER_BUSY);
  return true;
}

/* Without a new worker, a task may wait for one that exists; with none it would hang. */
static bool may_wait_instead(const Scheduler *self, bool is_exempt) {
  Load load = scheduler_load(self);
  return load.workers > 0 && (is_exempt || rules_has_room(&self->settings.sizing, load));
}

/* A timer that reaches a lingering pool fares as if it had come just before the shutdown. */
static bool is_shut_out(const Scheduler *self, const Task *task) {
  return pool_state(&self->pool) != POOL_RUNNING && self->policy->outlives_shutdown &&
         !self->policy->outlives_shutdown(&self->pool.config, task);
}

AdmissionResult admission_admit(Scheduler *self, Task *task, bool is_exempt) {
  if (is_shut_out(self, task)) admission_discard(self, task, STATUS_SHUT_OUT);
  if (task_is_done(task)) return ADMITTED;
  switch (self->policy->place(&self->settings.sizing, scheduler_load(self))) {
  case PLACE_ON_NEW_WORKER:
    if (start_worker_with(self, task)) return ADMITTED;
    return may_wait_instead(self, is_exempt) ? enqueue(self, task) : ADMISSION_NO_MEMORY;
  case PLACE_IN_QUEUE_AND_START:
    return workers_add(self, false) || self->workers.size > 0 ? enqueue(self, task)
                                                              : ADMISSION_NO_MEMORY;
  case PLACE_NOWHERE: return is_exempt ? enqueue(self, task) : ADMISSION_FULL;
  default: return enqueue(self, task);
  }
}

/* Fixed rate keeps to the grid of the first due time, even when it skips. */
static Nanos next_due(const Extras *extras) {
  const TaskOptions *options = &extras->options;
  Nanos due = extras->due;
  if (!options->fixed_rate) return clock_after(options->period);
  if (options->skips_missed_runs)
    due += nanos_max(clock_now() - due, 0) / options->period * options->period;
  return nanos_add(due, options->period);
}

Status admission_repeat(Scheduler *self, Task *task, Message **stale_result) {
  Extras *extras = (Extras *)(task + 1);
  ASSERT(extras == task_extras(task));
  extras->due = next_due(extras);
  admission_stamp(self, task);
  if (pool_state(&self->pool) >= POOL_STOP || is_shut_out(self, task) ||
      !task_rewind(task, stale_result))
    return STATUS_SHUT_OUT;
  return queue_push(&self->queue, task) ? STATUS_PENDING : STATUS_NO_MEMORY;
}

Status admission_take_back(Scheduler *self, Task *task, Message **stale_result) {
  if (pool_state(&self->pool) >= POOL_STOP || task_interruption(task) ||
      !may_wait_instead(self, task->flags & TASK_EXEMPT) || !task_rewind(task, stale_result))
    return STATUS_NO_THREAD;
  bool is_queued = task->deque ? deques_push(&self->deques, task) : queue_push(&self->queue, task);
  return is_queued ? STATUS_PENDING : STATUS_NO_MEMORY;
}

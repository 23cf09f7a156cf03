#include "scheduler/admission.h"

#include "scheduler/holds.h"
#include "scheduler/runs.h"
#include "scheduler/traces.h"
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

static AdmissionResult place_task(Scheduler *self, Task *task, bool is_exempt) {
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

/* As for a queued task there must be a worker, whose presence also keeps the watchdog. */
static AdmissionResult hold_back(Scheduler *self, Task *task, bool is_exempt) {
  if (!is_exempt && !scheduler_has_room_to_hold(self)) return ADMISSION_FULL;
  if (self->workers.size == 0 && !workers_add(self, false)) return ADMISSION_NO_MEMORY;
  holds_add(self, object_retain(task), task->flags & TASK_SCHEDULED ? task->ready_since : 0);
  return ADMITTED;
}

AdmissionResult admission_admit(Scheduler *self, Task *task, bool is_exempt) {
  if (is_shut_out(self, task)) admission_discard(self, task, STATUS_SHUT_OUT);
  if (task_is_done(task)) return ADMITTED;
  if (!(task->flags & TASK_LIMITED)) return place_task(self, task, is_exempt);
  if (holds_would_wait(self, task)) return hold_back(self, task, is_exempt);
  AdmissionResult result = place_task(self, task, is_exempt);
  if (result == ADMITTED) holds_pass(self, task);
  return result;
}

/* An admitted task has a second reference, which keeps it when the first is dropped here. */
void admission_admit_released(Scheduler *self) {
  for (Task *task; (task = holds_take_released(self));) {
    if (!task_is_done(task) && place_task(self, task, true) == ADMITTED &&
        (task->is_queued || task_run(task))) {
      atomic_fetch_sub(&task->future.object.references, 1);
      continue;
    }
    holds_leave(self, task, false);
    future_decide(&task->future, STATUS_NO_MEMORY, true);
    list_append(&self->decided, &task->future.link);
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

/* A task that is tried again keeps its key, and so its place before the key's later tasks. */
Status admission_repeat(Scheduler *self, Task *task, Nanos pause, Message **stale_result) {
  Extras *extras = (Extras *)(task + 1);
  bool is_retry = !extras->options.period;
  ASSERT(extras == task_extras(task));
  if (!is_retry) extras->due = next_due(extras);
  if (pool_state(&self->pool) >= POOL_STOP || is_shut_out(self, task) ||
      !task_rewind(task, stale_result))
    return STATUS_SHUT_OUT;
  admission_stamp(self, task);
  if (trace_is_on()) traces_note_offer(self, task, is_retry ? clock_after(pause) : 0, false);
  if (!(task->flags & TASK_LIMITED))
    return queue_push(&self->queue, task) ? STATUS_PENDING : STATUS_NO_MEMORY;
  holds_leave(self, task, is_retry);
  task_hold(task)->failures += is_retry;
  holds_add(self, task, is_retry ? clock_after(pause) : extras->due);
  return STATUS_PENDING;
}

Status admission_take_back(Scheduler *self, Task *task, Message **stale_result) {
  if (pool_state(&self->pool) >= POOL_STOP || task_interruption(task) ||
      !may_wait_instead(self, task->flags & TASK_EXEMPT) || !task_rewind(task, stale_result))
    return STATUS_NO_THREAD;
  bool is_queued = task->deque ? deques_push(&self->deques, task) : queue_push(&self->queue, task);
  return is_queued ? STATUS_PENDING : STATUS_NO_MEMORY;
}

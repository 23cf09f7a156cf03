#include "scheduler/idle.h"

#include "scheduler/dispatch.h"
#include "scheduler/inbox.h"
#include "scheduler/lifecycle.h"
#include "scheduler/stalls.h"
#include "scheduler/suspension.h"
#include "scheduler/workers.h"

static void begin_keep_alive(WorkerRecord *record) {
  const Scheduler *self = workers_scheduler(record);
  Nanos limit = rules_idle_limit(&self->settings.sizing, self->workers.size);
  record->idle_deadline = record->is_idle_with_runs ? NEVER : clock_after(limit);
  record->idle_epoch = self->workers.idle_epoch;
}

/* A worker that has timed out and must stay is roused when the queue is empty (lock.c). */
static void overstay(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  record->idle_deadline = NEVER;
  self->workers.has_overstayer |=
      rules_idle_limit(&self->settings.sizing, self->workers.size) != NEVER;
}

static bool may_leave(WorkerRecord *record, bool has_timed_out) {
  Scheduler *self = workers_scheduler(record);
  Sizing sizing = self->settings.sizing;
  if (record->is_idle_with_runs) return false;
  if (lifecycle_is_drained(self)) return true;
  sizing.core_times_out |= record->worker.unfit;
  has_timed_out = record->worker.unfit || (has_timed_out && !stalls_need(record));
  if (!rules_retire(&sizing, scheduler_load(self), has_timed_out)) return false;
  inbox_close(self);
  return rules_retire(&sizing, scheduler_load(self), has_timed_out);
}

void idle_leave(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  workers_set_mode(record, WORKER_LEAVING);
  if (self->workers.idle_count == 0) stalls_review(self);
}

/* When the first task may start, if no other worker wakes by then; else NEVER. */
static Nanos lead_if_vacant(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  Workers *workers = &self->workers;
  if (!self->policy->allowed_from || self->queue.size == 0) return NEVER;
  Nanos allowed = queue_allowed_from(&self->queue);
  if (workers->leader && workers->leader_wakes <= allowed) return NEVER;
  workers->leader = record;
  return workers->leader_wakes = allowed;
}

/* One worker spins at a time, and only when it has just had something to do, and not seldom. */
static Step choose_rest(WorkerRecord *record, WorkerMode came_from) {
  Scheduler *self = workers_scheduler(record);
  bool is_fresh = came_from != WORKER_SPINNING && came_from != WORKER_PARKED;
  if (is_fresh && !record->worker.slept_long && self->pool.config.spin && !self->workers.spinner &&
      self->queue.size == 0) {
    workers_set_mode(record, WORKER_SPINNING);
    return (Step){.kind = STEP_SPIN};
  }
  Nanos until = nanos_min(record->idle_deadline, suspension_next_due(record));
  return step_sleep(nanos_min(until, lead_if_vacant(record)), record->suspensions.timed_count == 0);
}

static Step rest_or_leave(WorkerRecord *record) {
  const Scheduler *self = workers_scheduler(record);
  WorkerMode came_from = record->mode;
  workers_set_mode(record, WORKER_PARKED);
  if (came_from == WORKER_BUSY || came_from == WORKER_STARTING ||
      record->idle_epoch != self->workers.idle_epoch)
    begin_keep_alive(record);
  bool has_timed_out = clock_passed(record->idle_deadline);
  if (may_leave(record, has_timed_out)) {
    idle_leave(record);
    return (Step){.kind = STEP_LEAVE};
  }
  if (has_timed_out) overstay(record);
  return choose_rest(record, came_from);
}

static bool is_needed_by_its_runs(const WorkerRecord *record) {
  return record->suspensions.count > 0 &&
         (record->runs.has_ready || clock_passed(suspension_next_due(record)));
}

Step idle_look(WorkerRecord *record) {
  const Scheduler *self = workers_scheduler(record);
  RunRecord *run = record->handed;
  ASSERT_POOL_LOCKED(self);
  record->handed = NULL;
  if (record->is_called) record->is_called = false;
  if (!run && record->mode != WORKER_BUSY && is_needed_by_its_runs(record)) {
    workers_set_mode(record, WORKER_BUSY);
    return step_run(NULL);
  }
  if (!run && self->workers.size <= self->settings.sizing.max) run = dispatch_take(record);
  if (run) return step_run(&run->run);
  if (record->suspensions.count == 0) record->suspensions.examine_at = NEVER;
  return rest_or_leave(record);
}

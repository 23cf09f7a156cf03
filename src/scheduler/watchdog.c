#include "scheduler/watchdog.h"

#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/workers.h"

Sleeper *watchdog_sleeper(Pool *pool) { return &scheduler_of(pool)->alarms.sleeper; }

static void dismiss(Scheduler *self) {
  self->alarms.has_watchdog = false;
  self->alarms.watchdog_wakes = NEVER;
}

bool watchdog_inspect(Pool *pool, Nanos *next) {
  Scheduler *self = pool_lock(pool);
  bool is_needed = !list_is_empty(&self->workers.all);
  if (is_needed) {
    alarms_ring(self);
    *next = self->alarms.watchdog_wakes = alarms_due(self);
  } else {
    dismiss(self);
  }
  TaskSet *orphans = self->alarms.orphans;
  self->alarms.orphans = NULL;
  pool_unlock(self);
  for (TaskSet *set; (set = task_set_pop(&orphans, false)); object_release(set)) task_set_stop(set);
  return is_needed;
}

static void detach(Scheduler *self) {
  self->workers.attached--;
  pool_unlock(self);
  object_release(self);
}

void watchdog_exit(Pool *pool) { detach(pool_lock(pool)); }

void watchdog_refused(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  dismiss(self);
  self->was_refused = true;
  alarms_give_up(self);
  for (Task *task; (task = task_of_hold(holds_first_timed(&self->holds)));)
    dispatch_drop(self, task, STATUS_NO_WATCHDOG);
  detach(self);
}

void watchdog_start_timing(Run *run) {
  const TaskOptions *options = task_options(run->task);
  Nanos limit = options->time_limit ? clock_after(options->time_limit) : NEVER;
  if (options->expires) limit = nanos_min(limit, options->expiry);
  Scheduler *self = pool_lock(run->worker->pool);
  runs_lock(record_of(run->worker));
  alarms_set_limit(run_record(run), limit);
  runs_unlock(record_of(run->worker));
  pool_unlock(self);
}

void watchdog_interrupt(Task *task, Status reason) {
  Scheduler *self = pool_lock(task_pool(task));
  alarms_interrupt_task(self, task, reason);
  pool_unlock(self);
}

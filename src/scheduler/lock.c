#include "scheduler/lock.h"

#include "scheduler/admission.h"
#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/inbox.h"
#include "scheduler/lifecycle.h"
#include "scheduler/traces.h"
#include "scheduler/workers.h"

static void release_overstayers(Scheduler *self) {
  if (!self->workers.has_overstayer || scheduler_waiting(self) > 0) return;
  self->workers.has_overstayer = false;
  self->workers.idle_epoch++;
  workers_rouse_all(self);
}

static void restore_invariants(Scheduler *self, Effects *effects) {
  if (self->holds.count > 0) admission_admit_released(self);
  lifecycle_abandon_if_unused(self);
  release_overstayers(self);
  dispatch_find_workers(self);
  if (!list_is_empty(&self->room_waiters) && scheduler_has_room(self))
    monitor_wake_one(&self->monitor, &self->room_waiters);
  if (!list_is_empty(&self->hold_waiters) &&
      (self->holds.has_loosened || scheduler_has_room_to_hold(self)))
    monitor_wake_all(&self->monitor, &self->hold_waiters);
  self->holds.has_loosened = false;
  traces_note_state(self);
  if (pool_state(&self->pool) != POOL_RUNNING) lifecycle_conclude(self, effects);
  if (self->alarms.has_watchdog || alarms_due(self) != NEVER) alarms_call_watchdog(self, effects);
  self->was_refused = false;
  ASSERT(workers_counts_agree(self));
  ASSERT(dispatch_is_complete(self));
}

static bool is_empty(const Effects *effects) {
  return effects->wakeups.count == 0 && list_is_empty(&effects->starts) &&
         list_is_empty(&effects->decided) && !effects->starts_watchdog && !effects->unused &&
         !effects->has_terminated;
}

/*
 * The common case of a busy pool, in which restore_invariants would do nothing. An inbox that may
 * stay open means a running pool, with no bound on its queue and no sleeper to wake.
 */
static bool is_in_order(const Scheduler *self) {
  const Workers *workers = &self->workers;
  return self->inbox_is_open && workers->idle_count == 0 && !self->wants_forks &&
         self->spare_workers == 0 && inbox_may_open(self) && !workers->has_overstayer &&
         !self->was_refused && self->holds.count == 0 && self->traced.depth == 0 &&
         alarms_due(self) == NEVER && list_is_empty(&self->monitor.woken) &&
         list_is_empty(&self->starts) && list_is_empty(&self->decided) &&
         list_is_empty(&self->room_waiters) && list_is_empty(&self->hold_waiters);
}

static NOINLINE void restore_and_unlock(Scheduler *self) {
  for (Effects effects;; pool_lock(&self->pool)) {
    effects.starts_watchdog = effects.has_terminated = false;
    effects.unused = NULL;
    restore_invariants(self, &effects);
    list_init(&effects.starts);
    list_init(&effects.decided);
    list_splice(&effects.starts, &self->starts);
    list_splice(&effects.decided, &self->decided);
    bool has_more_wakeups = monitor_release(&self->monitor, &effects.wakeups);
    if (!is_empty(&effects)) self->pool.link->driver->perform(&self->pool, &effects);
    if (!has_more_wakeups) return;
  }
}

void pool_unlock(Scheduler *self) {
  if (!is_in_order(self)) {
    restore_and_unlock(self);
    return;
  }
  ASSERT(workers_counts_agree(self) && dispatch_is_complete(self));
  mutex_unlock(&self->monitor.mutex);
}

static void leave_pool(Waiter *waiter) {
  Scheduler *self = pool_lock(waiter->source);
  monitor_delist(&self->monitor, waiter);
  pool_unlock(self);
}

void pool_enlist(Scheduler *self, Link *waiters, Waiter *waiter) {
  if (!waiter) return;
  monitor_enlist(&self->monitor, waiters, waiter);
  waiter->leave = leave_pool;
  waiter->source = &self->pool;
}

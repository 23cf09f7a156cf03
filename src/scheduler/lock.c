#include "scheduler/lock.h"

#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/workers.h"

/* ---- Lifecycle ---- */

void lifecycle_advance(Scheduler *self, RunState state) {
  if (pool_state(&self->pool) >= state) return;
  ASSERT(pool_may_become(pool_state(&self->pool), state));
  inbox_close(self);
  self->pool.state = (int)state;
  monitor_wake_all(&self->monitor, &self->room_waiters);
  monitor_wake_all(&self->monitor, &self->hold_waiters);
}

typedef struct {
  const Scheduler *scheduler;
  Link losers;
} Sweep;

/* A policy that drops tasks at a shutdown keeps them in a heap, so their links are free. */
static bool note_loser(Task *task, void *argument) {
  Sweep *sweep = argument;
  if (!sweep->scheduler->policy->outlives_shutdown(&sweep->scheduler->pool.config, task))
    list_append(&sweep->losers, &task->future.link);
  return true;
}

void lifecycle_shut_down(Scheduler *self) {
  if (pool_state(&self->pool) != POOL_RUNNING) return;
  lifecycle_advance(self, POOL_SHUTDOWN);
  if (!self->policy->outlives_shutdown) return;
  Sweep sweep = {.scheduler = self};
  list_init(&sweep.losers);
  self->policy->visit(&self->queue, note_loser, &sweep);
  for (Future *loser; (loser = future_of(list_pop(&sweep.losers)));)
    dispatch_drop(self, (Task *)loser, STATUS_SHUT_OUT);
  for (Link *link = self->holds.all.next, *next; link != &self->holds.all; link = next) {
    Task *task = task_of_hold(hold_at(link));
    next = link->next;
    if (!self->policy->outlives_shutdown(&self->pool.config, task))
      dispatch_drop(self, task, STATUS_SHUT_OUT);
  }
}

static bool has_work_to_come(const Scheduler *self) {
  return scheduler_waiting(self) > 0 || self->reservation_count > 0;
}

/* A worker that has just finished its last run may not have become idle yet. */
bool lifecycle_is_quiescent(Scheduler *self) {
  inbox_collect(self);
  if (has_work_to_come(self) || scheduler_has_helper(self)) return false;
  bool has_task = false;
  deques_lock(&self->deques);
  LIST_EACH(link, &self->workers.all) {
    runs_lock(worker_at(link));
    has_task |= worker_at(link)->runs.count > 0;
    runs_unlock(worker_at(link));
  }
  has_task |= deques_size(&self->deques) > 0;
  deques_unlock(&self->deques);
  return !has_task;
}

/* But for the runs of stuck workers, nothing is running, suspended, queued or reserved. */
static bool is_at_rest(const Scheduler *self) {
  const Workers *workers = &self->workers;
  int unreplaced = workers->stuck_count - workers->replaced_count;
  return workers->idle_count + unreplaced == workers->size && workers->idle_with_runs == 0 &&
         !scheduler_has_helper(self) && !has_work_to_come(self);
}

static bool is_quiet(const Scheduler *self) {
  return self->workers.stuck_count == 0 && is_at_rest(self);
}

/*
 * A pool that takes forks keeps all its workers while any is busy, since that worker may yet fork.
 */
bool lifecycle_is_drained(const Scheduler *self) {
  RunState state = pool_state(&self->pool);
  if (state == POOL_RUNNING || scheduler_has_helper(self)) return false;
  if (state != POOL_SHUTDOWN) return true;
  if (self->is_lingering) return false;
  if (!self->policy->takes_forks) return !has_work_to_come(self);
  return self->workers.stuck_count == self->workers.left_count && is_at_rest(self);
}

static bool has_handles(const Scheduler *self) {
  return self->leases > self->settings.handler_leases;
}

/* Before each unlock, ahead of dispatching: shuts down a quiet pool that has no handle left. */
static void lifecycle_abandon_if_unused(Scheduler *self) {
  if (has_handles(self) || pool_state(&self->pool) != POOL_RUNNING || !is_quiet(self)) return;
  inbox_close(self);
  if (is_quiet(self)) lifecycle_shut_down(self);
}

/* `tidier` may be NULL. */
static void begin_tidying(Scheduler *self, WorkerRecord *tidier) {
  lifecycle_advance(self, POOL_TIDYING);
  if (!tidier) return;
  self->has_added_tidier = tidier->worker.only_tidies;
  workers_set_mode(tidier, WORKER_TIDYING);
  alarms_renew_hook_grace(self);
}

bool lifecycle_offer_tidier(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  bool is_alone = record->link.next == record->link.prev;
  bool tidies = is_alone && self->pool.config.has_terminated_hook &&
                pool_state(&self->pool) < POOL_TIDYING && lifecycle_is_drained(self);
  if (tidies) begin_tidying(self, record);
  return tidies;
}

/* A handler may hold its own pool, so it is let go as soon as no task can be rejected any more. */
static Object *take_unused_handler(Scheduler *self) {
  Object *handler = self->settings.handler;
  if (pool_state(&self->pool) != POOL_TERMINATED || has_handles(self)) return NULL;
  self->settings = (Settings){.sizing = self->settings.sizing, .rejection = REJECT_ABORT};
  return handler;
}

static bool has_only_left_workers(const Scheduler *self) {
  if (self->workers.left_count == 0) return false;
  LIST_EACH(link, &self->workers.all) {
    if (!worker_at(link)->is_left) return false;
  }
  return true;
}

/* Before each unlock: moves a drained pool on, and says in `effects` what that calls for. */
static void lifecycle_conclude(Scheduler *self, Effects *effects) {
  bool is_drained = lifecycle_is_drained(self);
  if (self->pool.is_drained != is_drained) self->pool.is_drained = is_drained;
  bool is_given_up = is_drained && has_only_left_workers(self);
  if (is_given_up && !self->is_given_up)
    monitor_wake_all(&self->monitor, &self->termination_waiters);
  self->is_given_up = is_given_up;
  if (!is_drained) return;
  workers_rouse_all(self);
  if (pool_state(&self->pool) < POOL_TIDYING && list_is_empty(&self->workers.all))
    begin_tidying(self, self->pool.config.has_terminated_hook ? workers_add(self, true) : NULL);
  if (pool_state(&self->pool) == POOL_TIDYING && self->workers.attached == 0) {
    lifecycle_advance(self, POOL_TERMINATED);
    monitor_wake_all(&self->monitor, &self->termination_waiters);
    effects->has_terminated = true;
  }
  effects->unused = take_unused_handler(self);
}

/* ---- Lock ---- */

static void release_overstayers(Scheduler *self) {
  if (!self->workers.has_overstayer || scheduler_waiting(self) > 0) return;
  self->workers.has_overstayer = false;
  self->workers.idle_epoch++;
  workers_rouse_all(self);
}

static void restore_invariants(Scheduler *self, Effects *effects) {
  if (self->holds.count > 0) admission_admit_released(self);
  if (self->workers.stuck_count > 0) alarms_fail_if_jammed(self);
  lifecycle_abandon_if_unused(self);
  release_overstayers(self);
  dispatch_find_workers(self);
  if (!list_is_empty(&self->room_waiters) && scheduler_has_room(self))
    monitor_wake_one(&self->monitor, &self->room_waiters);
  if (!list_is_empty(&self->hold_waiters) &&
      (self->holds.has_loosened || scheduler_has_room_to_hold(self)))
    monitor_wake_all(&self->monitor, &self->hold_waiters);
  self->holds.has_loosened = false;
  if (!list_is_empty(&self->quiescence_waiters) && is_quiet(self))
    monitor_wake_all(&self->monitor, &self->quiescence_waiters);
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
         !self->was_refused && !self->has_changed && self->holds.count == 0 &&
         self->traced.depth == 0 && alarms_due(self) == NEVER &&
         list_is_empty(&self->monitor.woken) && list_is_empty(&self->starts) &&
         list_is_empty(&self->decided) && list_is_empty(&self->room_waiters) &&
         list_is_empty(&self->hold_waiters);
}

static NOINLINE void restore_and_unlock(Scheduler *self) {
  bool has_terminated = false; /* the driver is told only with the last of the wake-ups */
  for (Effects effects;; pool_lock(&self->pool)) {
    effects.starts_watchdog = effects.has_terminated = false;
    effects.unused = NULL;
    restore_invariants(self, &effects);
    list_init(&effects.starts);
    list_init(&effects.decided);
    list_splice(&effects.starts, &self->starts);
    list_splice(&effects.decided, &self->decided);
    bool has_changed = self->has_changed;
    self->has_changed = false;
    bool has_more_wakeups = monitor_release(&self->monitor, &effects.wakeups);
    has_terminated |= effects.has_terminated;
    effects.has_terminated = has_terminated && !has_more_wakeups;
    if (has_changed) event_signal(self->pool.link->changes);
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

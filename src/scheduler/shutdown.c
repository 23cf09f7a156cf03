#include "scheduler/shutdown.h"

#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/inbox.h"
#include "scheduler/lifecycle.h"
#include "scheduler/listing.h"
#include "scheduler/lock.h"

void pool_shutdown(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  self->is_lingering = false;
  lifecycle_shut_down(self);
  pool_unlock(self);
}

/* A task that a canceller reached first has lost its values, and was not drained. */
static void keep_only_drained(FutureList *list) {
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++) {
    if (future_status(list->items[i]) == STATUS_DRAINED)
      list->items[kept++] = list->items[i];
    else
      object_release(list->items[i]);
  }
  list->count = kept;
}

/*
 * Cancels the continuations whose inputs need more than this pool, and so may never end. One that
 * is on its way to the queue is no longer marked so (continuation.c).
 */
static void give_up_reservations(Scheduler *self) {
  LIST_EACH(link, &self->reservations) {
    Future *future = &CONTAINER_OF(link, Continuation, reservation)->task->future;
    unsigned state = future_lock(future);
    bool gives_up = state & STATE_FOREIGN && status_in(state) == STATUS_PENDING;
    future_unlock(future, gives_up ? with_status(state, STATUS_SHUT_OUT) : state);
    if (gives_up) list_append(&self->decided, &((Future *)object_retain(future))->link);
  }
}

static bool stop(Scheduler *self, FutureList **drained) {
  inbox_close(self);
  deques_lock(&self->deques);
  bool stops = !drained || (*drained = listing_of_waiting(self));
  if (stops) {
    lifecycle_advance(self, POOL_STOP);
    dispatch_drop_all(self, STATUS_DRAINED);
  }
  deques_unlock(&self->deques);
  if (stops) give_up_reservations(self);
  if (stops) alarms_interrupt_all(self, false);
  return stops;
}

bool pool_shutdown_now(Pool *pool, FutureList **drained) {
  Scheduler *self = pool_lock(pool);
  bool has_stopped = stop(self, drained);
  pool_unlock(self);
  if (has_stopped && drained) keep_only_drained(*drained);
  return has_stopped;
}

bool pool_only_tidies(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  bool only_tidies = self->has_added_tidier;
  pool_unlock(self);
  return only_tidies;
}

bool pool_has_terminated(Pool *pool, Waiter *waiter) {
  if (pool_state(pool) == POOL_TERMINATED || !waiter) return pool_state(pool) == POOL_TERMINATED;
  Scheduler *self = pool_lock(pool);
  bool has_terminated = pool_state(pool) == POOL_TERMINATED;
  if (!has_terminated) pool_enlist(self, &self->termination_waiters, waiter);
  pool_unlock(self);
  return has_terminated;
}

static bool pass_if_unheard(Task *task, void *is_heard) {
  return !(*(bool *)is_heard = future_has_listeners(&task->future));
}

/* A timer that nobody listens to is no work. */
static bool has_queued_work(Scheduler *self) {
  bool is_heard = false;
  if (!self->pool.config.only_times) return self->queue.size > 0;
  self->policy->visit(&self->queue, pass_if_unheard, &is_heard);
  return is_heard;
}

/*
 * A worker that wakes counts that before it uses its signal up, so the order of these reads
 * matters.
 */
static void survey_worker(Scheduler *self, const WorkerRecord *record, Survey *survey) {
  bool is_signalled = record->call.link.next || parker_is_signalled(&record->worker.sleeper.parker);
  stress_point();
  unsigned waits = record->worker.untimed_waits;
  survey->progress += waits;
  bool has_unexamined_work =
      record->sleeps_full && self->queue.size > 0 && record->pushes_examined != self->queue.pushes;
  if (waits % 2 == 0 || is_signalled || has_unexamined_work)
    survey->working++;
  else if (record->mode != WORKER_PARKED || record->is_idle_with_runs)
    survey->blocked++;
  else
    survey->working += has_queued_work(self);
}

static void survey_daemon(Scheduler *self, Survey *survey) {
  bool is_responsive = list_is_empty(&self->workers.all);
  LIST_EACH(link, &self->workers.all) is_responsive |= !alarms_find_stuck(worker_at(link));
  survey->daemons++;
  survey->responsive_daemons += is_responsive;
}

static void note_progress(const Scheduler *self, Survey *survey) {
  survey->pools++;
  survey->progress += self->pool.id + (uint64_t)self->workers.last_number +
                      self->completed_by_leavers + self->helped.begun;
}

static void survey_ordinary(Scheduler *self, Survey *survey) {
  survey->working += holds_due(self) != NEVER || scheduler_has_helper(self);
  survey->blocked += self->reservation_count + scheduler_waiting(self) > 0;
  survey->lingering += self->is_lingering;
  survey->working += list_is_empty(&self->workers.all) && lifecycle_is_drained(self);
  LIST_EACH(link, &self->workers.all) survey_worker(self, worker_at(link), survey);
}

void pool_survey(Pool *pool, bool stops, Survey *survey) {
  Scheduler *self = pool_lock(pool);
  if ((stops || pool->config.daemon) && self->alarms.next_halt == NEVER) stop(self, NULL);
  self->is_lingering |= pool_state(pool) == POOL_RUNNING;
  lifecycle_shut_down(self);
  note_progress(self, survey);
  if (pool->config.daemon)
    survey_daemon(self, survey);
  else
    survey_ordinary(self, survey);
  pool_unlock(self);
}

void pool_observe(Pool *pool, Survey *survey) {
  Scheduler *self = pool_lock(pool);
  note_progress(self, survey);
  survey_ordinary(self, survey);
  pool_unlock(self);
}

void pool_stop_lingering(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  self->is_lingering = false;
  pool_unlock(self);
}

void pool_break_waits(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  if (pool->config.only_times) dispatch_drop_all(self, STATUS_SHUT_OUT);
  give_up_reservations(self);
  alarms_interrupt_all(self, true);
  pool_unlock(self);
}

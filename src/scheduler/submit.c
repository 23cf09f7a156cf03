#include "scheduler/submit.h"

#include "scheduler/admission.h"
#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/helpers.h"
#include "scheduler/holds.h"
#include "scheduler/inbox.h"
#include "scheduler/lock.h"
#include "scheduler/stalls.h"
#include "scheduler/traces.h"

static Verdict admit(Scheduler *self, Task *task, bool is_exempt) {
  static const Verdict VERDICTS[] = {[ADMITTED] = VERDICT_ACCEPTED,
                                     [ADMISSION_FULL] = VERDICT_FULL,
                                     [ADMISSION_NO_MEMORY] = VERDICT_NO_MEMORY};
  inbox_collect(self); /* the posted tasks came first */
  AdmissionResult result = admission_admit(self, task, is_exempt);
  if (result == ADMITTED && trace_is_on()) traces_note_offer(self, task, 0, false);
  return VERDICTS[result];
}

static bool accepts_from_caller(const Scheduler *self) {
  const Pool *pool = &self->pool;
  if (pool_state(pool) != POOL_SHUTDOWN) return pool_state(pool) == POOL_RUNNING;
  const Worker *caller = worker_current();
  if (helper_is_helping(pool)) return self->policy->takes_forks;
  if (!caller) return false;
  if (caller->pool == pool) return self->policy->takes_forks && caller->active;
  return self->is_lingering && caller->pool->link->group == pool->link->group;
}

static Verdict admit_if_open(Scheduler *self, Task *task) {
  return accepts_from_caller(self) ? admit(self, task, false) : VERDICT_SHUT_DOWN;
}

static Verdict discard(Scheduler *self, Task *task, Verdict why) {
  admission_discard(self, task, why == VERDICT_FULL ? STATUS_DISCARDED : STATUS_SHUT_OUT);
  return VERDICT_ACCEPTED;
}

static bool pass_if_exempt(Task *task, void *found) {
  if (!(task->flags & TASK_EXEMPT)) *(Task **)found = task;
  return task->flags & TASK_EXEMPT;
}

/*
 * One for one, since forks, continuations or a resize may have filled the queue past its capacity.
 */
static Verdict discard_oldest(Scheduler *self, Task *task, Verdict why) {
  Task *oldest = NULL;
  if (why == VERDICT_FULL) self->policy->visit(&self->queue, pass_if_exempt, &oldest);
  if (why == VERDICT_FULL && !oldest) holds_visit(self, pass_if_exempt, &oldest);
  if (!oldest) return discard(self, task, why);
  dispatch_drop(self, oldest, STATUS_DISCARDED);
  return admit(self, task, true);
}

/* A caller that ran a task with limits would break them, so it waits for room instead. */
static Verdict reject(Scheduler *self, Task *task, Verdict why) {
  bool blocks = self->settings.rejection == REJECT_BLOCK ||
                (self->settings.rejection == REJECT_CALLER_RUNS && task->flags & TASK_LIMITED);
  bool waits = blocks && why == VERDICT_FULL;
  if (trace_is_on()) traces_note_offer(self, task, 0, !waits);
  if (waits) return VERDICT_MUST_WAIT;
  self->rejected_count++;
  switch (self->settings.rejection) {
  case REJECT_CALLER_RUNS:
    return why == VERDICT_FULL ? VERDICT_CALLER_RUNS : discard(self, task, why);
  case REJECT_DISCARD: return discard(self, task, why);
  case REJECT_DISCARD_OLDEST: return discard_oldest(self, task, why);
  case REJECT_CUSTOM: return VERDICT_CUSTOM;
  default: return why;
  }
}

/* Only this thread can have the task's reference count in its cache yet, so retaining is cheap. */
static bool post(Pool *pool, Task *task) {
  admission_stamp(scheduler_of(pool), task);
  if (task->flags & TASK_LIMITED || trace_is_on()) return false;
  object_retain(task);
  if (inbox_post(scheduler_of(pool), task)) return true;
  object_release(task);
  return false;
}

/* The unlock starts a new worker, and fails the task if no worker can be had. */
static Verdict unlock_with(Scheduler *self, const Task *task, Verdict verdict) {
  bool starts = !list_is_empty(&self->starts);
  pool_unlock(self);
  return starts && task_status(task) == STATUS_NO_THREAD ? VERDICT_NO_THREAD : verdict;
}

Verdict pool_submit(Pool *pool, Task *task) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  Scheduler *self = pool_lock(pool);
  Verdict verdict = admit_if_open(self, task);
  if (verdict == VERDICT_FULL || verdict == VERDICT_SHUT_DOWN)
    verdict = reject(self, task, verdict);
  return unlock_with(self, task, verdict);
}

static Verdict enlist_for_room(Scheduler *self, Task *task, Waiter *waiter, StallVerdict *stall) {
  if (stall) *stall = stalls_begin(record_of(worker_current()), NULL);
  if (stall && *stall == STALL_DEADLOCK) return VERDICT_DEADLOCK;
  if (trace_is_on()) traces_note_offer(self, task, 0, false);
  bool would_be_held = task->flags & TASK_LIMITED && holds_would_wait(self, task);
  pool_enlist(self, would_be_held ? &self->hold_waiters : &self->room_waiters, waiter);
  return VERDICT_MUST_WAIT;
}

Verdict pool_submit_waiting(Pool *pool, Task *task, Waiter *waiter, StallVerdict *stall) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  Scheduler *self = pool_lock(pool);
  Verdict verdict = admit_if_open(self, task);
  if (verdict == VERDICT_FULL) verdict = enlist_for_room(self, task, waiter, stall);
  return unlock_with(self, task, verdict);
}

Verdict pool_submit_exempt(Pool *pool, Task *task) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  Scheduler *self = pool_lock(pool);
  Verdict verdict = pool_state(pool) < POOL_STOP ? admit(self, task, true) : VERDICT_SHUT_DOWN;
  return unlock_with(self, task, verdict);
}

void pool_prepare_fork(Worker *worker, Task *task) {
  const Deque *deque = record_of(worker)->deque;
  task->flags |= TASK_EXEMPT;
  if (deque && worker->active && !(task->flags & TASK_LIMITED))
    task->deque = (uint16_t)(deque - scheduler_of(worker->pool)->deques.all + 1);
}

Verdict pool_fork(Worker *worker, Task *task) {
  Scheduler *self = scheduler_of(worker->pool);
  if (!task->deque) return pool_submit_exempt(worker->pool, task);
  admission_stamp(self, task);
  if (trace_is_on()) traces_note_offer(self, task, 0, false);
  if (!deques_push(&self->deques, object_retain(task))) {
    object_release(task);
    return VERDICT_SHUT_DOWN;
  }
  if (self->wants_forks) pool_unlock(pool_lock(worker->pool));
  return VERDICT_ACCEPTED;
}

const atomic_int *pool_spare_workers(Pool *pool) { return &scheduler_of(pool)->spare_workers; }

int pool_wanted_forks(Pool *pool) {
  const Scheduler *self = scheduler_of(pool);
  size_t spare = (size_t)self->spare_workers, waiting = deques_size(&self->deques);
  return spare > waiting ? (int)(spare - waiting) : 0;
}

/* A pool's own running task may reserve even after a shutdown, just as it may fork. */
bool pool_reserve(Task *task) {
  Pool *pool = task_pool(task);
  const Worker *caller = worker_current();
  Scheduler *self = pool_lock(pool);
  bool is_own_task = (caller && caller->pool == pool && caller->active) || helper_is_helping(pool);
  bool is_open = accepts_from_caller(self) || (pool_state(pool) == POOL_SHUTDOWN && is_own_task);
  if (is_open) list_append(&self->reservations, &continuation_in(task)->reservation);
  self->reservation_count += is_open;
  pool_unlock_unchanged(self);
  return is_open;
}

Verdict pool_end_reservation(Task *task, bool submits) {
  Pool *pool = task_pool(task);
  if (submits) admission_stamp(scheduler_of(pool), task);
  Scheduler *self = pool_lock(pool);
  list_remove(&continuation_in(task)->reservation);
  self->reservation_count--;
  Verdict verdict = !submits                       ? VERDICT_ACCEPTED
                    : pool_state(pool) < POOL_STOP ? admit(self, task, true)
                                                   : VERDICT_SHUT_DOWN;
  return unlock_with(self, task, verdict);
}

/* A submitter checks for cancellation under the same lock, so the task cannot be queued later. */
static void withdraw_task(Pool *pool, Task *task) {
  if (task->deque) {
    if (deques_remove(&scheduler_of(pool)->deques, task)) object_release(task);
    return;
  }
  Scheduler *self = pool_lock(pool);
  inbox_collect(self);
  if (task->is_queued || holds_contain(task))
    dispatch_drop(self, task, STATUS_CANCELLED);
  else
    holds_leave(self, task, false); /* a worker has taken it, and failed to claim it */
  pool_unlock(self);
}

bool task_cancel(Task *task, bool interrupt) {
  unsigned state = future_lock(&task->future);
  Status status = status_in(state);
  Pool *pool = task_pool(task);
  interrupt =
      interrupt && (task_run(task) || (state & STATE_EXECUTING && task->flags & TASK_NATIVE));
  if (!status_is_done(status)) {
    state = with_status(state, STATUS_CANCELLED);
    if (interrupt) state = task_flag_interrupt(task, state, STATUS_CANCELLED);
  }
  future_unlock(&task->future, state);
  if (status_is_done(status)) return false;
  if (status == STATUS_PENDING) withdraw_task(pool, task);
  if (interrupt) {
    Scheduler *self = pool_lock(pool);
    alarms_interrupt_task(self, task, STATUS_CANCELLED);
    pool_unlock(self);
  }
  future_publish(&task->future);
  return true;
}

/* A fork counts as queued wherever it is. A handler may be moving any other task. */
static bool remove_if_queued(Scheduler *self, Task *task) {
  inbox_collect(self);
  unsigned state = future_lock(&task->future);
  bool removes = status_in(state) == STATUS_PENDING && task_pool(task) == &self->pool &&
                 (task->deque || task->is_queued || holds_contain(task));
  future_unlock(&task->future, removes ? with_status(state, STATUS_REMOVED) : state);
  return removes;
}

bool pool_remove(Pool *pool, Future *future) {
  Task *task = task_of(future);
  if (!task) return false;
  Scheduler *self = pool_lock(pool);
  bool is_removed = remove_if_queued(self, task);
  pool_unlock(self);
  if (!is_removed) return false;
  withdraw_task(pool, task);
  future_publish(future);
  return true;
}

Future *task_blocker(Task *task) {
  Pool *pool = future_home(&task->future);
  Scheduler *self = pool_lock(pool);
  Task *blocker = future_is_local_to(&task->future, pool) ? holds_blocker(self, task) : NULL;
  object_retain(blocker);
  pool_unlock(self);
  object_release(pool);
  return (Future *)blocker;
}

bool task_set_priority(Task *task, double priority) {
  Pool *pool = future_home(&task->future);
  Scheduler *self = pool_lock(pool);
  unsigned state = future_lock(&task->future);
  bool is_waiting = status_in(state) == STATUS_PENDING && task_pool(task) == pool;
  future_unlock(&task->future, state);
  if (is_waiting && task_extras(task) && pool->config.order == ORDER_PRIORITY) {
    task_extras(task)->options.priority = priority;
    if (task->is_queued) heap_change_key(&self->queue.heap, task->heap_index, heap_key(priority));
  }
  pool_unlock(self);
  object_release(pool);
  return is_waiting;
}

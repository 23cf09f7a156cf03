#include "scheduler/steps.h"

#include "base/object.h"
#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/inspect.h"
#include "scheduler/lock.h"
#include "scheduler/state.h"
#include "scheduler/stealing.h"
#include "scheduler/workers.h"

/* ---- A worker without a task ---- */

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

/* Whether the queue would be left to workers that are all waiting, if this idle worker left. */
static bool is_last_free_worker(const WorkerRecord *idler) {
  const Scheduler *self = workers_scheduler(idler);
  bool is_last = self->queue.size > 0;
  for (Link *link = self->workers.all.next; is_last && link != &self->workers.all;
       link = link->next) {
    WorkerRecord *record = worker_at(link);
    if (record == idler || !mode_is_counted(record->mode)) continue;
    runs_lock(record);
    is_last = runs_top(record) && run_is_blocked(runs_top(record));
    runs_unlock(record);
  }
  return is_last;
}

static bool may_leave(WorkerRecord *record, bool has_timed_out) {
  Scheduler *self = workers_scheduler(record);
  Sizing sizing = self->settings.sizing;
  if (record->is_idle_with_runs) return false;
  if (lifecycle_is_drained(self)) return true;
  sizing.core_times_out |= record->worker.unfit;
  has_timed_out = record->worker.unfit || (has_timed_out && !is_last_free_worker(record));
  if (!rules_retire(&sizing, scheduler_load(self), has_timed_out)) return false;
  inbox_close(self);
  return rules_retire(&sizing, scheduler_load(self), has_timed_out);
}

/* With the pool's lock held: the worker no longer counts in the pool's size. */
static void idle_leave(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  workers_set_mode(record, WORKER_LEAVING);
  scheduler_note_change(self);
}

/*
 * Makes the worker the leader, unless another worker wakes by the time that the first task may
 * start. Returns that time for a leader, and else NEVER.
 */
static Nanos lead_if_vacant(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  Workers *workers = &self->workers;
  if (!self->policy->allowed_from || self->queue.size == 0) return NEVER;
  Nanos allowed = queue_allowed_from(&self->queue);
  if (workers->leader && workers->leader_wakes <= allowed) return NEVER;
  workers->leader = record;
  return workers->leader_wakes = allowed;
}

/* At most one worker spins, and only if it has just had work and its last sleep was short. */
static Step choose_rest(WorkerRecord *record, WorkerMode came_from) {
  Scheduler *self = workers_scheduler(record);
  bool is_fresh = came_from != WORKER_SPINNING && came_from != WORKER_PARKED;
  if (is_fresh && !record->worker.slept_long && self->pool.config.spin && !self->workers.spinner &&
      self->queue.size == 0) {
    workers_set_mode(record, WORKER_SPINNING);
    return (Step){.kind = STEP_SPIN};
  }
  Nanos until = nanos_min(record->idle_deadline, suspension_next_due(record));
  return step_sleep(nanos_min(until, lead_if_vacant(record)), suspensions_are_untimed(record));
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

static bool is_needed_by_its_runs(WorkerRecord *record) {
  return record->suspensions.count > 0 &&
         (record->runs.ready || clock_passed(suspension_next_due(record)));
}

/* For the worker itself, with the pool's lock held. */
static Step idle_look(WorkerRecord *record) {
  const Scheduler *self = workers_scheduler(record);
  RunRecord *run = record->handed;
  ASSERT_POOL_LOCKED(self);
  record->handed = NULL;
  if (record->is_called) record->is_called = false;
  if (record->is_stuck) workers_note_return(record);
  if (!run && record->mode != WORKER_BUSY && is_needed_by_its_runs(record)) {
    workers_set_mode(record, WORKER_BUSY);
    return step_run(NULL);
  }
  bool is_surplus =
      self->workers.size > self->settings.sizing.max && record->suspensions.count == 0;
  if (!run && !is_surplus) run = dispatch_take(record);
  if (run) return step_run(&run->run);
  return rest_or_leave(record);
}

/* ---- Steps ---- */

/*
 * A worker is idle already when it publishes its last future. What the future releases may call the
 * host for long, so the worker becomes busy again first.
 */
static void stop_resting(void) {
  Worker *worker = worker_current();
  WorkerRecord *record = record_of(worker);
  if (!record->is_resting) return;
  record->is_resting = false;
  Scheduler *self = pool_lock(worker->pool);
  if (mode_is_idle(record->mode)) workers_set_mode(record, WORKER_BUSY);
  pool_unlock(self);
}

Worker *worker_act_as(Worker *worker) {
  Worker *before = worker_current();
  thread_set_pointer(worker);
  host_call_watch(worker_current() ? stop_resting : NULL);
  return before;
}

static bool is_rest(Step step) { return step.kind == STEP_SPIN || step.kind == STEP_SLEEP; }

static Step look(WorkerRecord *record) {
  Step step = idle_look(record);
  record->is_resting = record->must_look = is_rest(step);
  return step;
}

/* The step that `look` gave, unless the worker has had to stop resting since. */
static Step still(const WorkerRecord *record, Step step) {
  return is_rest(step) && !record->is_resting ? step_run(NULL) : step;
}

Step worker_next(Worker *worker) {
  WorkerRecord *record = record_of(worker);
  Step step;
  if (record->deque && !record->must_look && stealing_choose(record, &step)) return step;
  Scheduler *self = pool_lock(worker->pool);
  step = look(record);
  pool_unlock(self);
  return still(record, step);
}

bool worker_is_called(Worker *worker) {
  const WorkerRecord *record = record_of(worker);
  return (record->is_resting && record->is_called) || record->runs.ready;
}

bool worker_sees_work(Worker *worker) {
  const Scheduler *self = scheduler_of(worker->pool);
  Link *newest = atomic_load_explicit(&self->inbox, memory_order_relaxed);
  if (newest && newest != INBOX_CLOSED) {
    PREFETCH_FOR_WRITING(newest);
    PREFETCH_FOR_WRITING((char *)newest + CACHE_LINE);
    return true;
  }
  return worker_is_called(worker) || (record_of(worker)->deque && deques_size(&self->deques) > 0);
}

static bool is_stranger(const Run *run) {
  return run->kind == RUN_BY_HELPER && (!run->worker || run->worker->pool != task_pool(run->task));
}

bool helper_begin(Run *run, Task *task, bool (*takes_helpers)(const Pool *pool)) {
  Pool *pool = future_home(&task->future);
  Scheduler *self = pool_lock(pool);
  bool is_taken = takes_helpers(pool) && dispatch_take_out(self, task);
  bool has_begun = is_taken && run_begin(run, task, RUN_BY_HELPER, worker_current());
  if (is_taken && !has_begun) list_append(&self->decided, &task->future.link);
  if (has_begun && task->flags & TASK_LIMITED) holds_note_start(&self->holds, task_hold(task));
  self->helped.begun += has_begun;
  self->helped.strangers += has_begun && is_stranger(run);
  pool_unlock(self);
  object_release(pool);
  return has_begun;
}

/* A task's key and places go to the next task only once its future is done. */
void run_end(Run *run, Outcome outcome) {
  Task *task = run->task;
  Pool *pool = task_pool(task);
  bool was_stranger = is_stranger(run);
  if (run->kind == RUN_BY_HELPER) scheduler_of(pool)->helped.completed++;
  run_settle(run, outcome);
  if (task->flags & TASK_LIMITED || was_stranger) {
    Scheduler *self = pool_lock(pool);
    scheduler_leave_holds(self, task, false);
    self->helped.strangers -= was_stranger;
    pool_unlock(self);
  }
  event_signal(pool->link->changes);
  if (run->kind != RUN_BY_CALLER) object_release(task);
}

void worker_note_start(Run *run) {
  const Limiter *limiter = task_limits(run->task)->limiter;
  while (limiter && !limiter->interval) limiter = limiter->outer;
  if (!limiter) return;
  Scheduler *self = pool_lock(run->worker->pool);
  holds_note_start(&self->holds, task_hold(run->task));
  pool_unlock(self);
}

/*
 * The worker takes its next task, or becomes idle, before the last task's future is done. So
 * whoever gets that result finds the counts up to date, and a worker ready for the next submission.
 */
static Step finish_and_look(WorkerRecord *record, RunRecord *run, Outcome outcome) {
  Message *stale_result = NULL;
  Scheduler *self = pool_lock(record->worker.pool);
  runs_remove(record, run);
  record->runs.completed++;
  if (run->is_watched) alarms_clear(run);
  runs_recycle(record, run);
  if (outcome.again) outcome.status = admission_repeat(self, &run->run, &stale_result);
  Step step = look(record);
  pool_unlock(self);
  if (outcome.status != STATUS_PENDING) run_end(&run->run, outcome);
  message_release(stale_result);
  return still(record, step);
}

static void finish_unlocked(WorkerRecord *record, RunRecord *run, Outcome outcome) {
  runs_lock(record);
  runs_remove(record, run);
  record->runs.completed++;
  bool is_watched = run->is_watched, was_last = record->runs.count == 0;
  runs_unlock(record);
  Message *stale_result = NULL;
  if (is_watched || outcome.again) {
    Scheduler *self = pool_lock(record->worker.pool);
    if (is_watched) alarms_clear(run);
    record->must_look |= record->is_stuck && was_last;
    if (record->is_stuck) workers_note_return(record);
    if (outcome.again) outcome.status = admission_repeat(self, &run->run, &stale_result);
    pool_unlock(self);
  }
  if (outcome.status != STATUS_PENDING) run_end(&run->run, outcome);
  message_release(stale_result);
  runs_recycle(record, run);
}

Step worker_finish(Run *run, Outcome outcome) {
  WorkerRecord *record = record_of(run->worker);
  ASSERT(status_is_done(outcome.status) && !(outcome.again && outcome.result));
  if (!record->deque) return finish_and_look(record, run_record(run), outcome);
  finish_unlocked(record, run_record(run), outcome);
  return step_run(NULL);
}

bool worker_retire(Worker *worker) {
  review_stop(&record_of(worker)->suspensions.review);
  Scheduler *self = pool_lock(worker->pool);
  bool tidies = lifecycle_offer_tidier(record_of(worker));
  if (!tidies) workers_remove(record_of(worker));
  pool_unlock(self);
  return tidies;
}

void worker_exit(Worker *worker) {
  ASSERT(worker_current() != worker);
  Scheduler *self = pool_lock(worker->pool);
  self->workers.attached--;
  pool_unlock(self);
  worker_record_free(record_of(worker));
}

/* Removes a worker that never ran, also from the counts of the largest size and of the names. */
static void withdraw(Scheduler *self, WorkerRecord *record) {
  Workers *workers = &self->workers;
  if (mode_is_counted(record->mode)) idle_leave(record);
  workers->largest -= record->raised_largest && workers->largest > workers->size;
  workers->last_number -= record->worker.number == workers->last_number;
  workers_remove(record);
  workers->refusals++;
  self->was_refused = true;
  if (workers->size > 0) return;
  deques_lock(&self->deques);
  dispatch_drop_all(self, STATUS_NO_THREAD);
  deques_unlock(&self->deques);
}

void worker_refused(Worker *worker) {
  WorkerRecord *record = record_of(worker);
  Message *stale_result = NULL;
  worker_end_rest(worker); /* a new worker is at rest, so an inspector may be holding it */
  Scheduler *self = pool_lock(worker->pool);
  RunRecord *run = record->handed;
  record->handed = NULL;
  if (run) {
    runs_lock(record);
    runs_remove(record, run);
    runs_unlock(record);
    alarms_clear(run);
  }
  withdraw(self, record);
  Status status = run ? admission_take_back(self, &run->run, &stale_result) : STATUS_PENDING;
  pool_unlock(self);
  if (status != STATUS_PENDING) run_end(&run->run, (Outcome){.status = status});
  message_release(stale_result);
  /*
   * A canceller can reach the worker through its task's run, so the worker is freed only after that
   * run.
   */
  self = pool_lock(worker->pool);
  self->workers.attached--;
  self->was_refused = true;
  pool_unlock(self);
  worker_record_free(record);
}

bool worker_suspend(Run *run, size_t capacity) {
  WorkerRecord *record = record_of(run->worker);
  ASSERT(record->deque && capacity > 0);
  record->suspensions.capacity = capacity;
  return suspension_begin(record, run_record(run));
}

Run *worker_claim(Worker *worker, Future *future) {
  RunRecord *run = stealing_claim(record_of(worker), future);
  return run ? &run->run : NULL;
}

_Atomic(Waiter *) *worker_ready_stack(Worker *worker) { return &record_of(worker)->runs.ready; }

bool worker_has_suspended_run(Worker *worker) { return record_of(worker)->suspensions.count > 0; }

bool worker_is_held(Worker *worker) { return record_of(worker)->suspensions.holding_count > 0; }

Nanos worker_next_timeout(Worker *worker) {
  return timers_due(&record_of(worker)->suspensions.timeouts);
}

Run *worker_take_ready(Worker *worker) {
  RunRecord *run = stealing_take_ready(record_of(worker));
  return run ? &run->run : NULL;
}

bool worker_has_ready_run(Worker *worker) {
  return record_of(worker)->runs.ready || clock_passed(worker_next_timeout(worker));
}

bool worker_may_leave_to_thief(Worker *worker, Future *future) {
  const Task *task = task_of(future);
  if (!task || !task->deque || task_status(task) != STATUS_PENDING) return false;
  Scheduler *self = pool_lock(worker->pool);
  bool has_free_worker = self->workers.idle_count > 0;
  pool_unlock(self);
  return has_free_worker;
}

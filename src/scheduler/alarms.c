#include "scheduler/alarms.h"

#include "scheduler/dispatch.h"
#include "scheduler/workers.h"

#define FIRST_REPEAT MILLISECOND
#define SLOWEST_REPEAT (50 * MILLISECOND)
/*
 * A task past its limit gets this long to unwind. Then its future settles without waiting for it.
 */
#define LIMIT_SLACK (20 * MILLISECOND)
#define HOOK_GRACE SECOND

/* How long a stuck run is waited for, by those who give up on it at all. */
#define STUCK_PATIENCE (2 * SECOND)

static WorkerRecord *worker_of(const RunRecord *run) { return record_of(run->run.worker); }
static Alarms *alarms_of(const RunRecord *run) {
  return &workers_scheduler(worker_of(run))->alarms;
}

/* ---- Interrupts ---- */

void alarms_init(Scheduler *self) {
  Alarms *alarms = &self->alarms;
  Relay *relay = &self->pool.link->relay;
  alarms->next_halt = alarms->closing_since = alarms->watchdog_wakes = NEVER;
  list_init(&alarms->superseded);
  alarms->sleeper.relay = relay->notify ? relay : NULL;
  alarms->call.sleeper = &alarms->sleeper;
}

static void ring_by(RunRecord *run, Nanos when) {
  ASSERT_POOL_LOCKED(workers_scheduler(worker_of(run)));
  ASSERT_HELD(&worker_of(run)->runs.lock);
  if (!run->is_watched) run->limit = NEVER;
  run->is_watched = true;
  if (!timer_is_set(&run->alarm) || when < run->alarm.due)
    timers_set(&alarms_of(run)->timers, &run->alarm, when);
}

void alarms_set_limit(RunRecord *run, Nanos limit) {
  ring_by(run, limit);
  run->limit = limit;
}

void alarms_clear(RunRecord *run) {
  ASSERT_POOL_LOCKED(workers_scheduler(worker_of(run)));
  timers_clear(&alarms_of(run)->timers, &run->alarm);
}

/* The driver sends a signal under the lock, which keeps the worker's thread from ending. */
static void poke_worker(WorkerRecord *record) {
  workers_call(record);
  UNDER_LOCK(record->worker.pool->link->driver->poke(&record->worker));
}

static void poke(RunRecord *run) {
  if (run->place == RUN_EXECUTING) {
    poke_worker(worker_of(run));
  } else {
    runs_wake_interrupted(worker_of(run), run);
    workers_call(worker_of(run));
  }
}

/*
 * The tasks that a run owns may be what keeps the run from answering. So if it owns any, the alarm
 * rings now.
 */
static void alarms_interrupt(RunRecord *run, Status reason) {
  Task *task = run->run.task;
  unsigned state = task_flag_interrupt(task, future_lock(&task->future), reason);
  Nanos pause = run->run.owned ? 0 : FIRST_REPEAT;
  future_unlock(&task->future, state);
  ring_by(run, clock_after(pause));
  if (!run->is_poked) run->pokes_heard_before = run->run.worker->pokes_heard;
  run->is_poked = true;
  poke(run);
}

/* With the future's lock held: the task's run if a worker has the task, or else NULL. */
static RunRecord *run_on_worker(const Task *task) {
  Run *run = task_run(task);
  return run && run->kind == RUN_ON_WORKER ? run_record(run) : NULL;
}

/* The pool's lock keeps the worker alive, but only the worker's lock keeps the run alive. */
void alarms_interrupt_task(Scheduler *self, Task *task, Status reason) {
  ASSERT_POOL_LOCKED(self);
  unsigned state = future_lock(&task->future);
  WorkerRecord *record = run_on_worker(task) ? worker_of(run_on_worker(task)) : NULL;
  future_unlock(&task->future, state);
  if (!record) return;
  runs_lock(record);
  state = future_lock(&task->future);
  RunRecord *run = run_on_worker(task);
  if (run && run->place == RUN_FINISHED) run = NULL;

  future_unlock(&task->future, state);
  if (run) alarms_interrupt(run, reason);
  runs_unlock(record);
}

static void halt_hooks(Scheduler *self) {
  LIST_EACH(link, &self->workers.all) {
    worker_at(link)->worker.halted = true;
    poke_worker(worker_at(link));
  }
}

/* An interrupt moves a suspended run to the front of its list. */
static void interrupt_each(Link *runs, Status reason) {
  for (Link *link = runs->next, *next; link != runs; link = next) {
    next = link->next;
    alarms_interrupt(run_at(link), reason);
  }
}

void alarms_interrupt_all(Scheduler *self, bool halts_hooks_now) {
  if (halts_hooks_now)
    halt_hooks(self);
  else
    self->alarms.next_halt = nanos_min(self->alarms.next_halt, clock_after(HOOK_GRACE));
  LIST_EACH(link, &self->workers.all) {
    WorkerRecord *record = worker_at(link);
    runs_lock(record);
    interrupt_each(&record->runs.executing, STATUS_INTERRUPTED);
    interrupt_each(&record->runs.suspended, STATUS_INTERRUPTED);
    runs_unlock(record);
  }
}

void alarms_renew_hook_grace(Scheduler *self) {
  if (self->alarms.next_halt != NEVER) self->alarms.next_halt = clock_after(HOOK_GRACE);
}

/* ---- Runs that do not answer ---- */

/* The unlock publishes the task's future, which is done. */
static void publish_later(Scheduler *self, Task *task) {
  if (!task->future.link.next) list_append(&self->decided, &((Future *)object_retain(task))->link);
}

static bool keeps_order(const Pool *pool) { return pool->config.fixed_size && !pool_steals(pool); }

static bool is_to_be_retried(const Scheduler *self, const Task *task) {
  return task_interruption(task) == STATUS_TIME_LIMIT && task_may_retry(task) &&
         pool_state(&self->pool) < POOL_STOP;
}

/*
 * Two attempts at once would break a key or a pool's order, and a C task's attempts would share its
 * argument. Such a task is tried again only once its run has ended.
 */
static void supersede_if_possible(Scheduler *self, RunRecord *run) {
  Task *task = run->run.task;
  if (!is_to_be_retried(self, task) || task_limits(task)->key || task->flags & TASK_NATIVE ||
      keeps_order(&self->pool))
    return;
  unsigned state = future_lock(&task->future);
  bool supersedes =
      status_in(state) == STATUS_RUNNING && run->run.is_in_body && !(state & STATE_IS_SUPERSEDED);
  future_unlock(&task->future, supersedes ? state | STATE_IS_SUPERSEDED : state);
  if (!supersedes) return;
  scheduler_leave_holds(self, task, false);
  self->reservation_count++;
  list_append(&self->alarms.superseded, &((Future *)object_retain(task))->link);
}

/* A pool that has many workers stuck has probably met a fault that would stop every new one too. */
static bool may_replace_worker(const Scheduler *self) {
  return !keeps_order(&self->pool) &&
         self->workers.replaced_count < rules_most_replaced(&self->settings.sizing);
}

/* The other runs of a stuck worker are in its Lua state, and cannot move to another worker. */
static void fail_bystanders(Link *runs) {
  for (Link *link = runs->next, *next; link != runs; link = next) {
    next = link->next;
    if (!task_interruption(run_at(link)->run.task)) alarms_interrupt(run_at(link), STATUS_STUCK);
  }
}

/* The new worker is started once the stuck worker's lock is free. */
static void note_stuck_worker(Scheduler *self, WorkerRecord *record, Nanos now) {
  if (!record->is_stuck) record->stuck_since = now;
  self->workers.stuck_count += !record->is_stuck;
  record->is_stuck = true;
  if (record->mode == WORKER_BUSY && may_replace_worker(self))
    workers_set_mode(record, WORKER_STUCK);
  if (now - record->stuck_since >= STUCK_PATIENCE) {
    fail_bystanders(&record->runs.executing);
    fail_bystanders(&record->runs.suspended);
  }
  Nanos waited_since = nanos_max(record->stuck_since, self->alarms.closing_since);
  if (record->is_left || now < nanos_add(waited_since, STUCK_PATIENCE)) return;
  record->is_left = true;
  self->workers.left_count++;
  interrupt_each(&record->runs.executing, STATUS_STUCK);
  interrupt_each(&record->runs.suspended, STATUS_STUCK);
}

/* Without a new worker, the tasks that wait would have none. */
static void replace_stuck_worker(Scheduler *self) {
  inbox_close(self);
  if (pool_state(&self->pool) >= POOL_STOP || self->workers.size >= self->settings.sizing.max)
    return;
  if (dispatch_to_new_worker(self) || self->workers.size > 0) return;
  deques_lock(&self->deques);
  dispatch_drop_all(self, STATUS_NO_MEMORY);
  deques_unlock(&self->deques);
}

/* The scope of a C task may guard memory that the task uses, so it never gives up. */
static void note_stuck_run(Scheduler *self, Task *task, Nanos age) {
  bool is_long = age >= STUCK_AFTER + STUCK_PATIENCE && self->pool.link->leaves_stuck_workers &&
                 !(task->flags & TASK_NATIVE);
  unsigned bits = STATE_IS_STUCK | (is_long ? STATE_IS_LONG_STUCK : 0);
  unsigned state = future_lock(&task->future);
  future_unlock(&task->future, state | bits);
  if ((state & bits) == bits) return;
  scheduler_leave_holds(self, task, true);
  if (status_is_done(status_in(state))) publish_later(self, task);
}

static void fail_followers_of_key(Scheduler *self, const Task *task) {
  Hold *hold = task->flags & TASK_LIMITED ? task_hold(task) : NULL;
  while (hold && hold->has_key && !list_is_empty(&hold->followers))
    dispatch_drop(self, task_of_hold(CONTAINER_OF(hold->followers.next, Hold, turn)), STATUS_STUCK);
}

/*
 * For a run that has left its interrupt unanswered for STUCK_AFTER. Its worker is stuck if the run
 * has the thread. A worker that hears no poke may just be waiting for a processor, and gets longer.
 */
static void attend_to_silence(Scheduler *self, RunRecord *run, Nanos now) {
  WorkerRecord *record = worker_of(run);
  Nanos age = now - run->run.answer_due;
  bool has_thread = runs_top(record) == &run->run;
  if (!run->run.is_in_body || self->pool.config.manual) return;
  if (has_thread && age < STUCK_PATIENCE &&
      !worker_could_answer(&record->worker, run->pokes_heard_before))
    return;
  if (has_thread && !mode_is_idle(record->mode)) note_stuck_worker(self, record, now);
  if (record->is_stuck || age >= STUCK_PATIENCE) note_stuck_run(self, run->run.task, age);
  supersede_if_possible(self, run);
}

void alarms_fail_if_jammed(Scheduler *self) {
  const Workers *workers = &self->workers;
  bool are_all_stuck =
      workers->size > 0 && workers->stuck_count - workers->replaced_count == workers->size;
  bool is_final = keeps_order(&self->pool) ? workers->left_count > 0 : !may_replace_worker(self);
  Placement placement = self->policy->place(&self->settings.sizing, scheduler_load(self));
  if (!are_all_stuck || !is_final || placement == PLACE_ON_NEW_WORKER ||
      placement == PLACE_IN_QUEUE_AND_START)
    return;
  deques_lock(&self->deques);
  dispatch_drop_all(self, STATUS_STUCK);
  deques_unlock(&self->deques);
}

/* ---- Ringing ---- */

/*
 * Whether the run may have failed to answer its interrupt only because its worker got no processor.
 */
static bool is_about_to_answer(const RunRecord *run, Nanos now) {
  const WorkerRecord *record = worker_of(run);
  if (run->run.answer_due > now) return false;
  if (run->place != RUN_EXECUTING) return list_is_empty(&record->runs.executing);
  return !worker_could_answer(&record->worker, run->pokes_heard_before);
}

/* When the future of an interrupted task is settled without waiting for the task any longer. */
static Nanos overdue_at(const Scheduler *self, const RunRecord *run, Nanos now) {
  const Task *task = run->run.task;
  if (task_is_done(task) || task->future.state & STATE_IS_SUPERSEDED) return NEVER;
  if (worker_of(run)->is_left) return now;
  if (is_to_be_retried(self, task))
    return nanos_add(run->run.answer_due, STUCK_AFTER + STUCK_PATIENCE);
  if (task_interruption(task) != STATUS_TIME_LIMIT || task_may_retry(task))
    return nanos_add(run->run.answer_due, STUCK_AFTER);
  bool runs_again = task_options(task)->period && task_options(task)->continues_on_error;
  if (runs_again && pool_state(&self->pool) < POOL_STOP) return NEVER;
  return nanos_add(run->limit, is_about_to_answer(run, now) ? STUCK_AFTER : LIMIT_SLACK);
}

/* The slack counts from now, since the watchdog may itself be late. */
static void enforce_limit(RunRecord *run, Nanos now) {
  Future *future = &run->run.task->future;
  const TaskOptions *options = task_options(run->run.task);
  bool has_expired = options->expires && options->expiry == run->limit;
  run->limit = now;
  unsigned state = future_lock(future);
  future_unlock(future, has_expired && !status_is_done(status_in(state))
                            ? with_cause(state, CAUSE_BULK_CALL)
                            : state);
  alarms_interrupt(run, has_expired ? STATUS_CANCELLED : STATUS_TIME_LIMIT);
}

static void ring(Scheduler *self, RunRecord *run, Nanos now) {
  Task *task = run->run.task;
  if (!task_interruption(task)) enforce_limit(run, now);
  Nanos age = now - run->run.answer_due;
  if (age >= STUCK_AFTER)
    attend_to_silence(self, run, now);
  else
    ring_by(run, nanos_add(now, STUCK_AFTER - nanos_max(age, 0)));
  if (worker_of(run)->is_left) fail_followers_of_key(self, task);
  Nanos overdue = overdue_at(self, run, now);
  if (overdue > now)
    ring_by(run, overdue);
  else if (future_decide(&task->future, task_interruption(task), false))
    publish_later(self, task);
  /*
   * An answer moves `answer_due` without telling the pool, so the alarm also rings during a grace
   * period.
   */
  Nanos pause = age < 0 ? -age : nanos_max(age / 2, FIRST_REPEAT);
  bool is_ready = run->place == RUN_SUSPENDED && run->run.paused.waiter.is_signalled;
  ring_by(run, nanos_add(now, is_ready ? pause : nanos_min(pause, SLOWEST_REPEAT)));
  if (age >= FIRST_REPEAT / 2 || (age >= 0 && run->place == RUN_SUSPENDED)) poke(run);
  /*
   * A task stops its own tasks when it answers. It cannot answer while one of them has its worker.
   */
  if (age >= 0) run_take_owned(&run->run, &self->alarms.orphans);
  if (overdue <= now || self->alarms.orphans) scheduler_note_change(self);
}

static RunRecord *run_of_alarm(Timer *alarm) { return CONTAINER_OF(alarm, RunRecord, alarm); }

void alarms_ring(Scheduler *self) {
  Nanos now = clock_now();
  ASSERT_POOL_LOCKED(self);
  for (Timer *alarm; (alarm = timers_pop_due(&self->alarms.timers, now));) {
    RunRecord *run = run_of_alarm(alarm);
    int replaced = self->workers.replaced_count;
    runs_lock(worker_of(run));
    if (run->place != RUN_FINISHED) ring(self, run, now);
    runs_unlock(worker_of(run));
    if (self->workers.replaced_count > replaced) replace_stuck_worker(self);
  }
  if (holds_due(&self->holds) <= now) scheduler_note_change(self);
  holds_ring(&self->holds, now);
  if (self->alarms.next_halt > now) return;
  self->alarms.next_halt = nanos_add(now, HOOK_GRACE);
  halt_hooks(self);
}

void alarms_give_up(Scheduler *self) {
  for (Timer *alarm; (alarm = timers_pop_due(&self->alarms.timers, NEVER));) {
    RunRecord *run = run_of_alarm(alarm);
    runs_lock(worker_of(run));
    if (run->place != RUN_FINISHED) alarms_interrupt(run, STATUS_NO_WATCHDOG);
    alarms_clear(run);
    runs_unlock(worker_of(run));
  }
}

void alarms_call_watchdog(Scheduler *self, Effects *effects) {
  Alarms *alarms = &self->alarms;
  Nanos due =
      list_is_empty(&self->workers.all) ? (alarms->has_watchdog ? 0 : NEVER) : alarms_due(self);
  if (due >= alarms->watchdog_wakes || (!alarms->has_watchdog && self->was_refused)) return;
  alarms->watchdog_wakes = due;
  if (alarms->has_watchdog) {
    monitor_wake(&self->monitor, &alarms->call);
    return;
  }
  alarms->has_watchdog = effects->starts_watchdog = true;
  self->workers.attached++;
  object_retain(self);
}

/* Among the suspended runs, those that are interrupted come first. */
static bool has_stuck(Link *runs, Nanos now) {
  LIST_EACH(link, runs) {
    const Run *run = &run_at(link)->run;
    if (!task_interruption(run->task) && run_at(link)->place == RUN_SUSPENDED) break;
    if (!task_interruption(run->task) || now - run->answer_due < STUCK_AFTER) continue;
    if (run_at(link)->place == RUN_EXECUTING || run->paused.waiter.is_signalled) return true;
  }
  return false;
}

bool alarms_find_stuck(WorkerRecord *record) {
  if (!workers_scheduler(record)->alarms.timers.first) return false;
  Nanos now = clock_now();
  runs_lock(record);
  bool is_stuck =
      has_stuck(&record->runs.executing, now) || has_stuck(&record->runs.suspended, now);
  runs_unlock(record);
  return is_stuck;
}

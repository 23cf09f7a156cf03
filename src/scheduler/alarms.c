#include "scheduler/alarms.h"

#include "scheduler/workers.h"

#define FIRST_REPEAT MILLISECOND
#define SLOWEST_REPEAT (50 * MILLISECOND)
/*
 * A task past its limit gets this long to unwind. Then its future settles without waiting for it.
 */
#define LIMIT_SLACK (20 * MILLISECOND)
#define HOOK_GRACE SECOND

static WorkerRecord *worker_of(const RunRecord *run) { return record_of(run->run.worker); }
static Alarms *alarms_of(const RunRecord *run) {
  return &workers_scheduler(worker_of(run))->alarms;
}

void alarms_init(Scheduler *self) {
  Alarms *alarms = &self->alarms;
  Relay *relay = &self->pool.link->relay;
  alarms->next_halt = alarms->watchdog_wakes = NEVER;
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
static void interrupt_each(Link *runs) {
  for (Link *link = runs->next, *next; link != runs; link = next) {
    next = link->next;
    alarms_interrupt(run_at(link), STATUS_INTERRUPTED);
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
    interrupt_each(&record->runs.executing);
    interrupt_each(&record->runs.suspended);
    runs_unlock(record);
  }
}

void alarms_renew_hook_grace(Scheduler *self) {
  if (self->alarms.next_halt != NEVER) self->alarms.next_halt = clock_after(HOOK_GRACE);
}

/*
 * Whether the run may have failed to answer its interrupt only because its worker got no processor.
 */
static bool is_about_to_answer(const RunRecord *run, Nanos now) {
  const WorkerRecord *record = worker_of(run);
  if (run->run.answer_due > now) return false;
  if (run->place != RUN_EXECUTING) return list_is_empty(&record->runs.executing);
  return !worker_could_answer(&record->worker, run->pokes_heard_at_limit);
}

/* When the future of an interrupted task is settled without waiting for the task any longer. */
static Nanos overdue_at(const Scheduler *self, const RunRecord *run, Nanos now) {
  const Task *task = run->run.task;
  if (task_is_done(task)) return NEVER;
  if (task_interruption(task) != STATUS_TIME_LIMIT || task_may_retry(task))
    return nanos_add(run->run.answer_due, STUCK_AFTER);
  bool runs_again = task_options(task)->period && task_options(task)->continues_on_error;
  if (runs_again && pool_state(&self->pool) < POOL_STOP) return NEVER;
  return nanos_add(run->limit, is_about_to_answer(run, now) ? STUCK_AFTER : LIMIT_SLACK);
}

/* The slack counts from now, since the watchdog may itself be late. */
static void enforce_limit(RunRecord *run, Nanos now) {
  const TaskOptions *options = task_options(run->run.task);
  bool has_expired = options->expires && options->expiry == run->limit;
  run->limit = now;
  run->pokes_heard_at_limit = run->run.worker->pokes_heard;
  alarms_interrupt(run, has_expired ? STATUS_CANCELLED : STATUS_TIME_LIMIT);
}

static void ring(Scheduler *self, RunRecord *run, Nanos now) {
  Task *task = run->run.task;
  if (!task_interruption(task)) enforce_limit(run, now);
  Nanos overdue = overdue_at(self, run, now), age = now - run->run.answer_due;
  if (overdue > now)
    ring_by(run, overdue);
  else if (future_decide(&task->future, task_interruption(task), false))
    list_append(&self->decided, &((Future *)object_retain(task))->link);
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
    runs_lock(worker_of(run));
    if (run->place != RUN_FINISHED) ring(self, run, now);
    runs_unlock(worker_of(run));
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

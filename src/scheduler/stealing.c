#include "scheduler/stealing.h"

#include "scheduler/alarms.h"
#include "scheduler/circles.h"
#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/workers.h"

/* ---- Suspended runs ---- */

static Future *on_awaited_done(Listener *listener, Future *done) {
  RunRecord *run = CONTAINER_OF(listener, RunRecord, listener);
  Worker *worker = run->run.worker;
  WorkerRecord *record = record_of(worker);
  bool is_awake = worker == worker_current() && !worker->pool->config.manual;
  (void)done;
  runs_lock(record);
  runs_move(record, run, RUN_READY);
  Wakeup wakeup = is_awake ? (Wakeup){0} : sleeper_signal(&worker->sleeper);
  runs_unlock(record);
  wakeup_deliver(wakeup);
  return NULL;
}

static void mark_unexamined(Suspensions *suspensions, RunRecord *run) {
  if (!run->unexamined_link.next) list_append(&suspensions->unexamined, &run->unexamined_link);
  if (suspensions->examine_at == NEVER) suspensions->examine_at = clock_after(CIRCLE_DELAY);
}

/* An interrupt that came while the run was executing has found no wait to end. */
static bool owes_answer(const Run *run) {
  return task_interruption(run->task) && clock_passed(run->answer_due);
}

bool suspension_begin(WorkerRecord *record, RunRecord *run) {
  Suspensions *suspensions = &record->suspensions;
  const Suspension *wanted = &run->run.suspension;
  suspensions->count++;
  suspensions->timed_count += !wanted->untimed;
  timers_set(&suspensions->timeouts, &run->timeout, wanted->until);
  mark_unexamined(suspensions, run);
  run->listener = (Listener){.notify = on_awaited_done};
  runs_lock(record);
  runs_move(record, run, RUN_SUSPENDED);
  bool waits = !owes_answer(&run->run) && future_listen(wanted->awaited, &run->listener);
  if (!waits) runs_move(record, run, RUN_READY);
  runs_unlock(record);
  return waits;
}

static void end_timed_out(WorkerRecord *record) {
  Timers *timeouts = &record->suspensions.timeouts;
  Nanos now = clock_now();
  for (Timer *timeout; (timeout = timers_pop_due(timeouts, now));) {
    runs_lock(record);
    runs_stop_waiting(record, CONTAINER_OF(timeout, RunRecord, timeout));
    runs_unlock(record);
  }
}

static void suspension_mark_examined(RunRecord *run);

/* The run that became ready last, now executing again; or NULL. It looks at the timeouts first. */
static RunRecord *suspension_take_ready(WorkerRecord *record) {
  Suspensions *suspensions = &record->suspensions;
  if (suspensions->timeouts.first) end_timed_out(record);
  stress_point();
  if (!record->runs.has_ready) return NULL;
  runs_lock(record);
  RunRecord *run = run_at(record->runs.ready.next);
  runs_move(record, run, RUN_EXECUTING);
  runs_unlock(record);
  timers_clear(&suspensions->timeouts, &run->timeout);
  suspension_mark_examined(run);
  circles_forget(&run->run);
  suspensions->count--;
  suspensions->timed_count -= !run->run.suspension.untimed;
  suspensions->retry_pause = 0;
  return run;
}

/* The oldest run that has not been examined (circles.h) since it was suspended, or NULL. */
static RunRecord *suspension_next_unexamined(WorkerRecord *record) {
  Link *unexamined = &record->suspensions.unexamined;
  if (!list_is_empty(unexamined)) return CONTAINER_OF(unexamined->next, RunRecord, unexamined_link);
  record->suspensions.examine_at = NEVER;
  return NULL;
}

static void suspension_publish_unexamined(WorkerRecord *record) {
  LIST_EACH(link, &record->suspensions.unexamined) {
    Run *run = &CONTAINER_OF(link, RunRecord, unexamined_link)->run;
    if (run->suspension.untimed) circles_publish(run, run->suspension.awaited);
  }
}

static void suspension_mark_examined(RunRecord *run) {
  if (run->unexamined_link.next) list_remove(&run->unexamined_link);
}

static void suspension_mark_all_unexamined(WorkerRecord *record) {
  runs_lock(record);
  LIST_EACH(link, &record->runs.suspended) mark_unexamined(&record->suspensions, run_at(link));
  runs_unlock(record);
}

/* ---- Choosing the next run ---- */

/* Endless forking must not starve the pool's queue. */
#define FORKS_PER_QUEUE_TURN 32
/* A full worker whose runs do not go on examines them again, at intervals that double from this. */
#define FIRST_RETRY (2 * MILLISECOND)
/* Until this interval it does not count as stuck, since an examination may have lacked memory. */
#define STUCK_RETRY (64 * MILLISECOND)
/* After this long it also starts any one task each time, since a latch may hide what they need. */
#define BLIND_RETRY SECOND

/*
 * For a task that the worker took without the pool's lock, so that shutdownNow may have missed it.
 */
static RunRecord *claim_unlocked(WorkerRecord *record, Task *task) {
  RunRecord *run = runs_claim(record, task);
  if (!run) {
    object_release(task);
  } else if (pool_state(record->worker.pool) >= POOL_STOP) {
    Scheduler *self = pool_lock(record->worker.pool);
    alarms_interrupt_task(self, task, STATUS_INTERRUPTED);
    pool_unlock(self);
  }
  return run;
}

static bool take_from_queue(Pool *pool, Task *task) {
  Scheduler *self = pool_lock(pool);
  bool is_taken = dispatch_take_out(self, task);
  pool_unlock(self);
  return is_taken;
}

RunRecord *stealing_claim(WorkerRecord *record, Future *future) {
  Pool *pool = record->worker.pool;
  Task *task = task_of(future);
  if (!task || task_status(task) != STATUS_PENDING || !runs_reserve(record)) return NULL;
  bool is_taken = task->deque
                      ? task_pool(task) == pool && deques_remove(&scheduler_of(pool)->deques, task)
                      : future_is_local_to(future, pool) && take_from_queue(pool, task);
  return is_taken ? claim_unlocked(record, task) : NULL;
}

bool stealing_claim_child(WorkerRecord *record, const Task *parent, RunRecord **run) {
  Task *task = runs_reserve(record) ? deque_pop_child(record->deque, parent) : NULL;
  *run = task ? claim_unlocked(record, task) : NULL;
  return task != NULL;
}

typedef struct {
  WorkerRecord *record;
  RunRecord *claimed;
} Needed;

static bool claim_needed(Future *future, void *argument) {
  Needed *needed = argument;
  needed->claimed = stealing_claim(needed->record, future);
  return needed->claimed != NULL;
}

static void examine(WorkerRecord *record, DependencySearch *search, RunRecord *run) {
  const Suspension *suspension = &run->run.suspension;
  if (!suspension->untimed) {
    if (search->accepts) dependencies_lead_back(search, suspension->awaited, NULL);
  } else if (circles_examine(search, &run->run, suspension->awaited)) {
    run->run.is_in_circle = true;
    runs_lock(record);
    runs_stop_waiting(record, run);
    runs_unlock(record);
  }
}

/* With `claims`, ends at the first task that a run needs and that the worker can claim. */
static RunRecord *examine_suspended(WorkerRecord *record, bool claims) {
  Needed needed = {record, NULL};
  DependencySearch search = {.accepts = claims ? claim_needed : NULL, .argument = &needed};
  suspension_publish_unexamined(record);
  for (RunRecord *run; !needed.claimed && (run = suspension_next_unexamined(record));) {
    examine(record, &search, run);
    if (!needed.claimed) suspension_mark_examined(run);
  }
  dependency_search_free(&search);
  return needed.claimed;
}

/* A task that a run needs may have been held back, or may have been a continuation, until now. */
static void examine_afresh(WorkerRecord *record) {
  Scheduler *self = pool_lock(record->worker.pool);
  inbox_collect(self);
  record->pushes_examined = self->queue.pushes;
  pool_unlock(self);
  suspension_mark_all_unexamined(record);
}

/* False if the worker is to take any one task. */
static bool choose_when_full(WorkerRecord *record, Step *step) {
  Suspensions *suspensions = &record->suspensions;
  bool retries = suspensions->retry_pause && clock_passed(suspensions->retry_at);
  if (retries || !suspensions->retry_pause) {
    suspensions->retry_pause =
        nanos_max(nanos_add(suspensions->retry_pause, suspensions->retry_pause), FIRST_RETRY);
    suspensions->retry_at = clock_after(suspensions->retry_pause);
  }
  if (retries) examine_afresh(record);
  RunRecord *needed = examine_suspended(record, true);
  if (needed || record->runs.has_ready) {
    *step = step_run(needed ? &needed->run : NULL);
    return true;
  }
  *step = step_sleep(nanos_min(suspensions->retry_at, suspension_next_due(record)),
                     suspensions->timed_count == 0 && suspensions->retry_pause >= STUCK_RETRY);
  record->sleeps_full = !retries || suspensions->retry_pause < BLIND_RETRY || !runs_reserve(record);
  return record->sleeps_full;
}

static bool has_submissions(const Scheduler *self) {
  const Link *newest = atomic_load_explicit(&self->inbox, memory_order_relaxed);
  return (newest && newest != INBOX_CLOSED) || self->queue.size > 0;
}

static RunRecord *take_fork(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  if (++record->turns % FORKS_PER_QUEUE_TURN == 0 && has_submissions(self)) return NULL;
  Task *task = deque_pop(record->deque);
  if (!task && !has_submissions(self)) task = deques_steal(&self->deques, record->deque);
  return task ? claim_unlocked(record, task) : NULL;
}

bool stealing_choose(WorkerRecord *record, Step *step) {
  const Suspensions *suspensions = &record->suspensions;
  if (record->sleeps_full) record->sleeps_full = false;
  RunRecord *run = suspension_take_ready(record);
  if (!run && (suspensions->count >= suspensions->capacity || !runs_reserve(record)))
    return choose_when_full(record, step);
  if (!run) run = take_fork(record);
  if (!run && clock_passed(suspensions->examine_at)) examine_suspended(record, false);
  *step = step_run(run ? &run->run : NULL);
  return run || record->runs.has_ready;
}

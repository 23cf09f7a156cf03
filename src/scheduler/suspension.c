#include "scheduler/suspension.h"

#include "scheduler/circles.h"
#include "scheduler/runs.h"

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

RunRecord *suspension_take_ready(WorkerRecord *record) {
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

RunRecord *suspension_next_unexamined(WorkerRecord *record) {
  Link *unexamined = &record->suspensions.unexamined;
  if (!list_is_empty(unexamined)) return CONTAINER_OF(unexamined->next, RunRecord, unexamined_link);
  record->suspensions.examine_at = NEVER;
  return NULL;
}

void suspension_publish_unexamined(WorkerRecord *record) {
  LIST_EACH(link, &record->suspensions.unexamined) {
    Run *run = &CONTAINER_OF(link, RunRecord, unexamined_link)->run;
    if (run->suspension.untimed) circles_publish(run, run->suspension.awaited);
  }
}

void suspension_mark_examined(RunRecord *run) {
  if (run->unexamined_link.next) list_remove(&run->unexamined_link);
}

void suspension_mark_all_unexamined(WorkerRecord *record) {
  runs_lock(record);
  LIST_EACH(link, &record->runs.suspended) mark_unexamined(&record->suspensions, run_at(link));
  runs_unlock(record);
}

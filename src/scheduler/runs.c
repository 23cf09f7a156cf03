#include "scheduler/runs.h"

#define MOST_SPARES 64

void runs_init(WorkerRecord *record) {
  WorkerRuns *runs = &record->runs;
  list_init(&runs->executing);
  list_init(&runs->suspended);
  list_init(&runs->ready);
  list_init(&runs->spares);
  for (int i = 0; i < 2; i++) runs_recycle(record, &runs->first[i]);
  list_init(&record->suspensions.unexamined);
  record->suspensions.examine_at = NEVER;
  record->suspensions.capacity = SIZE_MAX;
}

static bool is_allocated(const WorkerRuns *runs, const RunRecord *run) {
  return run != &runs->first[0] && run != &runs->first[1];
}

void runs_free(WorkerRecord *record) {
  ASSERT(record->runs.count == 0 && record->suspensions.count == 0);
  for (Link *link; (link = list_pop(&record->runs.spares));)
    if (is_allocated(&record->runs, run_at(link))) memory_free(run_at(link));
}

void runs_recycle(WorkerRecord *record, RunRecord *run) {
  WorkerRuns *runs = &record->runs;
  if (runs->spare_count >= MOST_SPARES && is_allocated(runs, run)) {
    memory_free(run);
    return;
  }
  /*
   * With a deque the run is wholly finished by now, and the latest is likeliest to be in the cache.
   */
  list_insert_after(record->deque ? &runs->spares : runs->spares.prev, &run->link);
  runs->spare_count++;
}

bool runs_reserve(WorkerRecord *record) {
  if (record->runs.spare_count > 0) return true;
  RunRecord *run = memory_zeroed(sizeof *run);
  if (run) runs_recycle(record, run);
  return run != NULL;
}

static void assert_guarded(WorkerRecord *record) {
  ASSERT_HELD(record->deque ? &record->runs.lock : &workers_scheduler(record)->monitor.mutex);
}

static RunRecord *claim(WorkerRecord *record, Task *task) {
  WorkerRuns *runs = &record->runs;
  assert_guarded(record);
  ASSERT(runs->spare_count > 0 && !task_is_enqueued(task));
  RunRecord *run = run_at(runs->spares.next);
  ASSERT(!run->run.examined && !timer_is_set(&run->alarm));
  run->run.task = task;
  run->run.worker = &record->worker;
  if (!task_claim(task, &run->run)) return NULL;
  run->run.job = NULL;
  run->run.claimed_at = clock_coarse();
  run->run.blocked_on = NULL;
  run->run.time_run = 0;
  run->place = RUN_EXECUTING;
  run->is_watched = false;
  list_remove(&run->link);
  runs->spare_count--;
  list_append(&runs->executing, &run->link);
  runs->count++;
  return run;
}

RunRecord *runs_claim(WorkerRecord *record, Task *task) {
  if (!record->deque) return claim(record, task);
  runs_lock(record);
  RunRecord *run = claim(record, task);
  runs_unlock(record);
  return run;
}

void runs_remove(WorkerRecord *record, RunRecord *run) {
  assert_guarded(record);
  ASSERT(run->place == RUN_EXECUTING);
  run->place = RUN_FINISHED;
  list_remove(&run->link);
  record->runs.count--;
}

void runs_move(WorkerRecord *record, RunRecord *run, RunPlace place) {
  WorkerRuns *runs = &record->runs;
  ASSERT_HELD(&runs->lock);
  ASSERT(run->place != RUN_FINISHED && place == (run->place + 1) % RUN_FINISHED);
  run->place = place;
  list_remove(&run->link);
  if (place == RUN_READY)
    list_insert_after(&runs->ready, &run->link);
  else
    list_append(place == RUN_SUSPENDED ? &runs->suspended : &runs->executing, &run->link);
  atomic_store_explicit(&runs->has_ready, !list_is_empty(&runs->ready), memory_order_release);
}

void runs_stop_waiting(WorkerRecord *record, RunRecord *run) {
  if (run->place == RUN_SUSPENDED && future_unlisten(run->run.suspension.awaited, &run->listener))
    runs_move(record, run, RUN_READY);
}

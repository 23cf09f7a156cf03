#include "scheduler/workers.h"

#include <stdio.h>

/* ---- Runs ---- */

#define MOST_SPARES 64

static void runs_init(WorkerRecord *record) {
  WorkerRuns *runs = &record->runs;
  list_init(&runs->executing);
  list_init(&runs->suspended);
  list_init(&runs->spares);
  for (int i = 0; i < 2; i++) runs_recycle(record, &runs->first[i]);
  list_init(&record->suspensions.unserved);
  record->suspensions.capacity = SIZE_MAX;
}

static bool is_allocated(const WorkerRuns *runs, const RunRecord *run) {
  return run != &runs->first[0] && run != &runs->first[1];
}

/* With no lock held, once every run has finished. */
static void runs_free(WorkerRecord *record) {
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
  ASSERT(!timer_is_set(&run->alarm));
  if (!run_begin(&run->run, task, RUN_ON_WORKER, &record->worker)) return NULL;
  run->run.claimed_at = clock_coarse();
  run->run.time_run = 0;

  run->place = RUN_EXECUTING;
  run->is_watched = run->is_poked = false;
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
  ASSERT_HELD(&record->runs.lock);
  ASSERT(run->place == (place == RUN_SUSPENDED ? RUN_EXECUTING : RUN_SUSPENDED));
  run->place = place;
  list_remove(&run->link);
  list_append(place == RUN_SUSPENDED ? &record->runs.suspended : &record->runs.executing,
              &run->link);
}

void runs_wake_interrupted(WorkerRecord *record, RunRecord *run) {
  ASSERT_HELD(&record->runs.lock);
  ASSERT(run->place == RUN_SUSPENDED);
  list_remove(&run->link);
  list_insert_after(&record->runs.suspended, &run->link);
  waiter_mark(&run->run.paused.waiter);
}

/* ---- Workers ---- */

/* Past this many workers, counting them at every unlock would slow the specs down too much. */
#define MOST_RECOUNTED 64

static _Atomic uint64_t last_worker_id;

void workers_init(Workers *workers) {
  list_init(&workers->all);
  list_init(&workers->idle);
}

void metrics_merge(Metrics *into, const Metrics *from) {
  if (!from) return;
  histogram_merge(&into->wait, &from->wait);
  histogram_merge(&into->run, &from->run);
}

static WorkerRecord *record_new(Scheduler *self) {
  Pool *pool = &self->pool;
  WorkerRecord *record;
  /* The decision to add a worker stands only if there is memory for it. */
  UNDER_LOCK(record = memory_zeroed(sizeof *record + (pool->config.metrics ? sizeof(Metrics) : 0)));
  if (!record) return NULL;
  Worker *worker = &record->worker;
  worker->pool = pool;
  worker->pool_credit = (Credit){object_retain(pool), 1};
  worker->id = ++last_worker_id;
  worker->number = ++self->workers.last_number;
  snprintf(worker->name, sizeof worker->name, "%s-%d", pool->config.name, worker->number);
  worker->metrics = pool->config.metrics ? (Metrics *)(record + 1) : NULL;
  worker->sleeper.relay = self->alarms.sleeper.relay;
  record->call.sleeper = &worker->sleeper;
  record->must_look = true;
  runs_init(record);
  return record;
}

void worker_record_free(WorkerRecord *record) {
  runs_free(record);
  credit_replace(&record->worker.pool_credit, NULL);
  memory_free(record);
}

WorkerRecord *workers_add(Scheduler *self, bool only_tidies) {
  Workers *workers = &self->workers;
  ASSERT_POOL_LOCKED(self);
  WorkerRecord *record = record_new(self);
  if (!record) return NULL;
  list_append(&workers->all, &record->link);
  list_append(&self->starts, &record->worker.start_link);
  workers->attached++;
  record->worker.only_tidies = only_tidies;
  record->mode = only_tidies ? WORKER_LEAVING : WORKER_STARTING;
  if (only_tidies) return record;
  if (self->policy->takes_forks) record->deque = deques_adopt(&self->deques);
  list_append(&workers->idle, &record->idle_link);
  workers->idle_count++;
  record->raised_largest = ++workers->size > workers->largest;
  workers->largest += record->raised_largest;
  return record;
}

void workers_remove(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  ASSERT(!mode_is_counted(record->mode) && !record->handed);
  monitor_delist(&self->monitor, &record->call);
  list_remove(&record->link);
  self->completed_by_leavers += record->runs.completed;
  metrics_merge(self->metrics_of_leavers, record->worker.metrics);
}

void workers_set_mode(WorkerRecord *record, WorkerMode mode) {
  Workers *workers = &workers_scheduler(record)->workers;
  WorkerMode old = record->mode;
  ASSERT_POOL_LOCKED(workers_scheduler(record));
  ASSERT(worker_may_become(old, mode));
  record->mode = mode;
  workers->size += mode_is_counted(mode) - mode_is_counted(old);
  workers->idle_count += mode_is_idle(mode) - mode_is_idle(old);
  workers->searching_count += mode_is_searching(mode) - mode_is_searching(old);
  workers->replaced_count += (mode == WORKER_STUCK) - (old == WORKER_STUCK);
  workers->parked_count += (mode == WORKER_PARKED) - (old == WORKER_PARKED);
  if (workers->leader == record) workers->leader = NULL;
  if (workers->spinner == record) workers->spinner = NULL;
  if (mode == WORKER_SPINNING) workers->spinner = record;
  if (mode == WORKER_LEAVING && record->deque) record->deque->is_owned = false;
  if (mode_is_idle(old) == mode_is_idle(mode)) return;
  if (mode_is_idle(mode)) {
    list_insert_after(&workers->idle, &record->idle_link);
    record->is_idle_with_runs = record->suspensions.count > 0;
    workers->idle_with_runs += record->is_idle_with_runs;
  } else {
    list_remove(&record->idle_link);
    workers->idle_with_runs -= record->is_idle_with_runs;
    record->is_idle_with_runs = false;
  }
}

void workers_call(WorkerRecord *record) {
  record->is_called = true;
  monitor_wake(&workers_scheduler(record)->monitor, &record->call);
}

void workers_rouse(WorkerRecord *record) {
  if (record->mode != WORKER_PARKED && record->mode != WORKER_SPINNING) return;
  workers_set_mode(record, WORKER_ROUSED);
  workers_call(record);
}

void workers_rouse_all(Scheduler *self) {
  if (self->workers.parked_count == 0 && !self->workers.spinner) return;
  LIST_EACH(link, &self->workers.idle) {
    if (!idle_worker_at(link)->is_idle_with_runs) workers_rouse(idle_worker_at(link));
  }
}

void workers_note_return(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  ASSERT_POOL_LOCKED(self);
  self->workers.stuck_count--;
  self->workers.left_count -= record->is_left;
  record->is_stuck = record->is_left = record->is_named = false;
  if (record->mode != WORKER_STUCK) return;
  workers_set_mode(record, WORKER_BUSY);
  workers_rouse_all(self);
}

bool workers_counts_agree(const Scheduler *self) {
  const Workers *workers = &self->workers;
  int listed = 0, size = 0, idle = 0, parked = 0, searching = 0, with_runs = 0;
  if (workers->attached > MOST_RECOUNTED) return true;
  LIST_EACH(link, &workers->all) {
    const WorkerRecord *record = worker_at(link);
    if (mode_is_idle(record->mode) != (record->idle_link.next != NULL)) return false;
    if (record->handed && record->mode != WORKER_BUSY) return false;
    listed++;
    size += mode_is_counted(record->mode);
    idle += mode_is_idle(record->mode);
    parked += record->mode == WORKER_PARKED;
    searching += mode_is_searching(record->mode);
    with_runs += record->is_idle_with_runs;
  }
  return size == workers->size && idle == workers->idle_count && parked == workers->parked_count &&
         searching == workers->searching_count && with_runs == workers->idle_with_runs &&
         listed + self->alarms.has_watchdog <= workers->attached;
}

#include "scheduler/inspect.h"

#include <string.h>

#include "base/map.h"
#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/workers.h"

/* ---- Counts ---- */

PoolStats pool_stats(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  inbox_collect(self);
  /* A stuck worker that has come back is one too many, until some worker has left. */
  int size =
      self->workers.size < self->workers.largest ? self->workers.size : self->workers.largest;
  int active = self->workers.size - self->workers.idle_count;
  PoolStats stats = {.sizing = self->settings.sizing,
                     .size = size,
                     .active = active < size ? active : size,
                     .largest = self->workers.largest,
                     .queued = scheduler_without_reports(self, scheduler_waiting(self)) +
                               deques_size(&self->deques),
                     .reserved = self->reservation_count,
                     .steals = deques_steals(&self->deques),
                     .completed = self->completed_by_leavers,
                     .rejected = self->rejected_count};
  LIST_EACH(link, &self->workers.all) {
    WorkerRecord *record = worker_at(link);
    runs_lock(record);
    stats.completed += record->runs.completed;
    stats.tasks += record->runs.count;
    runs_unlock(record);
    stats.stuck += alarms_find_stuck(record);
  }
  stats.tasks += stats.completed + stats.queued + self->helped.begun;
  stats.completed += self->helped.completed;
  size_t reports = pool->begun_reports;
  stats.tasks -= reports < stats.tasks ? reports : stats.tasks;
  stats.completed -= reports < stats.completed ? reports : stats.completed;
  pool_unlock(self);
  return stats;
}

void pool_metrics(Pool *pool, Metrics *into) {
  Scheduler *self = pool_lock(pool);
  metrics_merge(into, self->metrics_of_leavers);
  LIST_EACH(link, &self->workers.all) metrics_merge(into, worker_at(link)->worker.metrics);
  pool_unlock(self);
}

FutureList *pool_queued(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  deques_lock(&self->deques);
  FutureList *list = listing_of_waiting(self);
  deques_unlock(&self->deques);
  pool_unlock(self);
  return list;
}

/* ---- Runs of other threads ---- */

/* How long a worker has to answer, if the system runs it. */
#define INSPECTION_PATIENCE (50 * MILLISECOND)
#define INSPECTION_NAP (100 * MICROSECOND)
/* A poke may be missed. */
#define NAPS_PER_POKE 16

enum { REST_BEGUN, REST_ENDED, REST_HELD };

void worker_begin_rest(Worker *worker) {
  int expected = REST_ENDED;
  atomic_compare_exchange_strong(&worker->rest, &expected, REST_BEGUN);
}

void worker_end_rest(Worker *worker) {
  for (unsigned attempt = 0;; spin_backoff(attempt++)) {
    int found = REST_BEGUN;
    if (atomic_compare_exchange_strong(&worker->rest, &found, REST_ENDED) || found == REST_ENDED)
      return;
  }
}

static void nap(void) { parker_park(&(Parker){0}, clock_after(INSPECTION_NAP)); }

void worker_offer_rest(Worker *worker) {
  if (!worker->wanted_until) return;
  worker_begin_rest(worker);
  while (clock_now() < worker->wanted_until) nap();
  worker->wanted_until = 0;
  worker_end_rest(worker);
}

/* One worker's runs, each task with a reference. */
typedef struct {
  Worker *held; /* if the inspector holds it */
  char name[sizeof((Worker *)0)->name];
  size_t count;
  Sighting sightings[];
} WorkerSightings;

typedef struct {
  const Task *task;
  bool is_still, pokes, must_come_again, has_failed;
  Nanos began, now;
  Map seen; /* the ids of workers */
} RunInspection;

static bool is_on_this_thread(const Worker *worker) {
  const Worker *own = worker_current();
  while (own && own != worker) own = own->beneath;
  return own != NULL;
}

/* With the worker's lock held. A manual pool's task that has had no turn is not running yet. */
static size_t list_runs(WorkerRecord *record, const Task *only, WorkerSightings *into,
                        bool is_readable) {
  Link *lists[] = {&record->runs.executing, &record->runs.suspended};
  const Worker *worker = is_readable ? &record->worker : NULL;
  bool is_in_hook = record->mode == WORKER_STARTING || record->mode >= WORKER_LEAVING;
  size_t count = !only && is_in_hook && record->worker.untimed_waits % 2 == 1;
  if (count && into) into->sightings[0] = (Sighting){.worker_name = into->name, .worker = worker};
  for (int i = 0; i < 2; i++) {
    LIST_EACH(link, lists[i]) {
      Run *run = &run_at(link)->run;
      if ((only && run->task != only) || run->task->future.state & STATE_UNSTARTED) continue;
      if (into)
        into->sightings[count] =
            (Sighting){object_retain(run->task), into->name, run->claimed_at, i > 0,
                       is_readable ? run : NULL, worker};
      count++;
    }
  }
  return count;
}

/*
 * With the pool's lock. Asks the worker to rest; false if the worker has had enough time to do so.
 */
static bool ask_to_rest(const RunInspection *inspection, WorkerRecord *record) {
  Worker *worker = &record->worker;
  Nanos waited = inspection->now - inspection->began;
  if (worker->wanted_until < inspection->now) record->pokes_heard_when_wanted = worker->pokes_heard;
  bool could_answer = worker_could_answer(worker, record->pokes_heard_when_wanted);
  bool asks = waited < (could_answer ? INSPECTION_PATIENCE : STUCK_AFTER);
  worker->wanted_until = asks ? inspection->now + INSPECTION_PATIENCE : 0;
  if (asks && (inspection->pokes || waited >= INSPECTION_PATIENCE))
    UNDER_LOCK(worker->pool->link->driver->poke(worker));
  return asks;
}

/*
 * With the pool's lock and the worker's. The count of runs is known only under them, so this
 * allocates under them.
 */
static WorkerSightings *take_snapshot(RunInspection *inspection, WorkerRecord *record) {
  Worker *worker = &record->worker;
  int expected = REST_BEGUN;
  bool is_still = inspection->is_still || is_on_this_thread(worker);
  bool is_held = !is_still && atomic_compare_exchange_strong(&worker->rest, &expected, REST_HELD);
  if (!is_still && !is_held && ask_to_rest(inspection, record)) {
    inspection->must_come_again = true;
    return NULL;
  }
  WorkerSightings *snapshot;
  UNDER_LOCK(snapshot =
                 map_add(&inspection->seen, worker->id, true)
                     ? memory_alloc(sizeof *snapshot + (record->runs.count + 1) * sizeof(Sighting))
                     : NULL);
  inspection->has_failed = !snapshot;
  if (!snapshot && is_held) worker->rest = REST_BEGUN;
  if (!snapshot) return NULL;
  snapshot->held = is_held ? worker : NULL;
  memcpy(snapshot->name, worker->name, sizeof snapshot->name);
  snapshot->count = list_runs(record, inspection->task, snapshot, is_still || is_held);
  return snapshot;
}

static WorkerSightings *next_snapshot(Pool *pool, RunInspection *inspection) {
  WorkerSightings *snapshot = NULL;
  Scheduler *self = pool_lock(pool);
  inspection->must_come_again = false;
  LIST_EACH(link, &self->workers.all) {
    WorkerRecord *record = worker_at(link);
    if (map_get(&inspection->seen, record->worker.id)) continue;
    runs_lock(record);
    if (list_runs(record, inspection->task, NULL, false) > 0)
      snapshot = take_snapshot(inspection, record);
    runs_unlock(record);
    if (snapshot || inspection->has_failed) break;
  }
  pool_unlock(self);
  return snapshot;
}

bool pool_inspect(Pool *pool, const Task *task, bool is_still,
                  void (*visit)(const Sighting *sighting, void *argument), void *argument) {
  RunInspection inspection = {task, is_still, .began = clock_now()};
  for (unsigned naps = 0; !inspection.has_failed;) {
    inspection.pokes = naps % NAPS_PER_POKE == 0;
    inspection.now = clock_now();
    WorkerSightings *snapshot = next_snapshot(pool, &inspection);
    if (!snapshot && !inspection.must_come_again) break;
    if (!snapshot) {
      naps++;
      nap();
      continue;
    }
    for (size_t i = 0; i < snapshot->count; i++) visit(&snapshot->sightings[i], argument);
    if (snapshot->held) {
      snapshot->held->wanted_until = 0;
      snapshot->held->rest = REST_BEGUN;
    }
    for (size_t i = 0; i < snapshot->count; i++) object_release(snapshot->sightings[i].task);
    memory_free(snapshot);
  }
  map_clear(&inspection.seen);
  return !inspection.has_failed;
}

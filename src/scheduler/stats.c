#include "scheduler/stats.h"

#include "scheduler/alarms.h"
#include "scheduler/inbox.h"
#include "scheduler/listing.h"
#include "scheduler/lock.h"
#include "scheduler/runs.h"
#include "scheduler/workers.h"

PoolStats pool_stats(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  inbox_collect(self);
  PoolStats stats = {.sizing = self->settings.sizing,
                     .size = self->workers.size,
                     .active = self->workers.size - self->workers.idle_count,
                     .largest = self->workers.largest,
                     .queued = scheduler_waiting(self) + deques_size(&self->deques),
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
  pool_unlock(self);
  return stats;
}

void pool_metrics(Pool *pool, Metrics *into) {
  Scheduler *self = pool_lock(pool);
  metrics_merge(into, self->metrics_of_leavers);
  LIST_EACH(link, &self->workers.all) metrics_merge(into, worker_at(link)->worker.metrics);
  pool_unlock(self);
}

size_t pool_activities(Pool *pool, Activity *activities, size_t most) {
  size_t count = 0;
  Scheduler *self = pool_lock(pool);
  LIST_EACH(link, &self->workers.all) {
    WorkerRecord *record = worker_at(link);
    Link *lists[] = {&record->runs.executing, &record->runs.ready, &record->runs.suspended};
    if (count++ < most) activities[count - 1] = (Activity){&record->worker, NULL};
    runs_lock(record);
    for (int i = 0; i < 3; i++) {
      LIST_EACH(run, lists[i]) {
        if (count++ < most) activities[count - 1] = (Activity){&record->worker, &run_at(run)->run};
      }
    }
    runs_unlock(record);
  }
  pool_unlock(self);
  return count;
}

FutureList *pool_queued(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  deques_lock(&self->deques);
  FutureList *list = listing_of_waiting(self);
  deques_unlock(&self->deques);
  pool_unlock(self);
  return list;
}

#include "scheduler/stalls.h"

#include "scheduler/workers.h"

static bool is_stalled(const WorkerRecord *record) {
  const Scheduler *self = workers_scheduler(record);
  const Stall *stall = &record->stall;
  if (!mode_is_counted(record->mode)) return true;
  if (!stall->task || task_interruption(stall->task)) return false;
  if (stall->awaited) return !future_is_done(stall->awaited);
  return pool_state(&self->pool) == POOL_RUNNING && !scheduler_has_room(self);
}

static bool others_are_stalled(const Scheduler *self, const WorkerRecord *record) {
  LIST_EACH(link, &self->workers.all) {
    if (worker_at(link) != record && !is_stalled(worker_at(link))) return false;
  }
  return true;
}

StallVerdict stalls_begin(WorkerRecord *record, const Future *awaited) {
  const Scheduler *self = workers_scheduler(record);
  ASSERT_POOL_LOCKED(self);
  LIST_EACH(link, &self->workers.all) {
    if (worker_at(link)->owes_outcome) return STALL_ASK_AGAIN;
  }
  record->stall = (Stall){record->worker.active->task, awaited};
  if (scheduler_has_helper(self) || !others_are_stalled(self, NULL)) return STALL_ALLOWED;
  record->stall.task = NULL;
  return STALL_DEADLOCK;
}

bool stalls_need(const WorkerRecord *idler) {
  const Scheduler *self = workers_scheduler(idler);
  return self->queue.size > 0 && others_are_stalled(self, idler);
}

void stalls_review(Scheduler *self) {
  LIST_EACH(link, &self->workers.all) {
    if (worker_at(link)->stall.task) workers_call(worker_at(link));
  }
}

#include "scheduler/dispatch.h"

#include "scheduler/holds.h"
#include "scheduler/inbox.h"
#include "scheduler/runs.h"
#include "scheduler/workers.h"

void dispatch_drop(Scheduler *self, Task *task, Status status) {
  ASSERT_POOL_LOCKED(self);
  if (!holds_leave(self, task, false)) queue_remove(&self->queue, task);
  future_decide(&task->future, status, true);
  list_append(&self->decided, &task->future.link);
}

void dispatch_drop_all(Scheduler *self, Status status) {
  inbox_close(self);
  while (self->holds.count > 0) dispatch_drop(self, holds_task_at(self->holds.all.next), status);
  for (Task *task; (task = queue_first(&self->queue));) dispatch_drop(self, task, status);
  deques_drain(&self->deques, status, &self->decided);
}

/* Until a task is queued here, a handler may move it to another pool's queue. */
bool dispatch_take_out(Scheduler *self, Task *task) {
  if (task->deque) return task_pool(task) == &self->pool && deques_remove(&self->deques, task);
  inbox_collect(self);
  unsigned state = future_lock(&task->future);
  bool is_here = task_pool(task) == &self->pool && task->is_queued;
  future_unlock(&task->future, state);
  if (is_here) queue_remove(&self->queue, task);
  return is_here;
}

static Task *next_task(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  if (self->queue.size == 0) inbox_collect(self);
  Nanos allowed = queue_allowed_from(&self->queue);
  if (allowed != 0 && !clock_passed(allowed))
    return record->deque ? deques_steal(&self->deques, record->deque) : NULL;
  Task *task = queue_first(&self->queue);
  queue_remove(&self->queue, task);
  return task;
}

RunRecord *dispatch_take(WorkerRecord *record) {
  for (Task *task; (task = next_task(record));) {
    RunRecord *run = runs_claim(record, task);
    if (run && record->mode != WORKER_BUSY) workers_set_mode(record, WORKER_BUSY);
    if (run) return run;
    list_append(&workers_scheduler(record)->decided, &task->future.link);
  }
  return NULL;
}

bool dispatch_to_new_worker(Scheduler *self) {
  WorkerRecord *record = workers_add(self, false);
  if (record) record->handed = dispatch_take(record);
  return record != NULL;
}

/* A worker that is running `init` looks for a task afterwards, unless another is free sooner. */
static WorkerRecord *free_worker(Scheduler *self) {
  if (self->workers.spinner) return self->workers.spinner;
  LIST_EACH(link, &self->workers.idle) {
    WorkerRecord *record = idle_worker_at(link);
    if (record->mode != WORKER_STARTING || !self->pool.config.has_init) return record;
  }
  return NULL;
}

static void hand_out(Scheduler *self) {
  for (WorkerRecord *record; self->queue.size > 0 && (record = free_worker(self));) {
    record->handed = dispatch_take(record);
    if (record->handed) workers_call(record);
  }
}

/* The leader sleeps until the first task may start, and the others until further notice. */
static bool queue_needs_searcher(const Scheduler *self) {
  if (self->queue.size == 0) return false;
  return !self->workers.leader || queue_allowed_from(&self->queue) < self->workers.leader_wakes;
}

static void rouse_sleeper(Workers *workers) {
  Link *link = workers->idle.next;
  while (idle_worker_at(link)->mode != WORKER_PARKED) link = link->next;
  workers_rouse(workers->leader ? workers->leader : idle_worker_at(link));
}

static bool needs_forks(const Scheduler *self) {
  const Workers *workers = &self->workers;
  bool may_grow = workers->idle_count == 0 && workers->size < self->settings.sizing.core &&
                  pool_state(&self->pool) < POOL_STOP;
  return workers->searching_count == 0 && (workers->parked_count > 0 || may_grow);
}

static void count_spare_workers(Scheduler *self) {
  const Workers *workers = &self->workers;
  bool may_grow = workers->size < self->settings.sizing.core && pool_state(&self->pool) < POOL_STOP;
  int spare = workers->idle_count + (may_grow ? self->settings.sizing.core - workers->size : 0);
  if (self->spare_workers != spare) self->spare_workers = spare;
}

static void attend_to_forks(Scheduler *self) {
  for (;;) {
    count_spare_workers(self);
    bool is_wanted = needs_forks(self);
    if (self->wants_forks != is_wanted) self->wants_forks = is_wanted;
    stress_point();
    if (!is_wanted || (self->queue.size == 0 && deques_size(&self->deques) == 0)) return;
    if (self->workers.parked_count > 0)
      rouse_sleeper(&self->workers);
    else if (self->was_refused || !dispatch_to_new_worker(self))
      return;
  }
}

static void find_searcher(Workers *workers) {
  if (workers->spinner)
    workers_rouse(workers->spinner);
  else if (workers->searching_count == 0 && workers->parked_count > 0)
    rouse_sleeper(workers);
}

void dispatch_find_workers(Scheduler *self) {
  if (self->inbox_is_open && !inbox_may_open(self)) inbox_close(self);
  if (self->queue.size > 0 && !self->policy->is_searched(&self->settings.sizing))
    hand_out(self);
  else if (queue_needs_searcher(self))
    find_searcher(&self->workers);
  if (self->policy->takes_forks) attend_to_forks(self);
  if (!self->inbox_is_open && inbox_may_open(self)) inbox_open(self);
}

bool dispatch_is_complete(const Scheduler *self) {
  const Workers *workers = &self->workers;
  bool is_attended = workers->searching_count > 0 || workers->parked_count == 0;
  if (scheduler_waiting(self) > 0 && workers->size == 0) return false;
  return is_attended || (!self->inbox_is_open && !queue_needs_searcher(self));
}

#include "scheduler/dispatch.h"

#include <string.h>

#include "scheduler/workers.h"

/* ---- Traces ---- */

static void describe_limits(const Limits *limits, TraceOffer *offer) {
  offer->details.key = limits->key ? limits->hold_key.hash | 1 : 0;
  for (const Limiter *limiter = limits->limiter; limiter && offer->limit_count < MOST_TRACED_LIMITS;
       limiter = limiter->outer, offer->limit_count++) {
    offer->details.limits[offer->limit_count].id = limiter_owner(limiter)->id;
    offer->details.limits[offer->limit_count].most = limiter->most;
    offer->details.limits[offer->limit_count].interval = limiter->interval;
  }
}

void traces_note_offer(const Scheduler *self, Task *task, Nanos due, bool is_rejected) {
  unsigned state = future_lock(&task->future);
  future_unlock(&task->future, state | STATE_IS_TRACED);
  if (self->pool.config.only_times || (state & STATE_IS_TRACED && !is_rejected)) return;
  const TaskOptions *options = task_options(task);
  TraceOffer offer = {.pool_id = self->pool.id,
                      .pool_name = self->pool.config.name,
                      .task_name = options->name ? options->name->bytes : NULL,
                      .task = (uintptr_t)task,
                      .due = !due && task->flags & TASK_SCHEDULED ? task_extras(task)->due : due,
                      .is_rejected = is_rejected,
                      .is_repeat = state & STATE_IS_TRACED};
  if (self->pool.config.order == ORDER_PRIORITY) offer.details.priority = options->priority;
  if (options->limits) describe_limits(options->limits, &offer);
  trace_offer(&offer);
}

static void note_settings(Scheduler *self) {
  const Sizing *sizing = &self->settings.sizing;
  TracePool now = {self->workers.size,
                   sizing->core,
                   sizing->max,
                   sizing->capacity == CAPACITY_UNLIMITED ? -1 : (int64_t)sizing->capacity,
                   sizing->keep_alive,
                   trace_processors,
                   (uint8_t)self->pool.config.order,
                   (uint8_t)self->settings.rejection,
                   sizing->core_times_out,
                   sizing->grows_first};
  if (self->traced.number == trace_number && memcmp(&now, &self->traced.pool, sizeof now) == 0)
    return;
  self->traced.pool = now;
  self->traced.number = trace_number;
  trace_pool(self->pool.id, self->pool.config.name, &now);
}

void traces_note_state(Scheduler *self) {
  if (!trace_is_on()) {
    self->traced.depth = 0; /* a new trace starts from nothing */
    return;
  }
  if (!self->pool.config.only_times) note_settings(self);
  if (self->traced.depth == scheduler_waiting(self)) return;
  self->traced.depth = scheduler_waiting(self);
  trace_queue_depth(self->pool.id, self->pool.config.name, self->traced.depth);
}

/* ---- Inbox ---- */

INTERNAL_VARIABLE Link inbox_closed_marker;

/* A policy that takes posts keeps its tasks in the queue's list, in the order of arrival. */
static void queue_chain(Queue *queue, Link *newest) {
  Link *tail = queue->list.prev;
  size_t size = queue->size;
  for (Link *link = newest, *older; link; link = older) {
    older = link->next;
    list_insert_after(tail, link);
    ((Task *)future_of(link))->is_queued = true;
    size++;
  }
  queue_set_size(queue, size);
}

void inbox_collect(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  stress_point();
  if (self->inbox_is_open && self->inbox)
    queue_chain(&self->queue, atomic_exchange(&self->inbox, NULL));
}

void inbox_close(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  stress_point();
  if (!self->inbox_is_open) return;
  self->inbox_is_open = false;
  queue_chain(&self->queue, atomic_exchange(&self->inbox, INBOX_CLOSED));
}

bool inbox_may_open(const Scheduler *self) {
  const Workers *workers = &self->workers;
  const Sizing *sizing = &self->settings.sizing;
  return (workers->parked_count == 0 || workers->searching_count > 0) &&
         self->policy->takes_posts && workers->stuck_count == workers->replaced_count &&
         workers->size >= (sizing->grows_first ? sizing->max : sizing->core) && workers->size > 0 &&
         pool_state(&self->pool) == POOL_RUNNING && !trace_is_on() &&
         self->policy->is_searched(&self->settings.sizing);
}

static void inbox_open(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  stress_point();
  self->inbox_is_open = true;
  atomic_store_explicit(&self->inbox, NULL, memory_order_release);
}

/* ---- Admission ---- */

void admission_discard(Scheduler *self, Task *task, Status status) {
  ASSERT_POOL_LOCKED(self);
  if (future_decide(&task->future, status, true))
    list_append(&self->decided, &((Future *)object_retain(task))->link);
}

static AdmissionResult enqueue(Scheduler *self, Task *task) {
  if (!queue_push(&self->queue, task)) return ADMISSION_NO_MEMORY;
  scheduler_note_change(self);
  object_retain(task);
  return ADMITTED;
}

static bool start_worker_with(Scheduler *self, Task *task) {
  WorkerRecord *record = workers_add(self, false);
  if (!record || !(record->handed = runs_claim(record, task))) return record != NULL;
  object_retain(task);
  workers_set_mode(record, WORKER_BUSY);
  return true;
}

/* Without a new worker, a task may wait for one that exists; with none it would hang. */
static bool may_wait_instead(const Scheduler *self, bool is_exempt) {
  Load load = scheduler_load(self);
  return load.workers > 0 && (is_exempt || rules_has_room(&self->settings.sizing, load));
}

/* A timer that reaches a lingering pool fares as if it had come just before the shutdown. */
static bool is_shut_out(const Scheduler *self, const Task *task) {
  return pool_state(&self->pool) != POOL_RUNNING && self->policy->outlives_shutdown &&
         !self->policy->outlives_shutdown(&self->pool.config, task);
}

static AdmissionResult place_task(Scheduler *self, Task *task, bool is_exempt) {
  switch (self->policy->place(&self->settings.sizing, scheduler_load(self))) {
  case PLACE_ON_NEW_WORKER:
    if (start_worker_with(self, task)) return ADMITTED;
    return may_wait_instead(self, is_exempt) ? enqueue(self, task) : ADMISSION_NO_MEMORY;
  case PLACE_IN_QUEUE_AND_START:
    return workers_add(self, false) || self->workers.size > 0 ? enqueue(self, task)
                                                              : ADMISSION_NO_MEMORY;
  case PLACE_NOWHERE: return is_exempt ? enqueue(self, task) : ADMISSION_FULL;
  default: return enqueue(self, task);
  }
}

/* As for a queued task there must be a worker, whose presence also keeps the watchdog. */
static AdmissionResult hold_back(Scheduler *self, Task *task, bool is_exempt) {
  if (!is_exempt && !scheduler_has_room_to_hold(self)) return ADMISSION_FULL;
  if (self->workers.size == 0 && !workers_add(self, false)) return ADMISSION_NO_MEMORY;
  scheduler_note_change(self);
  holds_add(&self->holds, task_hold(object_retain(task)),
            task->flags & TASK_SCHEDULED ? task->ready_since : 0);
  return ADMITTED;
}

AdmissionResult admission_admit(Scheduler *self, Task *task, bool is_exempt) {
  if (is_shut_out(self, task)) admission_discard(self, task, STATUS_SHUT_OUT);
  if (task_is_done(task)) return ADMITTED;
  if (!(task->flags & TASK_LIMITED)) return place_task(self, task, is_exempt);
  if (scheduler_would_hold(self, task)) return hold_back(self, task, is_exempt);
  AdmissionResult result = place_task(self, task, is_exempt);
  if (result == ADMITTED) holds_pass(&self->holds, task_hold(task));
  return result;
}

/* An admitted task has a second reference, which keeps it when the first is dropped here. */
void admission_admit_released(Scheduler *self) {
  for (Task *task; (task = task_of_hold(holds_take_released(&self->holds)));) {
    if (!task_is_done(task) && place_task(self, task, true) == ADMITTED &&
        (task->is_queued || task_run(task))) {
      atomic_fetch_sub(&task->future.object.references, 1);
      continue;
    }
    scheduler_leave_holds(self, task, false);
    future_decide(&task->future, STATUS_NO_MEMORY, true);
    list_append(&self->decided, &task->future.link);
  }
}

/*
 * A fixed rate keeps to multiples of its period after the first due time, even when it skips runs.
 */
static Nanos next_due(const Extras *extras) {
  const TaskOptions *options = &extras->options;
  Nanos due = extras->due;
  if (!options->fixed_rate) return clock_after(options->period);
  if (options->skips_missed_runs)
    due += nanos_max(clock_now() - due, 0) / options->period * options->period;
  return nanos_add(due, options->period);
}

/* A task that is tried again keeps its key, and so its place before the key's later tasks. */
Status admission_repeat(Scheduler *self, Run *run, Message **stale_result) {
  Task *task = run->task;
  Nanos pause = run->retry_pause;
  scheduler_note_change(self);
  Extras *extras = (Extras *)(task + 1);
  bool is_retry = !extras->options.period;
  ASSERT(extras == task_extras(task));
  if (!is_retry) extras->due = next_due(extras);
  if (pool_state(&self->pool) >= POOL_STOP || is_shut_out(self, task) ||
      !run_rewind(run, stale_result))
    return STATUS_SHUT_OUT;
  admission_stamp(self, task);
  if (trace_is_on()) traces_note_offer(self, task, is_retry ? clock_after(pause) : 0, false);
  if (!(task->flags & TASK_LIMITED))
    return queue_push(&self->queue, task) ? STATUS_PENDING : STATUS_NO_MEMORY;
  scheduler_leave_holds(self, task, is_retry);
  task_extras(task)->failures += is_retry;
  holds_add(&self->holds, task_hold(task), is_retry ? clock_after(pause) : extras->due);
  return STATUS_PENDING;
}

Status admission_take_back(Scheduler *self, Run *run, Message **stale_result) {
  Task *task = run->task;
  if (pool_state(&self->pool) >= POOL_STOP || task_interruption(task) ||
      !may_wait_instead(self, task->flags & TASK_EXEMPT) || !run_rewind(run, stale_result))
    return STATUS_NO_THREAD;
  bool is_queued = task->deque ? deques_push(&self->deques, task) : queue_push(&self->queue, task);
  return is_queued ? STATUS_PENDING : STATUS_NO_MEMORY;
}

/* ---- Dispatch ---- */

void dispatch_drop(Scheduler *self, Task *task, Status status) {
  ASSERT_POOL_LOCKED(self);
  if (!task_is_held(task)) queue_remove(&self->queue, task);
  scheduler_leave_holds(self, task, false);
  future_decide(&task->future, status, true);
  list_append(&self->decided, &task->future.link);
}

void dispatch_drop_all(Scheduler *self, Status status) {
  inbox_close(self);
  while (self->holds.count > 0)
    dispatch_drop(self, task_of_hold(hold_at(self->holds.all.next)), status);
  for (Task *task; (task = queue_first(&self->queue));) dispatch_drop(self, task, status);
  deques_drain(&self->deques, status, &self->decided);
}

/* Until a task is queued here, a rejection handler may move it to another pool's queue. */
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

/*
 * The leader is the worker that sleeps until the first task may start. The others sleep until they
 * are woken.
 */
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

/* ---- Listing ---- */

static bool add_to_list(Task *task, void *argument) {
  FutureList *list = argument;
  if (!task_options(task)->is_report) list->items[list->count++] = object_retain(task);
  return true;
}

FutureList *listing_of_waiting(Scheduler *self) {
  FutureList *list;
  inbox_collect(self);
  /* Only under the lock is the count known. */
  UNDER_LOCK(list = future_list_new(scheduler_waiting(self) + deques_size(&self->deques)));
  if (!list) return NULL;
  self->policy->visit(&self->queue, add_to_list, list);
  deques_visit(&self->deques, add_to_list, list);
  LIST_EACH(link, &self->holds.all) add_to_list(task_of_hold(hold_at(link)), list);
  return list;
}

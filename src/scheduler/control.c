#include "scheduler/control.h"

#include "base/footprint.h"
#include "scheduler/alarms.h"
#include "scheduler/deadlock.h"
#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/queue.h"
#include "scheduler/workers.h"
#include <string.h>

/* ---- Settings ---- */

static _Atomic uint64_t last_pool_id;

static size_t pool_bytes(const PoolConfig *config) {
  return sizeof(Scheduler) + (config->metrics ? sizeof(Metrics) : 0);
}

static void pool_clear(Object *object) {
  Scheduler *self = (Scheduler *)object;
  ASSERT(self->workers.attached == 0 && self->reservation_count == 0 &&
         self->holds.keys.count == 0);
  footprint_remove(pool_bytes(&self->pool.config));
  queue_free(&self->queue);
  spare_blocks_free(&self->spare_tasks);
  holds_free(&self->holds);
  memory_free(self->deques.all);
  object_release(self->settings.handler);
  object_release(self->pool.config.blueprint);
  object_release(self->pool.link);
}

static const ObjectType POOL = {KIND_POOL, .clear = pool_clear};

static Nanos time_for_holds(const Holds *holds) { return (void)holds, clock_now(); }

static void init_scheduler(Scheduler *self, const Settings *settings) {
  monitor_init(&self->monitor, LOCK_POOL);
  queue_init(&self->queue, self->pool.config.order);
  self->policy = self->queue.policy;
  self->inbox = INBOX_CLOSED;
  self->leases = 1;
  self->settings = *settings;
  object_retain(settings->handler);
  workers_init(&self->workers);
  alarms_init(self);
  list_init(&self->room_waiters);
  list_init(&self->hold_waiters);
  list_init(&self->termination_waiters);
  list_init(&self->quiescence_waiters);
  list_init(&self->reservations);
  holds_init(&self->holds, time_for_holds);
  list_init(&self->starts);
  list_init(&self->decided);
  if (self->pool.config.metrics) self->metrics_of_leavers = (Metrics *)(self + 1);
}

Pool *pool_new(DriverLink *link, const PoolConfig *config, const Settings *settings) {
  Pool *pool = object_new(&POOL, pool_bytes(config));
  if (!pool) return NULL;
  Scheduler *self = scheduler_of(pool);
  footprint_add(pool_bytes(config));
  pool->config = *config;
  object_retain(config->blueprint);
  pool->link = object_retain(link);
  pool->id = ++last_pool_id;
  init_scheduler(self, settings);
  if (!self->policy->takes_forks ||
      deques_init(&self->deques, settings->sizing.max + rules_most_replaced(&settings->sizing)))
    return pool;
  object_release(pool);
  return NULL;
}

/*
 * A collector may finalize a real pool's handle during a simulation. What the pool then does must
 * happen in real time. A simulation's own pools do nothing, since it holds a lease on each.
 */
static void change_leases(Pool *pool, bool adds) {
  VirtualSystem *system = virtual_current();
  if (object_is_across_simulation(pool)) virtual_enter(NULL);
  Scheduler *self = pool_lock(pool);
  ASSERT(adds || self->leases > 0);
  self->leases = adds ? self->leases + 1 : self->leases - 1;
  pool_unlock(self);
  virtual_enter(system);
}

void pool_lease(Pool *pool) { change_leases(object_retain(pool), true); }

void pool_end_lease(Pool *pool) {
  if (object_is_stale(pool)) return;
  change_leases(pool, false);
  object_release(pool);
}

Settings pool_settings(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  Settings settings = self->settings;
  object_retain(settings.handler);
  pool_unlock(self);
  return settings;
}

static Sizing changed_sizing(Sizing sizing, const Sizing *changes, unsigned fields) {
  if (fields & SET_CORE) sizing.core = changes->core;
  if (fields & SET_MAX) sizing.max = changes->max;
  if (fields & SET_CAPACITY) sizing.capacity = changes->capacity;
  if (fields & SET_KEEP_ALIVE) sizing.keep_alive = changes->keep_alive;
  if (fields & SET_CORE_TIMEOUT) sizing.core_times_out = changes->core_times_out;
  return sizing;
}

static const char *check_change(const Scheduler *self, const Sizing *wanted, unsigned fields) {
  if (self->pool.config.fixed_size && fields & (SET_CORE | SET_MAX))
    return pool_steals(&self->pool) ? "a work-stealing pool cannot be resized"
                                    : "a single-thread executor cannot be resized";
  if (fields & SET_CAPACITY && (!self->policy->has_capacity || self->settings.sizing.capacity == 0))
    return "queueCapacity applies to linked, array and priority queues only";
  return rules_check(wanted);
}

static void start_workers_for_queue(Scheduler *self, int most) {
  for (size_t waiting = self->queue.size; most > 0 && waiting > 0; most--, waiting--)
    if (self->workers.size >= self->settings.sizing.core || !dispatch_to_new_worker(self)) return;
}

static void resize(Scheduler *self, Sizing sizing) {
  Sizing old = self->settings.sizing;
  int size = self->workers.size;
  inbox_close(self);
  self->settings.sizing = sizing;
  if ((sizing.core != old.core && size > sizing.core) || size > sizing.max ||
      sizing.keep_alive < old.keep_alive || sizing.core_times_out != old.core_times_out) {
    self->workers.idle_epoch++;
    workers_rouse_all(self);
  }
  start_workers_for_queue(self, sizing.core - old.core);
}

const char *pool_configure(Pool *pool, const Settings *changes, unsigned fields) {
  Object *replaced = NULL;
  Scheduler *self = pool_lock(pool);
  Sizing sizing = changed_sizing(self->settings.sizing, &changes->sizing, fields);
  const char *problem = check_change(self, &sizing, fields);
  if (!problem) resize(self, sizing);
  if (!problem && fields & SET_HANDLER) {
    replaced = self->settings.handler;
    self->settings.rejection = changes->rejection;
    self->settings.handler = object_retain(changes->handler);
    self->settings.handler_leases = changes->handler_leases;
  }
  pool_unlock(self);
  object_release(replaced);
  return problem;
}

static bool add_core_worker(Scheduler *self) {
  return self->workers.size < self->settings.sizing.core &&
         (pool_state(&self->pool) == POOL_RUNNING || self->queue.size > 0) &&
         workers_add(self, false);
}

/* Starts one worker at a time, since only the unlock shows whether the system gives a thread. */
int pool_prestart(Pool *pool, int most) {
  int started = 0;
  Scheduler *self = pool_lock(pool);
  for (uint64_t refusals = self->workers.refusals; started < most && add_core_worker(self);
       started++) {
    pool_unlock(self);
    pool_lock(pool);
    if (self->workers.refusals != refusals) break;
  }
  pool_unlock(self);
  return started;
}

/* ---- Shutdown ---- */

static Future *reserved_at(Link *link) {
  return &CONTAINER_OF(link, Continuation, reservation)->task->future;
}

/* With the lock held: the continuations whose inputs need more than this pool. NULL for none. */
static FutureList *list_foreign_reservations(Scheduler *self) {
  FutureList *list = NULL;
  LIST_EACH(link, &self->reservations) {
    if (!(reserved_at(link)->state & STATE_FOREIGN)) continue;
    /* Only under the lock is the count known. */
    if (!list) UNDER_LOCK(list = future_list_new(self->reservation_count));
    if (!list) break;
    list->items[list->count++] = object_retain(reserved_at(link));
  }
  return list;
}

/*
 * A continuation of a task that never falls due would hold off termination, so it is cancelled too.
 */
bool pool_shutdown(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  self->is_lingering = false;
  lifecycle_shut_down(self);
  FutureList *foreign = list_foreign_reservations(self);
  pool_unlock(self);
  if (!foreign) return false;
  WaitGraph graph = {.kind = GRAPH_OF_TIMERS};
  for (size_t i = 0; i < foreign->count; i++) {
    Future *future = foreign->items[i];
    if (wait_graph_never_finishes(&graph, future) && future_decide(future, STATUS_SHUT_OUT, true))
      future_publish(future);
  }
  wait_graph_free(&graph);
  object_release(foreign);
  return true;
}

/* A task that another thread cancelled first has lost its values, and does not count as drained. */
static void keep_only_drained(FutureList *list) {
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++) {
    if (future_status(list->items[i]) == STATUS_DRAINED)
      list->items[kept++] = list->items[i];
    else
      object_release(list->items[i]);
  }
  list->count = kept;
}

/*
 * Cancels the continuations whose inputs need more than this pool, and so may never end. A
 * continuation that is on its way to the queue is no longer marked as foreign (submit.c).
 */
static void give_up_reservations(Scheduler *self) {
  LIST_EACH(link, &self->reservations) {
    Future *future = reserved_at(link);
    unsigned state = future_lock(future);
    bool gives_up = state & STATE_FOREIGN && status_in(state) == STATUS_PENDING;
    future_unlock(future, gives_up ? with_status(state, STATUS_SHUT_OUT) : state);
    if (gives_up) list_append(&self->decided, &((Future *)object_retain(future))->link);
  }
}

static bool stop(Scheduler *self, FutureList **drained) {
  inbox_close(self);
  deques_lock(&self->deques);
  bool stops = !drained || (*drained = listing_of_waiting(self));
  if (stops) {
    lifecycle_advance(self, POOL_STOP);
    dispatch_drop_all(self, STATUS_DRAINED);
  }
  deques_unlock(&self->deques);
  scheduler_note_change(self);
  if (stops) give_up_reservations(self);
  if (stops) alarms_interrupt_all(self, false);
  return stops;
}

bool pool_shutdown_now(Pool *pool, FutureList **drained) {
  Scheduler *self = pool_lock(pool);
  bool has_stopped = stop(self, drained);
  pool_unlock(self);
  if (has_stopped && drained) keep_only_drained(*drained);
  return has_stopped;
}

bool pool_only_tidies(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  bool only_tidies = self->has_added_tidier;
  pool_unlock(self);
  return only_tidies;
}

bool pool_has_terminated(Pool *pool, Waiter *waiter) {
  if (pool_state(pool) == POOL_TERMINATED || !waiter) return pool_state(pool) == POOL_TERMINATED;
  Scheduler *self = pool_lock(pool);
  bool has_terminated = pool_state(pool) == POOL_TERMINATED;
  if (!has_terminated) pool_enlist(self, &self->termination_waiters, waiter);
  pool_unlock(self);
  return has_terminated;
}

static void begin_closing(Scheduler *self) {
  if (self->pool.link->leaves_stuck_workers && self->alarms.closing_since == NEVER)
    self->alarms.closing_since = clock_now();
}

void pool_begin_closing(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  begin_closing(self);
  pool_unlock_unchanged(self);
}

bool pool_is_given_up(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  bool is_given_up = self->is_given_up;
  pool_unlock_unchanged(self);
  return is_given_up;
}

bool pool_take_left_worker(Pool *pool, LeftWorker *left) {
  Scheduler *self = pool_lock(pool);
  WorkerRecord *found = NULL;
  LIST_EACH(link, &self->workers.all) {
    if (!found && worker_at(link)->is_left && !worker_at(link)->is_named) found = worker_at(link);
  }
  if (found) {
    found->is_named = true;
    memcpy(left->name, found->worker.name, sizeof left->name);
    runs_lock(found);
    left->task_name =
        runs_top(found) ? object_retain(task_options(runs_top(found)->task)->name) : NULL;
    runs_unlock(found);
  }
  pool_unlock_unchanged(self);
  return found != NULL;
}

bool pool_is_quiescent(Pool *pool, Waiter *waiter) {
  Scheduler *self = pool_lock(pool);
  bool is_quiescent = lifecycle_is_quiescent(self);
  if (!is_quiescent) pool_enlist(self, &self->quiescence_waiters, waiter);
  pool_unlock(self);
  return is_quiescent;
}

static bool note_if_unreferenced(Task *task, void *list) {
  if (task->future.object.references == 1) list_append(list, &task->future.link);
  return true;
}

/* A queue of timers is a heap, so the links of its tasks are free. */
size_t pool_drop_unreferenced(Pool *pool) {
  Link unreferenced;
  list_init(&unreferenced);
  ASSERT(pool->config.only_times);
  Scheduler *self = pool_lock(pool);
  self->policy->visit(&self->queue, note_if_unreferenced, &unreferenced);
  for (Future *timer; (timer = future_of(list_pop(&unreferenced)));)
    dispatch_drop(self, (Task *)timer, STATUS_CANCELLED);
  size_t left = self->queue.size;
  pool_unlock(self);
  return left;
}

static bool pass_if_unheard(Task *task, void *is_heard) {
  if (task_extras(task)->due == NEVER) return false;
  return !(*(bool *)is_heard = future_has_listeners(&task->future));
}

/* A task that never falls due is no work, and neither is a timer that nobody listens to. */
static bool has_queued_work(Scheduler *self) {
  bool is_heard = false;
  if (!self->pool.config.only_times) return queue_allowed_from(&self->queue) != NEVER;
  self->policy->visit(&self->queue, pass_if_unheard, &is_heard);
  return is_heard;
}

static bool could_start_blindly(const Scheduler *self, const WorkerRecord *record) {
  return record->sleeps_full && self->queue.size + deques_size(&self->deques) > 0;
}

/*
 * A worker that wakes raises `untimed_waits` before it clears its signal, so the signal is read
 * first.
 */
static void survey_worker(Scheduler *self, const WorkerRecord *record, Survey *survey) {
  if (record->is_left) return;
  bool is_signalled = record->call.link.next || parker_is_signalled(&record->worker.sleeper.parker);
  stress_point();
  unsigned waits = record->worker.untimed_waits;
  survey->progress += waits;
  if (waits % 2 == 0 || is_signalled)
    survey->working++;
  else if (record->mode != WORKER_PARKED || record->is_idle_with_runs)
    survey->blocked++;
  else if (self->pool.config.only_times)
    survey->timers_heard += has_queued_work(self);
  else
    survey->working += has_queued_work(self);
  survey->may_resume += record->mode == WORKER_PARKED && record->idle_deadline != NEVER &&
                        self->pool.config.has_finalize;
  survey->full += could_start_blindly(self, record);
}

static void survey_daemon(Scheduler *self, Survey *survey) {
  bool is_responsive = list_is_empty(&self->workers.all);
  LIST_EACH(link, &self->workers.all) is_responsive |= !alarms_find_stuck(worker_at(link));
  survey->daemons++;
  survey->responsive_daemons += is_responsive;
}

static void note_progress(const Scheduler *self, Survey *survey) {
  survey->pools++;
  survey->progress += self->pool.id + (uint64_t)self->workers.last_number +
                      self->completed_by_leavers + self->helped.begun;
}

static void survey_ordinary(Scheduler *self, Survey *survey) {
  inbox_collect(self);
  survey->may_resume += alarms_due(self) != NEVER && !list_is_empty(&self->workers.all);
  survey->working += holds_due(&self->holds) != NEVER || scheduler_has_helper(self);
  survey->working += self->alarms.rounds % 2 == 1;
  survey->progress += self->alarms.rounds;
  bool has_waiting = self->reservation_count + scheduler_waiting(self) > 0;
  *(self->pool.config.only_times ? &survey->timers : &survey->blocked) += has_waiting;
  survey->lingering += self->is_lingering;
  survey->working += list_is_empty(&self->workers.all) && lifecycle_is_drained(self);
  LIST_EACH(link, &self->workers.all) survey_worker(self, worker_at(link), survey);
}

void pool_survey(Pool *pool, bool stops, Survey *survey) {
  Scheduler *self = pool_lock(pool);
  if ((stops || pool->config.daemon) && self->alarms.next_halt == NEVER) stop(self, NULL);
  self->is_lingering |= pool_state(pool) == POOL_RUNNING;
  lifecycle_shut_down(self);
  note_progress(self, survey);
  if (!pool->config.daemon) begin_closing(self);
  if (pool->config.daemon)
    survey_daemon(self, survey);
  else if (self->is_given_up)
    survey->daemons++;
  else
    survey_ordinary(self, survey);
  pool_unlock(self);
}

/*
 * A pool that has been refused a thread asks again at each unlock. It must do so before the look.
 */
void pool_observe(Pool *pool, Survey *survey) {
  Scheduler *self = pool_lock(pool);
  if (self->workers.refusals > 0) {
    pool_unlock(self);
    pool_lock(pool)->was_refused = true;
  }
  note_progress(self, survey);
  survey_ordinary(self, survey);
  pool_unlock(self);
}

void pool_start_blindly(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  LIST_EACH(link, &self->workers.all) {
    WorkerRecord *record = worker_at(link);
    if (!could_start_blindly(self, record)) continue;
    record->is_last_hope = true;
    monitor_wake(&self->monitor, &record->call);
  }
  pool_unlock(self);
}

void pool_stop_lingering(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  self->is_lingering = false;
  pool_unlock(self);
}

void pool_break_waits(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  if (pool->config.only_times) dispatch_drop_all(self, STATUS_SHUT_OUT);
  give_up_reservations(self);
  alarms_interrupt_all(self, true);
  pool_unlock(self);
}

/* ---- Watchdog ---- */

Sleeper *watchdog_sleeper(Pool *pool) { return &scheduler_of(pool)->alarms.sleeper; }

static void dismiss(Scheduler *self) {
  self->alarms.has_watchdog = false;
  self->alarms.watchdog_wakes = NEVER;
}

bool watchdog_inspect(Pool *pool, Nanos *next, Link *superseded) {
  Scheduler *self = pool_lock(pool);
  bool is_needed = !list_is_empty(&self->workers.all);
  if (is_needed) {
    alarms_ring(self);
    *next = self->alarms.watchdog_wakes = alarms_due(self);
  } else {
    dismiss(self);
  }
  self->alarms.rounds++;
  TaskSet *orphans = self->alarms.orphans;
  self->alarms.orphans = NULL;
  list_splice(superseded, &self->alarms.superseded);
  pool_unlock(self);
  for (TaskSet *set; (set = task_set_pop(&orphans, false)); object_release(set))
    task_set_stop(set, CAUSE_BULK_CALL);
  self->alarms.rounds++;
  return is_needed;
}

static void detach(Scheduler *self) {
  self->workers.attached--;
  pool_unlock(self);
  object_release(self);
}

void watchdog_exit(Pool *pool) { detach(pool_lock(pool)); }

void watchdog_refused(Pool *pool) {
  Scheduler *self = pool_lock(pool);
  dismiss(self);
  self->was_refused = true;
  alarms_give_up(self);
  for (Task *task; (task = task_of_hold(holds_first_timed(&self->holds)));)
    dispatch_drop(self, task, STATUS_NO_WATCHDOG);
  detach(self);
}

void watchdog_start_timing(Run *run) {
  const TaskOptions *options = task_options(run->task);
  Nanos limit = options->time_limit ? clock_after(options->time_limit) : NEVER;
  if (options->expires) limit = nanos_min(limit, options->expiry);
  Scheduler *self = pool_lock(run->worker->pool);
  runs_lock(record_of(run->worker));
  alarms_set_limit(run_record(run), limit);
  runs_unlock(record_of(run->worker));
  pool_unlock(self);
}

void watchdog_interrupt(Task *task, Status reason) {
  Scheduler *self = pool_lock(task_pool(task));
  alarms_interrupt_task(self, task, reason);
  pool_unlock(self);
}

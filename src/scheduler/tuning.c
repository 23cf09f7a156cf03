#include "scheduler/tuning.h"

#include "base/footprint.h"
#include "scheduler/alarms.h"
#include "scheduler/dispatch.h"
#include "scheduler/inbox.h"
#include "scheduler/lock.h"
#include "scheduler/policies.h"
#include "scheduler/workers.h"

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
  memory_free(self->holds.keys.buckets);
  memory_free(self->deques.all);
  object_release(self->settings.handler);
  object_release(self->pool.config.blueprint);
  object_release(self->pool.link);
}

static const ObjectType POOL = {KIND_POOL, false, .clear = pool_clear};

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
  list_init(&self->reservations);
  list_init(&self->holds.all);
  list_init(&self->holds.released);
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
  if (!self->policy->takes_forks || deques_init(&self->deques, settings->sizing.max)) return pool;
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

/* One at a time, since only the unlock shows whether the system gives a thread. */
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

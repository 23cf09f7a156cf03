/* Making, tuning and inspecting a pool. Its other parts: submit.c, dispatch.c, shutdown.c. */
#include "core/pool.h"

#include "base/footprint.h"
#include "core/dispatch.h"
#include "core/group.h"
#include "core/stealing.h"
#include "core/watchdog.h"
#include "platform/thread.h"

#include <inttypes.h>
#include <stdio.h>

static _Atomic uint64_t last_pool_id, last_unnamed_pool;

static size_t pool_footprint(const PoolConfig *config) {
  return sizeof(Pool) + (config->metrics ? sizeof(Metrics) : 0);
}

static void pool_clear(Object *object) {
  Pool *pool = (Pool *)object;
  footprint_remove(pool_footprint(&pool->config));
  heap_free(&pool->queue.heap);
  memory_free(pool->deques);
  memory_free(pool->metrics_of_leavers);
  object_release(pool->settings.handler);
  object_release(pool->config.blueprint);
  object_release(pool->group);
}

static const ObjectType POOL = {KIND_POOL, false, pool_clear};

static void init_pool(Pool *pool, PoolGroup *group, const PoolConfig *config) {
  pool->config = *config;
  pool->config.spin = config->spin && processors_allowed() > 1;
  pool->group = object_retain(group);
  pool->id = ++last_pool_id;
  if (!config->name[0])
    snprintf(pool->config.name, sizeof config->name, "pool-%" PRIu64 "-thread",
             ++last_unnamed_pool);
  object_retain(config->blueprint);
  footprint_add(pool_footprint(config));
  pool->leases = 1;
  pool->alarm = pool->next_halt = NEVER;
  pool->inbox = INBOX_CLOSED;
  queue_init(&pool->queue, config->order);
  list_init(&pool->workers);
  list_init(&pool->idle_workers);
  list_init(&pool->room_waiters);
  list_init(&pool->termination_waiters);
  list_init(&pool->dropped);
}

Pool *pool_new(PoolGroup *group, const PoolConfig *config, const Settings *settings) {
  Pool *pool = object_new(&POOL, sizeof *pool);
  if (!pool) return NULL;
  init_pool(pool, group, config);
  pool->settings = *settings;
  object_retain(settings->handler);
  if (config->stealing) pool->deques = deques_new(settings->sizing.max);
  if (config->metrics) pool->metrics_of_leavers = memory_zeroed(sizeof(Metrics));
  if ((config->stealing && !pool->deques) || (config->metrics && !pool->metrics_of_leavers)) {
    object_release(pool);
    return NULL;
  }
  group_add(group, pool);
  return pool;
}

void pool_lease(Pool *pool) {
  object_retain(pool);
  mutex_lock(&pool->lock, LOCK_POOL);
  pool->leases++;
  mutex_unlock(&pool->lock);
}

void pool_end_lease(Pool *pool) {
  if (object_is_stale(pool)) return;
  pool_lock(pool);
  pool->leases--;
  Object *handler = shutdown_take_unused_handler(pool);
  pool_unlock(pool);
  object_release(handler);
  object_release(pool);
}

Settings pool_settings(Pool *pool) {
  mutex_lock(&pool->lock, LOCK_POOL);
  Settings settings = pool->settings;
  object_retain(settings.handler);
  mutex_unlock(&pool->lock);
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

static const char *check_change(const Pool *pool, const Sizing *wanted, unsigned fields) {
  if (pool->config.fixed_size && fields & (SET_CORE | SET_MAX))
    return pool->config.stealing ? "a work-stealing pool cannot be resized"
                                 : "a single-thread executor cannot be resized";
  if (fields & SET_CAPACITY && (pool->config.stealing || pool->config.order == ORDER_DELAY ||
                                pool->settings.sizing.capacity == 0))
    return "queueCapacity applies to linked, array and priority queues only";
  return rules_check(wanted);
}

static void start_workers_for_queue(Pool *pool, int most) {
  size_t waiting = pool->queue.size;
  for (; most > 0 && waiting > 0 && pool_size(pool) < pool->settings.sizing.core;
       most--, waiting--) {
    Worker *worker = worker_spawn(pool);
    if (!worker) return;
    worker->handed = dispatch_take(worker);
  }
}

static void resize(Pool *pool, Sizing sizing) {
  Sizing old = pool->settings.sizing;
  dispatch_close_inbox(pool);
  pool->settings.sizing = sizing;
  int size = pool_size(pool);
  if ((sizing.core != old.core && size > sizing.core) || size > sizing.max ||
      sizing.keep_alive < old.keep_alive || sizing.core_times_out != old.core_times_out) {
    pool->idle_epoch++;
    dispatch_rouse_all(pool);
  }
  start_workers_for_queue(pool, sizing.core - old.core);
}

const char *pool_configure(Pool *pool, const Settings *changes, unsigned fields) {
  Object *replaced = NULL;
  pool_lock(pool);
  Sizing sizing = changed_sizing(pool->settings.sizing, &changes->sizing, fields);
  const char *problem = check_change(pool, &sizing, fields);
  if (!problem) resize(pool, sizing);
  if (!problem && fields & SET_HANDLER) {
    replaced = pool->settings.handler;
    pool->settings.rejection = changes->rejection;
    pool->settings.handler = object_retain(changes->handler);
    pool->settings.handler_leases = changes->handler_leases;
  }
  pool_unlock(pool);
  object_release(replaced);
  return problem;
}

int pool_prestart(Pool *pool, int most) {
  int started = 0;
  pool_lock(pool);
  while (started < most && pool_size(pool) < pool->settings.sizing.core &&
         (pool_state(pool) == POOL_RUNNING || pool->queue.size > 0) && worker_spawn(pool))
    started++;
  pool_unlock(pool);
  return started;
}

void pool_reload(Pool *pool) { pool->reloads++; }

void pool_clock_moved(Pool *pool) {
  pool_lock(pool);
  dispatch_rouse_all(pool);
  pool_unlock(pool);
}

PoolStats pool_stats(Pool *pool) {
  pool_lock(pool);
  PoolStats stats = {.sizing = pool->settings.sizing,
                     .size = pool_size(pool),
                     .active = pool_size(pool) - pool->idle_count,
                     .largest = pool->largest_size,
                     .queued = pool->queue.size + deques_size(pool),
                     .completed = pool->completed_by_leavers,
                     .rejected = pool->rejected_count};
  LIST_EACH(link, &pool->workers) {
    Worker *worker = worker_of(link);
    mutex_lock(&worker->lock, LOCK_WORKER);
    stats.completed += worker->completed;
    stats.tasks += worker->running_count;
    mutex_unlock(&worker->lock);
    if (pool->watchdog) stats.stuck += watchdog_finds_stuck(worker);
  }
  stats.tasks += stats.completed + stats.queued;
  pool_unlock(pool);
  return stats;
}

void metrics_merge(Metrics *into, const Metrics *from) {
  if (!from) return;
  histogram_merge(&into->wait, &from->wait);
  histogram_merge(&into->run, &from->run);
}

void pool_metrics(Pool *pool, Metrics *into) {
  mutex_lock(&pool->lock, LOCK_POOL);
  metrics_merge(into, pool->metrics_of_leavers);
  LIST_EACH(link, &pool->workers) metrics_merge(into, worker_of(link)->metrics);
  mutex_unlock(&pool->lock);
}

static void task_list_clear(Object *object) {
  TaskList *list = (TaskList *)object;
  for (size_t i = 0; i < list->count; i++) object_release(list->tasks[i]);
}

static const ObjectType TASK_LIST = {KIND_OPAQUE, true, task_list_clear};

TaskList *task_list_new(size_t capacity) {
  return object_new(&TASK_LIST, sizeof(TaskList) + capacity * sizeof(Future *));
}

TaskList *pool_list_waiting(Pool *pool) {
  TaskList *list = task_list_new(pool->queue.size + deques_size(pool));
  if (!list) return NULL;
  queue_list(&pool->queue, list->tasks);
  list->count = pool->queue.size + deques_list(pool, list->tasks + pool->queue.size);
  for (size_t i = 0; i < list->count; i++) object_retain(list->tasks[i]);
  return list;
}

TaskList *pool_queued(Pool *pool) {
  pool_lock(pool);
  deques_lock(pool);
  TaskList *list = pool_list_waiting(pool);
  deques_unlock(pool);
  pool_unlock(pool);
  return list;
}

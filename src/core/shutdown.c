/* A pool's way from RUNNING to TERMINATED. */
#include "core/dispatch.h"
#include "core/group.h"
#include "core/stealing.h"
#include "core/watchdog.h"

static void advance(Pool *pool, RunState state) {
  if (pool_state(pool) >= state) return;
  dispatch_close_inbox(pool);
  pool->control = (unsigned)state << CONTROL_STATE_SHIFT | (unsigned)pool_size(pool);
  waiters_wake_all(&pool->room_waiters);
}

/* A task that never falls due would hold off termination for ever. */
bool shutdown_spares(const Pool *pool, const Future *task, Nanos now) {
  if (task->since == NEVER) return false;
  if (future_options(task)->period) return pool->config.keeps_periodic;
  return pool->config.keeps_delayed || task->since <= now;
}

/* Removal reorders the heap, so the losers are gathered first, by their otherwise unused links. */
static void sweep_timers(Pool *pool) {
  Nanos now = pool_now(pool);
  Link losers;
  list_init(&losers);
  for (size_t i = 0; i < pool->queue.size; i++) {
    Future *task = queue_at(&pool->queue, i);
    if (!shutdown_spares(pool, task, now)) list_append(&losers, &task->link);
  }
  for (Future *task; (task = future_of(list_pop(&losers)));)
    dispatch_drop(pool, task, STATUS_SHUT_OUT);
}

void shutdown_begin(Pool *pool) {
  if (pool_state(pool) != POOL_RUNNING) return;
  advance(pool, POOL_SHUTDOWN);
  if (pool->config.order == ORDER_DELAY) sweep_timers(pool);
}

void pool_shutdown(Pool *pool) {
  pool_lock(pool);
  pool->lingering = false;
  shutdown_begin(pool);
  pool_unlock(pool);
}

/* A task that a canceller reached first has lost its values, and is not one that this drained. */
static void keep_only_drained(TaskList *list) {
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++) {
    if (future_status(list->tasks[i]) == STATUS_DRAINED)
      list->tasks[kept++] = list->tasks[i];
    else
      object_release(list->tasks[i]);
  }
  list->count = kept;
}

static void drain(Pool *pool) {
  advance(pool, POOL_STOP);
  for (Future *task; (task = queue_head(&pool->queue));) dispatch_drop(pool, task, STATUS_DRAINED);
  deques_drain(pool);
}

bool pool_shutdown_now(Pool *pool, TaskList **drained) {
  pool_lock(pool);
  dispatch_close_inbox(pool);
  deques_lock(pool);
  bool ready = !drained || (*drained = pool_list_waiting(pool));
  if (ready) drain(pool);
  deques_unlock(pool);
  if (ready) watchdog_stop_all(pool);
  pool_unlock(pool);
  if (ready && drained) keep_only_drained(*drained);
  return ready;
}

bool shutdown_begin_tidying(Pool *pool) {
  if (pool->thread_count > 0 || pool_state(pool) >= POOL_TIDYING || !pool_is_spent(pool))
    return false;
  advance(pool, POOL_TIDYING);
  return true;
}

Object *shutdown_take_unused_handler(Pool *pool) {
  Object *handler = pool->settings.handler;
  if (pool_state(pool) != POOL_TERMINATED || pool_has_handles(pool)) return NULL;
  pool->settings = (Settings){.sizing = pool->settings.sizing, .rejection = REJECT_ABORT};
  return handler;
}

void shutdown_terminate(Pool *pool) {
  mutex_lock(&pool->lock, LOCK_POOL);
  advance(pool, POOL_TERMINATED);
  Object *handler = shutdown_take_unused_handler(pool);
  waiters_wake_all(&pool->termination_waiters);
  mutex_unlock(&pool->lock);
  object_release(handler);
  group_remove(pool->group, pool);
}

bool pool_await_termination(Pool *pool, Wait wait) {
  if (wait.until != 0 && pool->config.spin)
    for (Spin spin = {0}; pool_state(pool) != POOL_TERMINATED && spin_again(&spin);) continue;
  mutex_lock(&pool->lock, LOCK_POOL);
  if (pool_state(pool) != POOL_TERMINATED)
    waiters_wait(&pool->termination_waiters, &pool->lock, wait);
  mutex_unlock(&pool->lock);
  if (pool_state(pool) != POOL_TERMINATED) return false;
  group_join_leavers(pool->group);
  return true;
}

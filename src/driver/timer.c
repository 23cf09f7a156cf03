#include "driver/timer.h"

#include "driver/pools.h"
#include "driver/runner.h"
#include "scheduler/new_task.h"
#include "scheduler/submit.h"
#include "scheduler/tuning.h"

/* The listeners that it calls may call the host. */
#define TIMER_STACK ((size_t)1 << 20)

static void need_nothing(Worker *worker) { (void)worker; }

static Progress ring_timer(Run *run) {
  (void)run;
  return progress_ended((Outcome){.status = STATUS_OK});
}

/* Forgets the pool, if it is still the group's. */
static void forget_timers(Pool *pool) {
  PoolGroup *group = group_of(pool);
  monitor_lock(&group->monitor);
  if (group->timers == pool) group->timers = NULL;
  monitor_unlock(&group->monitor);
}

static Pool *new_timer_pool(PoolGroup *group, CompletionQueue *owner) {
  static const Runner RUNNER = {need_nothing, need_nothing, ring_timer,   need_nothing,
                                need_nothing, need_nothing, forget_timers};
  PoolConfig config = {ORDER_DELAY,        .keeps_delayed = true,
                       .only_times = true, .stack_size = TIMER_STACK,
                       .name = "timer",    .runner = &RUNNER};
  Settings settings = {.sizing = {1, 1, CAPACITY_UNLIMITED, SECOND, .core_times_out = true}};
  return pools_new(group, config, &settings, owner);
}

/* With a reference. Of two threads that each make a pool, one gives its own up. */
static Pool *timer_pool_of(PoolGroup *group, CompletionQueue *owner) {
  monitor_lock(&group->monitor);
  Pool *pool = object_retain(group->timers);
  monitor_unlock(&group->monitor);
  if (pool || !(pool = new_timer_pool(group, owner))) return pool;
  monitor_lock(&group->monitor);
  Pool *other = object_retain(group->timers);
  if (!other && pool_state(pool) != POOL_TERMINATED) group->timers = pool;
  monitor_unlock(&group->monitor);
  if (other) pool_end_lease(pool);
  return other ? other : pool;
}

/* While the group is closing, its pool may terminate at any moment, and a new pool takes over. */
Future *timer_after(PoolGroup *group, CompletionQueue *owner, Nanos duration) {
  for (;;) {
    Pool *pool = timer_pool_of(group, owner);
    Task *task =
        pool ? task_new(pool, &(Draft){.bytes = ""}, &(TaskOptions){0}, TASK_SCHEDULED) : NULL;
    if (task) task_extras(task)->due = clock_after(duration);
    Verdict verdict = task ? pool_submit_exempt(pool, task) : VERDICT_NO_MEMORY;
    if (verdict == VERDICT_SHUT_DOWN) forget_timers(pool);
    object_release(pool);
    if (verdict <= VERDICT_NO_THREAD) return &task->future;
    object_release(task);
    if (verdict != VERDICT_SHUT_DOWN) return NULL;
  }
}

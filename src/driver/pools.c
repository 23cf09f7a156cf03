#include "driver/pools.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/footprint.h"
#include "driver/execute.h"
#include "driver/manual.h"
#include "platform/signals.h"
#include "scheduler/control.h"
#include "scheduler/effects.h"
#include "scheduler/submit.h"
#include "scheduler/watchdog.h"

/* ---- Threads ---- */

/* The driver that gives each worker, and the watchdog, a thread: a real one, or a simulation's. */

INTERNAL const Driver THREAD_DRIVER;

/* After a sleep this long, work is too sparse for a spin to catch the next task. */
#define LONG_SLEEP MILLISECOND
/* Threads run out before memory does, so each weighs this much beside its Lua state. */
#define THREAD_FOOTPRINT ((size_t)256 << 10)

/* The carrier of a worker, outside a simulation. */
typedef struct {
  Thread thread;        /* immutable */
  Nanos processor_time; /* guarded by the pool's lock: the thread's, at the last poke */
} WorkerThread;

static void sleep_until_called(Worker *worker, Step step) {
  if (worker_is_called(worker)) return;
  Nanos long_from = clock_after(LONG_SLEEP);
  execute_sleep(&worker->sleeper, step.until, step.untimed);
  worker->slept_long = clock_passed(long_from);
}

static Step take_step(Worker *worker, Step step) {
  if (step.kind == STEP_RUN) return execute_report(step.run, execute_run(step.run));
  if (step.kind == STEP_SPIN)
    for (Spin spin = {0}; !worker_sees_work(worker) && spin_again(&spin);) continue;
  if (step.kind == STEP_SLEEP) sleep_until_called(worker, step);
  return worker_next(worker);
}

static void end_thread(PoolGroup *group, ThreadEnd end) {
  event_signal(&group->rests);
  object_release(group);
  footprint_remove(THREAD_FOOTPRINT);
  footprint_flush();
  group_end_thread(end);
}

static void *worker_main(void *argument) {
  Worker *worker = argument;
  PoolGroup *group = object_retain(group_of(worker->pool));
  WorkerThread self = {.thread = thread_self()};
  worker->stack_start = STACK_POSITION();
  worker->carrier = group->simulation ? NULL : &self;
  worker_act_as(worker);
  thread_mark_as_ours();
  thread_set_name(worker->name);
  if (pool_schedules(worker->pool)) thread_sharpen_timers();
  for (Step step = execute_begin(worker); step.kind != STEP_LEAVE;) step = take_step(worker, step);
  execute_leave(worker);
  worker_act_as(NULL);
  ThreadEnd end = group_note_ending(group);
  worker_exit(worker);
  end_thread(group, end);
  return NULL;
}

static void *watchdog_main(void *argument) {
  Pool *pool = argument;
  PoolGroup *group = object_retain(group_of(pool));
  thread_set_name("pool-watchdog");
  for (Nanos next; execute_watchdog(pool, &next);)
    parker_park(&watchdog_sleeper(pool)->parker, next);
  ThreadEnd end = group_note_ending(group);
  watchdog_exit(pool);
  end_thread(group, end);
  return NULL;
}

static bool start_thread(Pool *pool, void *(*body)(void *), void *argument) {
  bool has_started = group_start_thread(group_of(pool), pool->config.stack_size, body, argument);
  if (has_started) footprint_add(THREAD_FOOTPRINT);
  return has_started;
}

static bool start_worker(Worker *worker) { return start_thread(worker->pool, worker_main, worker); }
static bool start_watchdog(Pool *pool) { return start_thread(pool, watchdog_main, pool); }

static void perform(Pool *pool, Effects *effects) {
  static const Starter STARTER = {start_worker, start_watchdog};
  perform_effects(pool, effects, &STARTER);
}

/*
 * The signal's handler counts the poke. Without a signal the worker looks up by itself, whenever it
 * runs; and a simulation's thread is in a call of the library, and looks afterwards.
 */
static void signal_worker(Worker *worker) {
  WorkerThread *carrier = worker->carrier;
  if (carrier && signals_enabled())
    signals_send(carrier->thread);
  else if (!carrier || !thread_is_starved(carrier->thread, &carrier->processor_time))
    worker->pokes_heard++;
}

INTERNAL_VARIABLE const Driver THREAD_DRIVER = {perform, signal_worker};

/* ---- Making a pool ---- */

static atomic_bool all_are_manual;
static _Atomic uint64_t last_unnamed;

void pools_make_all_manual(bool all) { all_are_manual = all; }
bool pools_are_all_manual(void) { return !SYSTEM_HAS_THREADS || all_are_manual; }

static void member_clear(Object *object) {
  Member *member = (Member *)object;
  object_release(member->owner);
  object_release(member->link.group);
}

static const ObjectType MEMBER = {KIND_OPAQUE, false, .clear = member_clear};

static Member *member_new(PoolGroup *group, bool is_manual, TaskSet *owner) {
  Member *member = object_new(&MEMBER, sizeof *member);
  if (!member) return NULL;
  member->link.relay.notify = is_manual ? manual_notify : NULL;
  member->link.driver = is_manual ? &MANUAL_DRIVER : &THREAD_DRIVER;
  member->link.group = object_retain(group);
  member->link.mailbox = group->mailbox;
  member->link.changes = &group->changes;
  member->owner = is_manual ? object_retain(owner) : NULL;
  list_init(&member->carriers);
  return member;
}

/* A simulation numbers its own pools, so that one seed always gives the same names. */
Pool *pools_new(PoolGroup *group, PoolConfig config, const Settings *settings, TaskSet *owner) {
  config.manual |= pools_are_all_manual();
  if (config.manual) manual_pools_have_existed = true;
  config.spin = config.spin && !config.manual && !group->simulation && processors_allowed() > 1;
  if (!config.name[0])
    snprintf(config.name, sizeof config.name, "pool-%" PRIu64 "-thread",
             ++*(group->simulation ? &group->last_unnamed : &last_unnamed));
  bool can_have_workers = thread_set_pointer(worker_current());
  Member *member = can_have_workers ? member_new(group, config.manual, owner) : NULL;
  Pool *pool = member ? member->pool = pool_new(&member->link, &config, settings) : NULL;
  if (pool) group_add(group, member);
  object_release(member);
  return pool;
}

/* ---- Timer ---- */

/* The listeners that it calls may call the host. */
#define TIMER_STACK ((size_t)1 << 20)
#define LEAST_TIMERS_PER_SWEEP 1024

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

static Pool *new_timer_pool(PoolGroup *group, TaskSet *owner) {
  static const Runner RUNNER = {need_nothing, need_nothing, ring_timer,   need_nothing,
                                need_nothing, need_nothing, forget_timers};
  PoolConfig config = {ORDER_DELAY,        .keeps_delayed = true,
                       .only_times = true, .stack_size = TIMER_STACK,
                       .name = "timer",    .runner = &RUNNER};
  Settings settings = {.sizing = {1, 1, CAPACITY_UNLIMITED, SECOND, .core_times_out = true}};
  return pools_new(group, config, &settings, owner);
}

/* With a reference. Of two threads that each make a pool, one gives its own up. */
static Pool *timer_pool_of(PoolGroup *group, TaskSet *owner) {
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

/* A simulation keeps its timers, since when a collector drops them is not the seed's to say. */
static void drop_unneeded_timers(PoolGroup *group, Pool *pool) {
  if (group->simulation || group->timers_until_sweep-- != 0) return;
  group->timers_until_sweep = (ptrdiff_t)pool_drop_unreferenced(pool) + LEAST_TIMERS_PER_SWEEP;
}

/* While the group is closing, its pool may terminate at any moment, and a new pool takes over. */
Future *timer_after(PoolGroup *group, TaskSet *owner, Nanos duration) {
  for (;;) {
    Pool *pool = timer_pool_of(group, owner);
    Task *task =
        pool ? task_new(pool, &(Draft){.bytes = ""}, &(TaskOptions){0}, TASK_SCHEDULED) : NULL;
    if (task) task_extras(task)->due = clock_after(duration);
    Verdict verdict = task ? pool_submit_exempt(pool, task) : VERDICT_NO_MEMORY;
    if (verdict == VERDICT_SHUT_DOWN) forget_timers(pool);
    if (verdict == VERDICT_ACCEPTED) drop_unneeded_timers(group, pool);
    object_release(pool);
    if (verdict <= VERDICT_NO_THREAD) return &task->future;
    object_release(task);
    if (verdict != VERDICT_SHUT_DOWN) return NULL;
  }
}

#include "driver/threads.h"

#include "base/footprint.h"
#include "driver/execute.h"
#include "driver/group.h"
#include "driver/perform.h"
#include "platform/signals.h"
#include "scheduler/watchdog.h"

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
  wait_park(&worker->sleeper, step.until, step.untimed);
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
  group_notify_closer(group);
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
  for (Nanos next; watchdog_inspect(pool, &next);)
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

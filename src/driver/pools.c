#include "driver/pools.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/footprint.h"
#include "driver/execute.h"
#include "driver/manual.h"
#include "platform/process.h"
#include "platform/signals.h"
#include "scheduler/control.h"
#include "scheduler/submit.h"
#include "scheduler/worker.h"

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

static const ObjectType MEMBER = {KIND_OPAQUE, .clear = member_clear};

static Member *member_new(PoolGroup *group, bool is_manual, TaskSet *owner) {
  Member *member = object_new(&MEMBER, sizeof *member);
  if (!member) return NULL;
  member->link.relay.notify = is_manual ? manual_notify : NULL;
  member->link.driver = is_manual ? &MANUAL_DRIVER : &THREAD_DRIVER;
  member->link.leaves_stuck_workers = group->is_stand_alone;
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
  bool is_added = pool && group_add(group, member);
  if (!is_added) object_release(pool);
  object_release(member);
  return is_added ? pool : NULL;
}

/* ---- Timer ---- */

/* The listeners of a timer may call the host. */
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

/* Returns a reference. If two threads each make a pool at once, one of them gives its pool up. */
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

/* A simulation keeps its timers, since the seed does not control when a collector drops them. */
void timers_drop_unreferenced(PoolGroup *group) {
  monitor_lock(&group->monitor);
  Pool *pool = group->simulation ? NULL : object_retain(group->timers);
  monitor_unlock(&group->monitor);
  if (pool)
    group->timers_until_sweep = (ptrdiff_t)pool_drop_unreferenced(pool) + LEAST_TIMERS_PER_SWEEP;
  object_release(pool);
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
    if (verdict == VERDICT_ACCEPTED && group->timers_until_sweep-- == 0)
      timers_drop_unreferenced(group);
    object_release(pool);
    if (verdict <= VERDICT_NO_THREAD) return &task->future;
    object_release(task);
    if (verdict != VERDICT_SHUT_DOWN) return NULL;
  }
}

/* ---- Closing ---- */

/*
 * All pools are shut down at once, but linger until every one is at rest, so that a task which
 * hands work to another pool is not rejected merely because the script has ended. Each worker that
 * comes to rest notifies the closer, so closing takes no longer than the tasks themselves.
 */

/* How soon the closer looks again after a change other than a thread's coming to rest. */
#define CLOSING_PAUSE (10 * MILLISECOND)
/* Longer than a daemon task's cleanup may take. */
#define DAEMON_PATIENCE (3 * SECOND)
/* A task of a manual pool may make another pool, which a survey must shut down. */
#define TURNS_PER_SURVEY 256

typedef struct {
  PoolGroup *group;
  bool is_abrupt;
  Nanos patience_end;
} Closing;

static Survey survey_pools(const Closing *closing) {
  Survey survey = {0};
  for (Pool *pool = NULL; (pool = group_next_pool(closing->group, pool));)
    pool_survey(pool, closing->is_abrupt, &survey);
  survey.working += survey.timers_heard && survey.blocked; /* else no task is left to hear them */
  survey.working += survey.responsive_daemons > 0 && !clock_passed(closing->patience_end);
  return survey;
}

typedef enum { CLOSED, PUSHED_ON, MUST_WAIT } Closure;

static Closure push_on(const Closing *closing) {
  Survey first = survey_pools(closing);
  if (first.working) return MUST_WAIT;
  if (first.pools == first.daemons) return CLOSED;
  Survey second = survey_pools(closing);
  if (second.working) return MUST_WAIT;
  if (second.progress != first.progress) return PUSHED_ON;
  if (!second.lingering && !second.blocked && !second.timers) return MUST_WAIT;
  group_each_pool(closing->group, second.full        ? pool_start_blindly
                                  : second.lingering ? pool_stop_lingering
                                                     : pool_break_waits);
  return PUSHED_ON;
}

static void give_turns_or_sleep(const Closing *closing, Sleeper *sleeper, Nanos next) {
  Turns turns = {closing->group, .all = true};
  int given = 0;
  if (!clock_passed(closing->patience_end)) next = nanos_min(next, closing->patience_end);
  while (closing->group->has_had_manual_pool && given < TURNS_PER_SURVEY &&
         manual_give_turn(&turns, &next))
    given++;
  if (given == 0) parker_park(&sleeper->parker, next);
}

static void wait_until_closed(const Closing *closing, const Reminder *reminder) {
  PoolGroup *group = closing->group;
  Sleeper sleeper = {0};
  Waiter for_rests = {.sleeper = &sleeper}, for_turns = {.sleeper = &sleeper};
  Review changes = {0};
  review_start(&changes, &group->changes, &sleeper, CLOSING_PAUSE);
  for (Closure closure = PUSHED_ON; closure != CLOSED;) {
    event_watch(&group->rests, &for_rests);
    event_watch(&group->turns, &for_turns);
    review_begin(&changes);
    closure = push_on(closing);
    if (closure == MUST_WAIT)
      give_turns_or_sleep(closing, &sleeper,
                          nanos_min(review_due(&changes), reminder ? reminder->due : NEVER));
    if (closure != CLOSED && reminder && clock_passed(reminder->due)) {
      reminder->call(group, reminder->argument);
      reminder = NULL;
    }
  }
  waiter_leave(&for_rests);
  waiter_leave(&for_turns);
  review_stop(&changes);
}

/* Reporting a failure may take a task, and even a new pool. */
void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder) {
  Closing closing = {group, abruptly, clock_after(DAEMON_PATIENCE)};
  if (group->mailbox) mailbox_close(group->mailbox);
  wait_until_closed(&closing, reminder);
  /*
   * After the simulation no collector may cancel its promises' futures, and their listeners would
   * keep them alive.
   */
  if (group->promised) task_set_cancel(group->promised, false, CAUSE_DROPPED_PROMISE);
  while (failures_report_all(group)) wait_until_closed(&closing, NULL);
  Pool *stuck = group_seal(group);
  group_join_threads(group, true);
  if (stuck)
    shared_library_keep_own();
  else
    process_leave();
  object_release(stuck);
}

/*
 * explorer FIRST COUNT runs the scenarios with the seeds FIRST, FIRST + 1 and so on. In each,
 * client threads do random things to a random pool inside a simulation. The seed chooses which
 * thread goes on at every lock, unlock, park and signal, when time passes, and which allocations
 * and threads fail. So a seed that fails does so again, alone, in the same way.
 */
#ifndef EXECUTORS_STRESS /* as for the linters */
#define EXECUTORS_STRESS
#endif
#include "explored.h"

#include "../c/ledger.h"
#include "driver/manual.h"
#include "driver/pools.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STACK_SIZE ((size_t)256 << 10)
/* No scenario that comes to an end needs nearly as many. */
#define MOST_POINTS 2000000
#define MOST_INSPECTIONS 8
#define REPLAY_EVERY 50
#define STANDSTILL (30 * SECOND + 1)

Scenario scenario;
static long seed, points, switches, reports, confirmed_reports, standstills;
static int switch_odds, time_odds, clients;
static Parker last_client_gone;

/* NOLINTBEGIN(bugprone-signal-handler): nothing goes on after a crash */
static void describe_scenario(void) {
  const PoolConfig *config = &scenario.pool->config;
  printf("order %d, manual %d, at most %d workers, state %d, faults %d\n", config->order,
         config->manual, scenario.most_workers, pool_state(scenario.pool), scenario.has_faults);
  for (int i = 0; i < scenario.entry_count; i++) {
    const Entry *entry = &scenario.entries[i];
    printf("%d: body %d, %s, %d runs, status %d, %s, needs", i, entry->body,
           !entry->limits       ? "no limits"
           : entry->limits->key ? "a key"
                                : "a limiter",
           entry->runs, entry->future ? (int)future_status(entry->future) : -1,
           !entry->is_running     ? "not running"
           : entry->doubted       ? "doubts a deadlock"
           : entry->blocks_thread ? "blocks"
                                  : "may yield");
    for (int n = 0; n < MOST_NEEDS && entry->needs[n]; n++)
      printf(" %td", entry->needs[n] - scenario.entries);
    printf("\n");
  }
}

_Noreturn void fail(const char *what) {
  if (scenario.entry_count > 0) describe_scenario();
  printf("explorer: FAILED with seed %ld: %s\n", seed, what);
  fflush(stdout);
  _exit(1);
}

static void on_abort(int number) {
  (void)number;
  fail("it crashed, or an assertion failed");
}
/* NOLINTEND(bugprone-signal-handler) */

void explored_judge_report(bool is_met, uint64_t excuses) {
  if (is_met && !scenario.intervening && excuses == explored_excuses())
    fail("a deadlock was reported, and there was none");
  reports++;
  confirmed_reports += !is_met;
}

/* The semaphore and the queue are open by then, so the search has missed a deadlock. */
static void on_deadlock(void) { fail("every thread waits for ever"); }

static void open_semaphore_and_queue(void) {
  if (scenario.spare_permits) return;
  scenario.spare_permits = MOST_ENTRIES;
  semaphore_release(scenario.semaphore, MOST_ENTRIES);
  channel_close(scenario.channel);
}

/*
 * The search cannot see through a semaphore or a queue. If everything sleeps, nothing may happen.
 */
static void end_standstill(void) {
  if (time_odds == INT_MAX && group_is_asleep(group_of(scenario.pool), NULL)) {
    int ended_runs = scenario.ended_runs;
    for (Nanos end = clock_after(STANDSTILL); !clock_passed(end);)
      parker_park(&last_client_gone, end);
    if (scenario.ended_runs != ended_runs) fail("a task went on after everything had slept");
    standstills++;
  }
  open_semaphore_and_queue();
}

void stress_point(void) {
  if (!simulation_current()) return;
  if (++points > MOST_POINTS) fail("the scenario never ends");
  if (roll(switch_odds) != 0) return;
  switches++;
  note_event((uint64_t)points);
  simulation_preempt(simulation_current(), roll(time_odds) == 0);
}

static Pool *new_pool(PoolGroup *group) {
  static const size_t CAPACITIES[] = {0, 1, 2, CAPACITY_UNLIMITED, CAPACITY_UNLIMITED};
  static const Rejection HANDLERS[] = {REJECT_ABORT, REJECT_DISCARD, REJECT_DISCARD_OLDEST,
                                       REJECT_BLOCK};
  PoolConfig config = {.stack_size = STACK_SIZE, .runner = &EXPLORED_RUNNER};
  Settings settings = {.rejection = HANDLERS[roll(4)]};
  Sizing *sizing = &settings.sizing;
  config.order = roll(5) % 4;
  config.manual = roll(5) == 0;
  config.metrics = roll(16) == 0;
  config.has_terminated_hook = roll(2);
  config.has_init = roll(2);
  config.keeps_periodic = roll(2);
  config.keeps_delayed = roll(2);
  config.fixed_size = config.order == ORDER_STEALING;
  sizing->core = roll(3) + config.fixed_size;
  sizing->max = config.fixed_size ? sizing->core : sizing->core + 1 + roll(2);
  sizing->capacity = config.order < ORDER_DELAY ? CAPACITIES[roll(5)] : CAPACITY_UNLIMITED;
  sizing->keep_alive = roll(2) ? SECOND : MILLISECOND;
  sizing->core_times_out = roll(3) == 0;
  sizing->grows_first = config.order < ORDER_DELAY && roll(5) == 0;
  if (!sizing->core_times_out && roll(3) == 0) sizing->keep_alive = 0;
  scenario.most_workers = sizing->max;
  Pool *pool = pools_new(group, config, &settings, NULL);
  pool->config.spin = !config.manual && roll(4) == 0; /* which a simulation's pools never do */
  return pool;
}

static void leave(void) {
  if (--clients <= 1 && parker_signal(&last_client_gone)) parker_wake(&last_client_gone);
}

static void *client_main(void *is_host) {
  explored_client(is_host != NULL);
  if (is_host) {
    leave();
    explored_serve();
  }
  leave();
  return NULL;
}

static void plan_faults(Resource *resource, int horizon) {
  long first = 1 + roll(horizon);
  ledger_fail(resource, first, first + roll(roll(3) ? 3 : 12));
  scenario.has_faults = true;
}

/* For a continuation: whether its input has ended in the way that makes it run. */
static bool is_triggered(const Entry *entry) {
  bool recovers = task_continuation(task_of(entry->future))->role == ROLE_RECOVERS;
  return future_is_done(entry->input) && (future_status(entry->input) == STATUS_OK) != recovers;
}

static bool may_start(const Entry *entry) {
  const Task *task = task_of(entry->future);
  if (!task || task_status(task) != STATUS_PENDING || task->flags & TASK_FOR_HOST) return false;
  if (entry->limits) return task->is_queued && task_hold(task)->stage == HOLD_PASSED;
  if (entry->input) return is_triggered(entry);
  return !(task->flags & TASK_SCHEDULED) || clock_passed(task_extras(task)->due);
}

/* A suspended task has to wait while another task blocks its worker. */
static bool could_answer(const Task *task) {
  const Run *active = task_run(task)->worker->active;
  return task_interruption(task) && (!active || active == task_run(task));
}

/* While every other thread sleeps, nothing may be left that a thread could have done. */
static void inspect_at_rest(void) {
  bool has_waiting_task = false;
  for (int i = 0; i < scenario.entry_count; i++) {
    const Entry *entry = &scenario.entries[i];
    has_waiting_task |= may_start(entry);
    if (entry->is_running && entry->future && could_answer(task_of(entry->future)))
      fail("an interrupt did not wake its task");
  }
  if (!has_waiting_task || scenario.has_faults) return;
  PoolStats stats = pool_stats(scenario.pool);
  bool may_grow = stats.size == 0 || (pool_steals(scenario.pool) && stats.size < stats.sizing.core);
  if (stats.active < stats.size || may_grow) fail("a task waits although a worker could run it");
}

/* No other thread has a deadline at any of these instants. The host counts as two clients. */
static void wait_for_clients(void) {
  bool inspects = time_odds == INT_MAX && !scenario.pool->config.manual;
  for (Nanos i = 1; clients > 1; i++) {
    Nanos instant = inspects && i <= MOST_INSPECTIONS ? i * (MILLISECOND + 1) - MILLISECOND / 2
                    : scenario.spare_permits          ? NEVER
                                                      : STANDSTILL;
    parker_park(&last_client_gone, instant);
    if (instant == STANDSTILL && clock_passed(instant))
      end_standstill();
    else if (clients > 1 && clock_now() == instant)
      inspect_at_rest();
  }
  open_semaphore_and_queue();
  while (!task_set_post(scenario.completions, TAG_QUIT)) continue;
  while (clients > 0) parker_park(&last_client_gone, NEVER);
}

/* Whether the future may have ended in that way. */
static bool is_explained(const Entry *entry, Status status) {
  bool has_run = entry->runs > 0, is_periodic = entry->body == BODY_PERIODIC;
  bool may_have_run = is_periodic || retries(entry);
  if (entry->was_refused) return !has_run;
  if (entry->body == BODY_NONE) return true;
  if (entry->input && !has_run && !is_triggered(entry)) return true;
  switch (status) {
  case STATUS_OK:
    return retries(entry) ? has_run : entry->runs == (is_periodic ? PERIODIC_RUNS : 1);
  case STATUS_FAILED: return entry->runs == (retries(entry) ? ATTEMPTS : 1);
  case STATUS_TIME_LIMIT:
    if (entry->body != BODY_STUCK || !retries(entry)) return has_run;
    return entry->runs == ATTEMPTS || scenario.has_faults || scenario.is_stopped ||
           time_odds != INT_MAX;
  case STATUS_INTERRUPTED: return scenario.is_stopped;
  case STATUS_CANCELLED: return entry->was_cancelled;
  case STATUS_REMOVED: return entry->was_cancelled && (!has_run || may_have_run);
  case STATUS_DISCARDED: return !has_run || retries(entry);
  case STATUS_DRAINED: return scenario.is_stopped && (!has_run || may_have_run);
  case STATUS_SHUT_OUT:
    if (entry->input) return scenario.is_stopped || pool_schedules(scenario.pool);
    return !has_run || may_have_run;
  default: return scenario.has_faults;
  }
}

static void audit(void) {
  PoolStats stats = pool_stats(scenario.pool);
  REQUIRE(pool_state(scenario.pool) == POOL_TERMINATED && scenario.states == 0);
  REQUIRE(scenario.semaphore->permits == PERMITS + scenario.spare_permits);
  REQUIRE(channel_size(scenario.channel) == (size_t)scenario.items);
  REQUIRE(stats.size == 0 && stats.queued == 0 && stats.reserved == 0);
  REQUIRE(stats.completed == (uint64_t)scenario.ended_runs && stats.tasks == stats.completed);
  for (int i = 0; i < scenario.entry_count; i++) {
    const Entry *entry = &scenario.entries[i];
    if (!entry->future) continue;
    if (!future_is_done(entry->future)) fail("a future never settled");
    if (!is_explained(entry, future_status(entry->future))) fail("a future ended for no reason");
    note_event(future_status(entry->future));
  }
  for (; scenario.entry_count > 0; scenario.entry_count--)
    object_release(scenario.entries[scenario.entry_count - 1].future);
}

/* Returns the digest of its events. */
static uint64_t explore(void) {
  static const int SWITCH_ODDS[] = {2, 5, 15, 60}, TIME_ODDS[] = {4, 30, INT_MAX, INT_MAX};
  scenario = (Scenario){0};
  points = 0;
  Simulation *simulation = simulation_begin((uint64_t)seed);
  simulation_explore(simulation, on_deadlock);
  switch_odds = SWITCH_ODDS[roll(4)];
  time_odds = TIME_ODDS[roll(4)];
  PoolGroup *group = group_new();
  scenario.completions = task_set_new(STOP_NEVER, NULL);
  group->mailbox = mailbox_new(scenario.completions);
  scenario.pool = new_pool(group);
  scenario.scope = task_set_new(STOP_NEVER, NULL);
  scope_open(scenario.scope, &scenario.pool->object, NULL);
  scenario.semaphore = semaphore_new(PERMITS);
  scenario.channel = channel_new(1);
  explored_make_limits();
  scenario.only_retry = limits_new(NULL);
  scenario.only_retry->retry.attempts = ATTEMPTS;
  clients = 2 + roll(3);
  for (int i = clients - 1; i > 0; i--)
    REQUIRE(simulation_start_thread(simulation, STACK_SIZE, client_main, i == 1 ? &clients : NULL));
  if (roll(5) == 0) plan_faults(&ledger_blocks, 30);
  if (roll(5) == 0) plan_faults(&ledger_threads, 4);
  wait_for_clients();
  bool abruptly = roll(8) == 0;
  scenario.is_shut_down = true;
  scenario.is_stopped |= abruptly;
  scenario.intervening++;
  group_close(group, abruptly, NULL);
  audit();
  for (int i = 0; i < LIMITS_KINDS; i++) object_release(scenario.limits[i]);
  object_release(scenario.only_retry);
  object_release(scenario.scope);
  object_release(scenario.semaphore);
  object_release(scenario.channel);
  task_set_close(scenario.completions);
  object_release(scenario.completions);
  pool_end_lease(scenario.pool);
  simulation_end(simulation);
  object_release(group);
  parker_clear(&last_client_gone);
  ledger_fail(&ledger_blocks, 0, 0);
  ledger_fail(&ledger_threads, 0, 0);
  if (ledger_threads.live != 0) fail("a thread was not joined");
  if (ledger_blocks.live != 0) fail("memory leaked");
  return scenario.digest;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  long first = strtol(argv[1], NULL, 10), count = strtol(argv[2], NULL, 10), faulty = 0;
  signal(SIGABRT, on_abort);
  signal(SIGSEGV, on_abort);
  ledger_install();
  manual_pools_have_existed = true; /* or a seed would depend on the seeds before it */
  for (seed = first; seed < first + count; seed++) {
    uint64_t digest = explore();
    faulty += scenario.has_faults;
    if (seed % REPLAY_EVERY == 0 && explore() != digest) fail("the replay took another course");
  }
  printf("explorer: seeds %ld to %ld passed, %ld of them with faults; %ld chosen switches\n", first,
         seed - 1, faulty, switches);
  printf("explorer: %ld deadlocks reported, of which %ld lasted and the rest were ended from "
         "outside; %ld standstills\n",
         reports, confirmed_reports, standstills);
  return 0;
}

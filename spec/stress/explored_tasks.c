/* The explorer's tasks, and the runner that stands in for Lua's. */
#include "explored.h"

#include "driver/execute.h"
#include "scheduler/inspect.h"
#include "scheduler/submit.h"
#include "scheduler/watchdog.h"

#include <string.h>

Task *explored_task(Body body, const TaskOptions *options, unsigned flags, Entry **entry) {
  if (scenario.entry_count == MOST_ENTRIES) return NULL;
  int index = scenario.entry_count++;
  *entry = &scenario.entries[index];
  **entry = (Entry){.body = body, .limits = options ? options->limits : NULL};
  return task_new(scenario.pool, &(Draft){.bytes = &index, .size = sizeof index}, options, flags);
}

Entry *explored_entry(void) {
  Entry *entry = scenario.entry_count ? &scenario.entries[roll(scenario.entry_count)] : NULL;
  return entry && entry->future ? entry : NULL;
}

void explored_record(Entry *entry, Task *task, Verdict verdict) {
  REQUIRE(scenario.has_faults || (verdict != VERDICT_NO_MEMORY && verdict != VERDICT_NO_THREAD));
  REQUIRE(scenario.is_shut_down || verdict != VERDICT_SHUT_DOWN);
  entry->was_refused = verdict != VERDICT_ACCEPTED;
  if (entry->was_refused) future_settle(&task->future, STATUS_DISCARDED);
  entry->future = &task->future;
}

static const Entry *fork_child(Worker *worker) {
  Entry *entry;
  Task *task = explored_task(roll(3) ? roll(BODY_ENDLESS) : BODY_FORKS, NULL, 0, &entry);
  if (!task) return NULL;
  pool_prepare_fork(worker, task);
  explored_record(entry, task, pool_fork(worker, task));
  return entry;
}

static void plan_wait(Run *run, Entry *entry) {
  const Entry *other = entry->body == BODY_FOLLOWS ? explored_entry()
                       : entry->body == BODY_FORKS ? fork_child(run->worker)
                                                   : NULL;
  /*
   * The search for a circle needs memory, and does not see a follower's second future. So with
   * faults or a follower, a task follows only older futures.
   */
  bool may_follow = scenario.has_faults || scenario.has_follower ? other < entry : other != entry;
  bool follows = other && (entry->body == BODY_FORKS ? roll(3) != 0 : may_follow);
  if (follows) entry->needs[0] = other;
  entry->awaited = follows ? other->future : NULL;
  bool is_endless = entry->body == BODY_ENDLESS || (entry->awaited && roll(4));
  bool waits = other || entry->body == BODY_SLEEPS;
  entry->deadline = is_endless ? NEVER : clock_after(waits ? short_while() : 0);
}

/* A task that could not yield would run an unstarted future in place. */
static bool suspends(Run *run, const Entry *entry) {
  if (!entry->awaited || !pool_steals(run->worker->pool)) return false;
  if (entry->deadline == NEVER && roll(2) && execute_may_nest(run->worker, entry->awaited))
    execute_nested(run->worker, entry->awaited);
  run->suspension = (Suspension){entry->awaited, entry->deadline,
                                 entry->deadline == NEVER && !task_is_timed(run->task)};
  return true;
}

static Progress ended(Status status) { return (Progress){PROGRESS_ENDED, .status = status}; }

static Progress go_on(Run *run, Entry *entry) {
  for (;;) {
    bool is_in_circle = run->is_in_circle;
    run->is_in_circle = false;
    if (task_interruption(run->task)) return ended(task_interruption(run->task));
    if (scenario.has_stopped) fail("shutdownNow missed a task");
    if (is_in_circle) return ended(STATUS_FAILED);
    if (clock_passed(entry->deadline) || (entry->awaited && future_is_done(entry->awaited)))
      return ended(entry->body == BODY_FAILS ? STATUS_FAILED : STATUS_OK);
    if (suspends(run, entry))
      return (Progress){PROGRESS_SUSPENDED, .capacity = roll(2) ? SIZE_MAX : 1 + (size_t)roll(2)};
    Wait *wait = &entry->wait;
    wait_begin(wait, entry->deadline, entry->deadline == NEVER && !task_is_timed(run->task));
    FutureWait result = entry->awaited ? wait_for_future(entry->awaited, wait) : FUTURE_PENDING;
    if (result == FUTURE_PENDING && run->worker->pool->config.manual)
      return (Progress){PROGRESS_BLOCKED, .wait = wait};
    if (result == FUTURE_PENDING) wait_park(wait->waiter.sleeper, wait->until, wait->untimed);
    wait_end(wait);
    if (result > FUTURE_DONE) return ended(STATUS_FAILED);
  }
}

static void begin(Run *run) {
  int index;
  memcpy(&index, message_bytes(run->task->values), sizeof index);
  Entry *entry = run->job = &scenario.entries[index];
  note_event((uint64_t)index * 64 + (uint64_t)run->worker->number);
  if (entry->is_running) fail("two runs of a task overlapped");
  if (++entry->runs > (entry->body == BODY_PERIODIC ? PERIODIC_RUNS
                       : retries(entry)             ? ATTEMPTS
                                                    : 1))
    fail("a task ran twice");
  if (entry->limits) explored_check_limits(entry);
  entry->is_running = true;
  if (run->task->flags & TASK_SCHEDULED) REQUIRE(clock_passed(task_extras(run->task)->due));
  if (!pool_steals(scenario.pool)) REQUIRE(++scenario.busy_workers <= scenario.most_workers);
  if (roll(8) == 0) REQUIRE(pool_stats(scenario.pool).active > 0);
  if (task_is_timed(run->task)) watchdog_start_timing(run);
  plan_wait(run, entry);
}

static Progress run_task(Run *run) {
  REQUIRE(pool_state(scenario.pool) < POOL_TIDYING);
  if (!run->job && task_is_done(run->task)) {
    scenario.ended_runs++;
    return ended(STATUS_CANCELLED);
  }
  if (!run->job) begin(run);
  Entry *entry = run->job;
  Progress progress = go_on(run, entry);
  if (progress.kind != PROGRESS_ENDED) return progress;
  entry->is_running = false;
  scenario.busy_workers -= !pool_steals(scenario.pool);
  scenario.ended_runs++;
  progress.again =
      entry->body == BODY_PERIODIC && entry->runs < PERIODIC_RUNS && progress.status == STATUS_OK;
  scenario.concurrent -= entry->limits && entry->limits->limiter;
  progress.again |=
      entry->body != BODY_PERIODIC && progress.status == STATUS_FAILED && task_may_retry(run->task);
  run->retry_pause = short_while();
  return progress;
}

static void do_nothing(Worker *worker) { (void)worker; }
static void open_state(Worker *worker) { scenario.states += !worker->only_tidies; }
static void close_state(Worker *worker) { scenario.states -= !worker->only_tidies; }

static void tidy(Worker *worker) {
  REQUIRE(pool_state(worker->pool) == POOL_TIDYING && scenario.states == 0);
  REQUIRE(++scenario.hooks == 1);
}

static void discard(Pool *pool) {
  REQUIRE(scenario.hooks == pool->config.has_terminated_hook || scenario.has_faults);
}

const Runner EXPLORED_RUNNER = {do_nothing, open_state, run_task, close_state,
                                tidy,       do_nothing, discard};

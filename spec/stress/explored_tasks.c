/* The explorer's tasks, and the runner that stands in for Lua's. */
#include "explored.h"

#include "driver/execute.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "scheduler/submit.h"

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

static const Entry *call_host(void) {
  Entry *entry;
  Task *task = explored_task(BODY_FOR_HOST, NULL, TASK_FOR_HOST, &entry);
  if (task) explored_record(entry, task, mailbox_post(task));
  return task ? entry : NULL;
}

static bool try_permit(void *argument, Waiter *waiter) {
  Entry *entry = argument;
  entry->has_permit = entry->ticket && ticket_redeem(entry->ticket, waiter);
  return entry->has_permit || !entry->ticket;
}

static bool try_put(void *unused, Waiter *waiter) {
  (void)unused;
  ChannelResult result = channel_put(scenario.channel, NULL, waiter, (StopFlag){0});
  scenario.items += result == CHANNEL_OK;
  return result != CHANNEL_WOULD_BLOCK;
}

static bool try_take(void *unused, Waiter *waiter) {
  BoxedMessage *item;
  (void)unused;
  ChannelResult result = channel_take(scenario.channel, &item, waiter, (StopFlag){0});
  scenario.items -= result == CHANNEL_OK;
  return result != CHANNEL_WOULD_BLOCK;
}

/* The wait itself comes later, since it may have to yield. */
static bool keep_goal(void *entry, Goal room) {
  ((Entry *)entry)->goal = room;
  return false;
}

/* A new worker, or a task that is discarded, may end a deadlock. */
static void submit_child(Entry *entry) {
  Task *task = explored_task(BODY_QUICK, NULL, 0, &entry->offered);
  if (!task) entry->offered = NULL;
  if (!task) return;
  entry->offer = (Offer){task, .verdict = pool_submit(scenario.pool, task)};
  offer_resolve(&entry->offer, &(Submitter){.wait = keep_goal}, entry);
}

static void wait_or_sleep(Entry *entry, Goal goal) {
  entry->goal = goal;
  entry->deadline = goal.attempt && roll(4) ? NEVER : clock_after(short_while());
  entry->excuses = explored_excuses();
}

static void follow(Entry *entry, const Entry *other) {
  if (other && other != entry) entry->needs[0] = other;
  wait_or_sleep(entry, other && other != entry ? goal_future(other->future) : (Goal){0});
}

static void plan_wait(Run *run, Entry *entry) {
  const Entry *child;
  entry->blocks_thread = !scenario.pool->config.manual && roll(4) == 0;
  entry->runs_in_place = entry->blocks_thread && roll(2);
  entry->goal = (Goal){0};
  entry->deadline = 0;
  switch (entry->body) {
  case BODY_SLEEPS: wait_or_sleep(entry, (Goal){0}); break;
  case BODY_ENDLESS: entry->deadline = NEVER; break;
  case BODY_FORKS:
    child = fork_child(run->worker);
    follow(entry, roll(3) ? child : NULL);
    break;
  case BODY_FOLLOWS: follow(entry, explored_entry()); break;
  case BODY_CALLS_HOST: follow(entry, call_host()); break;
  case BODY_SUBMITS:
    submit_child(entry);
    wait_or_sleep(entry, entry->goal);
    break;
  case BODY_ACQUIRES:
    entry->ticket = ticket_new(scenario.semaphore, 1);
    wait_or_sleep(entry, (Goal){try_permit, .argument = entry});
    break;
  case BODY_PUTS: wait_or_sleep(entry, (Goal){.attempt = try_put}); break;
  case BODY_TAKES: wait_or_sleep(entry, (Goal){.attempt = try_take}); break;
  default: break;
  }
}

static Progress ended(Status status) { return (Progress){false, .status = status}; }

static bool is_interrupted(void *task, bool has_changed) {
  (void)has_changed;
  if (!task_interruption(task) && scenario.has_stopped) fail("shutdownNow missed a task");
  return task_interruption(task) != 0;
}

static WaitVerdict wait_as_planned(Run *run, Entry *entry, Deadlock *deadlock) {
  Future *awaited = entry->goal.need.kind == NEED_FUTURE ? entry->goal.need.subject : NULL;
  WaitPlan plan = {entry->goal,
                   entry->deadline,
                   task_is_timed(run->task),
                   is_interrupted,
                   run->task,
                   .can_yield = !entry->blocks_thread,
                   .can_suspend = true,
                   .runs_in_place = entry->runs_in_place};
  if (awaited && plan.can_yield && plan.deadline == NEVER && pool_steals(scenario.pool) &&
      !run->paused.deadlock && roll(2) && execute_may_nest(run->worker, awaited))
    execute_nested(run->worker, awaited);
  plan.deadlock = wait_take_deadlock(run, plan.goal);
  WaitVerdict verdict = wait_for(&plan);
  *deadlock = plan.deadlock;
  return verdict;
}

/* A task that is told of a deadlock first waits a while longer, in the same way, and then fails. */
static Progress go_on(Run *run, Entry *entry) {
  for (Deadlock deadlock;;) {
    if (is_interrupted(run->task, false)) return ended(task_interruption(run->task));
    WaitVerdict verdict = wait_as_planned(run, entry, &deadlock);
    if (verdict == WAIT_PAUSED)
      return (Progress){true, .capacity = roll(2) ? SIZE_MAX : 1 + (size_t)roll(2)};
    if (verdict == WAIT_STOPPED) continue;
    if (verdict == WAIT_DEADLOCK) {
      REQUIRE(entry->deadline == NEVER && deadlock < DEADLOCK_HOST);
      entry->doubted = deadlock;
      entry->deadline = clock_after(DOUBTING_TIME);
    } else if (entry->doubted) {
      explored_judge_report(verdict == WAIT_DONE, entry->excuses);
      return ended(STATUS_FAILED);
    } else if (entry->has_permit && entry->goal.attempt == try_permit) {
      follow(entry, explored_entry());
    } else {
      return ended(entry->body == BODY_FAILS ? STATUS_FAILED : STATUS_OK);
    }
  }
}

static void clean_up(Entry *entry) {
  scenario.interventions += entry->doubted != NO_DEADLOCK;
  entry->doubted = NO_DEADLOCK;
  if (entry->has_permit) semaphore_release(scenario.semaphore, 1);
  entry->has_permit = false;
  object_release(entry->ticket);
  entry->ticket = NULL;
  if (entry->offered) explored_record(entry->offered, entry->offer.task, entry->offer.verdict);
  entry->offered = NULL;
}

uint64_t explored_excuses(void) {
  uint64_t count = scenario.interventions;
  for (int i = 0; i < scenario.entry_count; i++) {
    const Future *future = scenario.entries[i].future;
    count += future && future_status(future) > STATUS_OK;
  }
  return count;
}

static Entry *entry_of(const Run *run) {
  int index;
  memcpy(&index, message_bytes(run->task->values), sizeof index);
  return &scenario.entries[index];
}

static void begin(Run *run) {
  Entry *entry = run->job = entry_of(run);
  note_event((uint64_t)(entry - scenario.entries) * 64 + (uint64_t)run->worker->number);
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

/* Two of its runs may overlap, so it keeps nothing in its entry but their number. */
static Progress run_stuck(Run *run, Entry *entry) {
  Extras *extras = task_extras(run->task);
  bool has_overrun = extras->has_overrun;
  extras->has_overrun = false;
  if (!has_overrun) {
    REQUIRE(++entry->runs <= (retries(entry) ? ATTEMPTS : 1));
    run_note_body(run, true);
    watchdog_start_timing(run);
    Nanos end = clock_after(
        entry->runs == 1 ? 2 * STUCK_AFTER - roll(2) * (STUCK_AFTER - short_while()) : 0);
    while (!clock_passed(end)) parker_park(&(Parker){0}, end);
    run_note_body(run, false);
  }
  Status status = has_overrun ? STATUS_TIME_LIMIT : task_interruption(run->task);
  Progress progress = ended(status ? status : STATUS_OK);
  progress.again =
      run_is_superseded(run) || (status == STATUS_TIME_LIMIT && task_may_retry(run->task));
  run->retry_pause = short_while();
  scenario.ended_runs++;
  return progress;
}

static Progress run_task(Run *run) {
  REQUIRE(pool_state(scenario.pool) < POOL_TIDYING);
  if (!run->job && task_is_done(run->task)) {
    scenario.ended_runs++;
    return ended(STATUS_CANCELLED);
  }
  if (entry_of(run)->body == BODY_STUCK) return run_stuck(run, entry_of(run));
  if (!run->job) begin(run);
  Entry *entry = run->job;
  Progress progress = go_on(run, entry);
  if (progress.is_paused) return progress;
  clean_up(entry);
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
static void open_state(Worker *worker) {
  scenario.states += !worker->only_tidies;
  scenario.interventions++;
}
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

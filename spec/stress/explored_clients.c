/* What the explorer's client threads do to the pool. */
#include "explored.h"

#include "driver/manual.h"
#include "driver/pools.h"
#include "driver/wait.h"
#include "futures/derived.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "scheduler/steps.h"
#include "scheduler/submit.h"
#include <string.h>

static _Thread_local bool is_the_host;

static bool run_task_for_host(void) {
  Run run;
  int index;
  Task *task = mailbox_take(group_of(scenario.pool)->mailbox);
  if (task && run_begin(&run, task, RUN_BY_CALLER, NULL)) {
    memcpy(&index, message_bytes(task->values), sizeof index);
    if (++scenario.entries[index].runs > 1) fail("a task ran twice");
    run_enter(&run);
    run_leave(&run, true);
    run_end(&run, (Outcome){.status = STATUS_OK});
  }
  object_release(task);
  return task != NULL;
}

/* The host is told when it needs its own tasks. It checks that, and then runs them. */
static bool wait_as_client(Goal goal, Nanos deadline) {
  Mailbox *mailbox = is_the_host && deadline == NEVER ? group_of(scenario.pool)->mailbox : NULL;
  for (;;) {
    uint64_t excuses = explored_excuses();
    WaitPlan plan = {goal, deadline, .completions = scenario.completions, .mailbox = mailbox};
    WaitVerdict verdict = wait_for(&plan);
    if (verdict != WAIT_DEADLOCK) return verdict == WAIT_DONE;
    REQUIRE(plan.deadlock == DEADLOCK_HOST);
    verdict = wait_for(&(WaitPlan){.goal = goal, .deadline = clock_after(DOUBTING_TIME)});
    explored_judge_report(verdict == WAIT_DONE, excuses);
    if (verdict == WAIT_DONE) return true;
    while (run_task_for_host()) continue;
  }
}

static bool wait_for_room(void *unused, Goal room) {
  (void)unused;
  return wait_as_client(room, NEVER);
}

void explored_serve(void) {
  for (int64_t tag; (tag = task_set_take(scenario.completions)) != TAG_QUIT;) {
    Future *gate = tag == TAG_NONE ? task_set_gate(scenario.completions) : NULL;
    if (gate) wait_as_client(goal_future(gate), NEVER);
    object_release(gate);
    while (run_task_for_host()) continue;
  }
}

static void submit(void) {
  bool schedules = pool_schedules(scenario.pool) && roll(2);
  Body body = roll(3) ? roll(BODY_PERIODIC + schedules) : BODY_QUICK;
  TaskOptions options = {.priority = roll(3), .fixed_rate = roll(2)};
  if (body == BODY_ENDLESS || roll(8) == 0) options.time_limit = MILLISECOND + short_while();
  if (body == BODY_PERIODIC) options.period = MILLISECOND;
  Entry *entry;
  if (roll(2)) options.limits = scenario.limits[roll(LIMITS_KINDS - (body == BODY_PERIODIC))];
  if (!scenario.pool->config.manual && roll(24) == 0) {
    body = BODY_STUCK;
    options =
        (TaskOptions){.time_limit = MILLISECOND, .limits = roll(3) ? scenario.only_retry : NULL};
  }
  if (roll(6) == 0) options.scope = scenario.scope;
  bool has_options = schedules || options.time_limit || options.limits || options.scope || roll(2);
  Task *task =
      explored_task(body, has_options ? &options : NULL, schedules ? TASK_SCHEDULED : 0, &entry);
  if (!task) return;
  if (schedules) task_extras(task)->due = clock_after(short_while());
  entry->is_in_scope = entry->was_cancelled = options.scope != NULL;
  bool is_adopted = !options.scope || task_set_add(options.scope, &task->future, JOIN_PLAINLY);
  Offer offer = {task,
                 .verdict = is_adopted ? pool_submit(scenario.pool, task) : VERDICT_NO_MEMORY};
  offer_resolve(&offer, &(Submitter){.wait = wait_for_room}, NULL);
  explored_record(entry, task, offer.verdict);
}

static void continue_after(void) {
  Entry *input = explored_entry(), *entry;
  TaskOptions options = {.limits = roll(4) ? NULL : scenario.limits[roll(LIMITS_KINDS)],
                         .input_count = 1 + (uint32_t)roll(2)};
  Task *task = input ? explored_task(BODY_QUICK, &options, 0, &entry) : NULL;
  if (!task) return;
  continuation_prepare(task, (Future *[]){input->future, input->future},
                       roll(4) ? ROLE_APPLIES : ROLE_RECOVERS);
  entry->input = input->future;
  entry->needs[0] = input;
  bool has_started = continuation_start(task);
  explored_record(entry, task, has_started ? VERDICT_ACCEPTED : VERDICT_SHUT_DOWN);
}

static bool always(const Pool *pool) { return (void)pool, true; }

static void help(void) {
  Run run;
  Entry *entry = explored_entry();
  Task *task = entry && entry->body == BODY_QUICK && !entry->limits ? task_of(entry->future) : NULL;
  if (!task || task->flags & TASK_SCHEDULED || !helper_begin(&run, task, always)) return;
  run_enter(&run);
  if (++entry->runs > 1) fail("a task ran twice");
  if (roll(2)) parker_park(&(Parker){0}, clock_after(short_while()));
  REQUIRE(pool_state(scenario.pool) < POOL_TIDYING);
  scenario.ended_runs++;
  run_leave(&run, true);
  run_end(&run, (Outcome){.status = STATUS_OK});
}

static void gather(void) {
  FutureList *inputs = scenario.entry_count < MOST_ENTRIES ? future_list_new(MOST_NEEDS) : NULL;
  if (!inputs) return;
  Entry *entry = &scenario.entries[scenario.entry_count++];
  *entry = (Entry){.body = BODY_NONE};
  for (size_t n = 0; n < MOST_NEEDS && (entry->needs[n] = explored_entry()); n++)
    inputs->items[inputs->count++] = object_retain(entry->needs[n]->future);
  if (inputs->count > 0)
    entry->future = roll(2) ? derive_all(inputs, inputs->items[0], &(Draft){.bytes = "", .size = 1})
                            : derive_any(inputs, inputs->items[0]);
  object_release(inputs);
}

/* As thenCompose does, with a step that returns the second future once the first has succeeded. */
static Future *compose(Future *first, Future *second) {
  FutureList *inputs = future_list_new(1);
  if (!inputs) return NULL;
  inputs->items[inputs->count++] = object_retain(first);
  Object *result = object_retain(second);
  Future *step = derive_all(inputs, first, &(Draft){"", 0, &result, 1, 0});
  Future *composed = step ? derive_composed(step) : NULL;
  object_release(step);
  object_release(inputs);
  return composed;
}

/* A timeout of a future, or a future that follows one and then another. */
static void derive(void) {
  Entry *first = explored_entry(), *second = roll(2) ? explored_entry() : NULL;
  if (!first || scenario.entry_count == MOST_ENTRIES) return;
  Entry *entry = &scenario.entries[scenario.entry_count++];
  *entry = (Entry){.body = BODY_NONE, .needs = {first, second}};
  first->was_cancelled = true;
  if (second) second->was_cancelled = true;
  Future *timer = second ? NULL : timer_after(group_of(scenario.pool), NULL, short_while());
  if (second)
    entry->future = compose(first->future, second->future);
  else if (timer)
    entry->future = derive_timeout(first->future, timer);
  object_release(timer);
}

/* Once it has been stopped, no task joins the scope that could start. */
static void stop_and_join_scope(void) {
  Future *awaited = NULL;
  scenario.interventions++; /* a task that is waiting for room has no future in its entry yet */
  task_set_stop(scenario.scope, CAUSE_SCOPE_ERROR);
  while (task_set_next_awaited(scenario.scope, &awaited) && awaited) {
    wait_as_client(goal_future(awaited), NEVER);
    object_release(awaited);
  }
  for (int i = 0; i < scenario.entry_count && !scenario.has_faults; i++)
    if (scenario.entries[i].is_in_scope && scenario.entries[i].is_running)
      fail("a task outlived its scope");
}

static void reorder(void) {
  const Entry *entry = explored_entry();
  if (entry && task_of(entry->future)) task_set_priority(task_of(entry->future), roll(3));
}

static void cancel(void) {
  Entry *entry = explored_entry();
  if (!entry) return;
  entry->was_cancelled = true;
  bool has_cancelled =
      roll(4) ? future_cancel(entry->future, roll(2)) : pool_remove(scenario.pool, entry->future);
  REQUIRE(!has_cancelled || status_is_cancelled(future_status(entry->future)));
}

static void await(void) {
  const Entry *entry = explored_entry();
  if (entry)
    wait_as_client(goal_future(entry->future), roll(3) ? NEVER : clock_after(short_while()));
}

static void resize(void) {
  int core = roll(3), max = core + 1 + roll(2);
  if (scenario.pool->config.fixed_size) return;
  if (max > scenario.most_workers) scenario.most_workers = max;
  Settings changes = {.sizing = {core, max, .keep_alive = MILLISECOND + short_while()}};
  REQUIRE(!pool_configure(scenario.pool, &changes, SET_CORE | SET_MAX | SET_KEEP_ALIVE));
}

/* The worker is held at rest, so its runs stay as they are while other threads go on. */
static void check_sighting(const Sighting *sighting, void *unused) {
  (void)unused;
  const Wait *wait = sighting->run ? sighting->run->wait : NULL;
  stress_point();
  REQUIRE(sighting->task && sighting->worker_name[0]);
  REQUIRE(task_status(sighting->task) != STATUS_DRAINED);
  REQUIRE(!sighting->run || (sighting->run->task == sighting->task && sighting->run->wait == wait));
  REQUIRE(!wait || (wait->run == sighting->run && wait->is_suspension == sighting->is_suspended));
}

static void await_quiescence(void) {
  wait_as_client(goal_quiescence(scenario.pool), roll(2) ? NEVER : clock_after(short_while()));
}

static void inspect(void) {
  PoolStats stats = pool_stats(scenario.pool);
  REQUIRE(stats.active >= 0 && stats.active <= stats.size && stats.size <= stats.largest);
  REQUIRE(stats.largest <= scenario.most_workers);
  object_release(pool_queued(scenario.pool));
  REQUIRE(pool_inspect(scenario.pool, NULL, false, check_sighting, NULL) || scenario.has_faults);
}

static void prestart(void) { pool_prestart(scenario.pool, 1 + roll(3)); }

static void pause_or_pump(void) {
  if (scenario.pool->config.manual)
    manual_run_pending(&(Turns){group_of(scenario.pool), .pool = scenario.pool},
                       roll(2) ? NEVER : 0);
  else
    parker_park(&(Parker){0}, clock_after(short_while()));
}

static void shut_down(void) {
  FutureList *drained = NULL;
  scenario.is_shut_down = true;
  if (roll(2)) {
    pool_shutdown(scenario.pool);
  } else {
    scenario.is_stopped = true;
    if (!pool_shutdown_now(scenario.pool, &drained)) return;
    scenario.has_stopped = true;
  }
  for (size_t i = 0; drained && i < drained->count; i++)
    REQUIRE(future_status(drained->items[i]) == STATUS_DRAINED);
  object_release(drained);
}

static void intervene(void (*action)(void)) {
  scenario.intervening++;
  action();
  scenario.intervening--;
  scenario.interventions++;
}

void explored_client(bool is_host) {
  static void (*const ACTIONS[])(void) = {
      submit,   submit,        submit, submit,  submit, continue_after, gather,
      cancel,   cancel,        await,  await,   resize, submit,         inspect,
      prestart, pause_or_pump, derive, reorder, submit, help,           await_quiescence};
  is_the_host = is_host;
  for (int steps = 2 + roll(8); steps > 0; steps--) {
    void (*action)(void) = ACTIONS[roll(sizeof ACTIONS / sizeof *ACTIONS)];
    if (action == cancel || action == resize || action == help)
      intervene(action);
    else
      action();
  }
  if (roll(6) == 0) stop_and_join_scope();
  if (roll(6) == 0) intervene(shut_down);
  if (pool_state(scenario.pool) != POOL_RUNNING && roll(2))
    wait_as_client(goal_termination(scenario.pool), NEVER);
  if (roll(4) == 0) return;
  for (int i = 0; i < scenario.entry_count; i++)
    if (scenario.entries[i].future) wait_as_client(goal_future(scenario.entries[i].future), NEVER);
}

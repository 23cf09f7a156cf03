/* What the explorer's client threads do to the pool. */
#include "explored.h"

#include "driver/manual.h"
#include "driver/pools.h"
#include "driver/sleep.h"
#include "futures/compose.h"
#include "futures/follower.h"
#include "scheduler/control.h"
#include "scheduler/helpers.h"
#include "scheduler/inspect.h"
#include "scheduler/submit.h"

static void repeat(Attempt attempt, void *argument, Nanos deadline) {
  while (!attempt(argument, NULL) && !clock_passed(deadline)) {
    Wait wait;
    wait_begin(&wait, deadline, false);
    bool has_succeeded = attempt(argument, &wait);
    if (!has_succeeded) sleep_during(&wait, NULL, NULL);
    wait_end(&wait);
    if (has_succeeded) return;
  }
}

static bool is_done(void *future, Wait *wait) {
  return wait_for_future(future, wait) == FUTURE_DONE;
}

typedef struct {
  Task *task;
  Verdict verdict;
} Offer;

static bool finds_room(void *argument, Wait *wait) {
  Offer *offer = argument;
  offer->verdict = wait_for_room(scenario.pool, offer->task, wait);
  return offer->verdict != VERDICT_MUST_WAIT;
}

static void submit(void) {
  bool schedules = pool_schedules(scenario.pool) && roll(2);
  Body body = roll(3) ? roll(BODY_PERIODIC + schedules) : BODY_QUICK;
  TaskOptions options = {.priority = roll(3), .fixed_rate = roll(2)};
  if (body == BODY_ENDLESS || roll(8) == 0) options.time_limit = MILLISECOND + short_while();
  if (body == BODY_PERIODIC) options.period = MILLISECOND;
  Entry *entry;
  /* Tasks that wait for each other while they hold places could hang in a way that nothing reports.
   */
  bool waits_for_tasks = body == BODY_FORKS || body == BODY_FOLLOWS;
  if (!waits_for_tasks && roll(2))
    options.limits = scenario.limits[roll(LIMITS_KINDS - (body == BODY_PERIODIC))];
  if (roll(6) == 0) options.scope = scenario.scope;
  bool has_options = schedules || options.time_limit || options.limits || options.scope || roll(2);
  Task *task =
      explored_task(body, has_options ? &options : NULL, schedules ? TASK_SCHEDULED : 0, &entry);
  if (!task) return;
  if (schedules) task_extras(task)->due = clock_after(short_while());
  entry->is_in_scope = entry->was_cancelled = options.scope != NULL;
  bool is_adopted = !options.scope || scope_adopt(options.scope, &task->future);
  Offer offer = {task, is_adopted ? pool_submit(scenario.pool, task) : VERDICT_NO_MEMORY};
  if (offer.verdict == VERDICT_MUST_WAIT) repeat(finds_room, &offer, NEVER);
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
  Help helping;
  Entry *entry = explored_entry();
  Task *task = entry && entry->body == BODY_QUICK && !entry->limits ? task_of(entry->future) : NULL;
  if (!task || task->flags & TASK_SCHEDULED || !helper_claim(&helping, task, always)) return;
  if (++entry->runs > 1) fail("a task ran twice");
  if (roll(2)) parker_park(&(Parker){0}, clock_after(short_while()));
  REQUIRE(pool_state(scenario.pool) < POOL_TIDYING);
  scenario.ended_runs++;
  helper_finish(&helping, (Outcome){.status = STATUS_OK});
}

static void gather(void) {
  FutureList *inputs = scenario.entry_count < MOST_ENTRIES ? future_list_new(MOST_NEEDS) : NULL;
  if (!inputs) return;
  Entry *entry = &scenario.entries[scenario.entry_count++];
  *entry = (Entry){.body = BODY_NONE};
  for (size_t n = 0; n < MOST_NEEDS && (entry->needs[n] = explored_entry()); n++)
    inputs->items[inputs->count++] = object_retain(entry->needs[n]->future);
  if (inputs->count > 0)
    entry->future =
        compose_gather(inputs, inputs->items[0], roll(2) ? &(Draft){.bytes = "", .size = 1} : NULL);
  object_release(inputs);
}

/* A timeout of a future, or a future that follows one and then another. */
static void derive(void) {
  Entry *first = explored_entry(), *second = roll(2) ? explored_entry() : NULL;
  if (!first || scenario.entry_count == MOST_ENTRIES) return;
  Entry *entry = &scenario.entries[scenario.entry_count++];
  *entry = (Entry){.body = BODY_NONE, .needs = {first, second}};
  first->was_cancelled = true;
  scenario.has_follower |= second != NULL;
  Future *timer = second ? NULL : timer_after(group_of(scenario.pool), NULL, short_while());
  if (second)
    entry->future = follower_new(first->future, second->future);
  else if (timer)
    entry->future = compose_timeout(first->future, timer);
  object_release(timer);
}

/* Once it has been stopped, no task joins the scope that could start. */
static void stop_and_join_scope(void) {
  Future *awaited = NULL;
  scope_stop(scenario.scope);
  while (scope_next_awaited(scenario.scope, &awaited) && awaited) {
    repeat(is_done, awaited, NEVER);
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
  if (entry) repeat(is_done, entry->future, roll(3) ? NEVER : clock_after(short_while()));
}

static void resize(void) {
  int core = roll(3), max = core + 1 + roll(2);
  if (scenario.pool->config.fixed_size) return;
  if (max > scenario.most_workers) scenario.most_workers = max;
  Settings changes = {.sizing = {core, max, .keep_alive = MILLISECOND + short_while()}};
  REQUIRE(!pool_configure(scenario.pool, &changes, SET_CORE | SET_MAX | SET_KEEP_ALIVE));
}

static void check_sighting(const Sighting *sighting, void *unused) {
  (void)unused;
  REQUIRE(sighting->run && sighting->worker_name[0]);
  REQUIRE(task_status(sighting->task) != STATUS_DRAINED);
}

static void inspect(void) {
  PoolStats stats = pool_stats(scenario.pool);
  REQUIRE(stats.active >= 0 && stats.active <= stats.size && stats.size <= stats.largest);
  REQUIRE(stats.largest <= scenario.most_workers);
  object_release(pool_queued(scenario.pool));
  REQUIRE(pool_inspect(scenario.pool, NULL, true, check_sighting, NULL) || scenario.has_faults);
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
  if (roll(2)) repeat(wait_for_termination, scenario.pool, NEVER);
}

void explored_client(void) {
  static void (*const ACTIONS[])(void) = {
      submit, submit, submit, submit,  submit,   continue_after, gather, cancel,  cancel, await,
      await,  resize, submit, inspect, prestart, pause_or_pump,  derive, reorder, submit, help};
  for (int steps = 2 + roll(8); steps > 0; steps--)
    ACTIONS[roll(sizeof ACTIONS / sizeof *ACTIONS)]();
  if (roll(6) == 0) stop_and_join_scope();
  if (roll(6) == 0) shut_down();
  if (roll(4) == 0) return;
  for (int i = 0; i < scenario.entry_count; i++)
    if (scenario.entries[i].future) repeat(is_done, scenario.entries[i].future, NEVER);
}

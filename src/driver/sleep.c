#include "driver/sleep.h"

#include "driver/manual.h"
#include "futures/dependencies.h"
#include "scheduler/control.h"

/*
 * For what no notification tells of: threads coming to rest, and interrupts of the tasks beneath.
 */
#define LOOK_AGAIN (10 * MILLISECOND)

static Survey survey_threads(PoolGroup *group) {
  Survey survey = {0};
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));)
    if (!pool->config.manual) pool_observe(pool, &survey);
  return survey;
}

static bool has_working_threads(PoolGroup *group) {
  Survey first = survey_threads(group), second = survey_threads(group);
  return first.working || second.working || first.progress != second.progress;
}

static bool is_on_pools_thread(const Worker *worker) {
  while (worker && worker->pool->config.manual) worker = worker->beneath;
  return worker != NULL;
}

/* A wait on a pool's thread can still be ended by the script, which is free. */
static bool is_hopeless(const Wait *wait, const Worker *worker, PoolGroup *group) {
  return wait->untimed && group_of(worker->pool) == group && !is_on_pools_thread(worker) &&
         !has_working_threads(group);
}

/* Only a simulation's deadlines are worth waking for, since nothing happens there untold. */
static Nanos next_look(const Worker *worker, Nanos next) {
  Nanos owed = manual_stop_owed_since(worker->beneath);
  bool looks = !virtual_current() || owed != NEVER;
  return looks ? nanos_min(next, clock_after(LOOK_AGAIN)) : next;
}

/* A manual worker's sleeper wakes no thread, but notifies the worker's group. */
static bool give_turn_or_sleep(Wait *wait, const Turns *turns) {
  const Worker *worker = worker_current();
  Sleeper *sleeper = wait->waiter.sleeper;
  bool is_nested = sleeper->relay != NULL;
  Waiter watcher = {.sleeper = is_nested ? &wait->own_sleeper : sleeper};
  Nanos next = wait->until;
  bool may_end = true;
  group_watch(turns->group, &watcher);
  if (!parker_is_signalled(&sleeper->parker) && !manual_give_turn(turns, &next)) {
    if (is_nested && next == NEVER && is_hopeless(wait, worker, turns->group) &&
        !parker_is_signalled(&watcher.sleeper->parker))
      may_end = false;
    else
      parker_sleep(&watcher.sleeper->parker, is_nested ? next_look(worker, next) : next);
  }
  waiter_leave(&watcher);
  return may_end;
}

static bool take_manual_home(Future *future, void *found) {
  Pool *pool = future_home(future);
  if (pool && pool->config.manual)
    *(Pool **)found = pool;
  else
    object_release(pool);
  return *(Pool **)found != NULL;
}

/* An allOf has only the home of its first future, and may be waiting for any manual pool. */
static void find_manual_pool(Wait *wait) {
  Pool *pool = NULL;
  DependencySearch search = {.accepts = take_manual_home, .argument = &pool};
  dependencies_lead_back(&search, wait->future, NULL);
  dependency_search_free(&search);
  if (!pool) return;
  object_release(wait->pool);
  wait->pool = pool;
}

static Turns turns_during(const Wait *wait, PoolGroup *group, const CompletionQueue *owner) {
  const Worker *worker = worker_current();
  bool is_nested = worker && worker->pool->config.manual;
  Turns turns = {.group = wait->is_idle || !owner ? NULL : group};
  if (wait->pool || is_nested) turns = manual_turns_with(wait->pool ? wait->pool : worker->pool);
  turns.owners[1] = owner;
  return turns;
}

bool sleep_during(Wait *wait, PoolGroup *group, const CompletionQueue *owner) {
  Turns turns = turns_during(wait, group, owner);
  bool has_turns = turns.group && turns.group->has_had_manual_pool;
  if (wait->future && wait->future->state & STATE_FOREIGN && manual_pools_have_existed &&
      !(has_turns && manual_has_turn(&turns))) {
    find_manual_pool(wait);
    turns = turns_during(wait, group, owner);
  }
  if (!turns.group || !turns.group->has_had_manual_pool) {
    wait_park(wait->waiter.sleeper, wait->until, wait->untimed);
    return true;
  }
  Worker *worker = worker_current();
  wait_note_sleep(worker, wait->untimed);
  bool may_end = give_turn_or_sleep(wait, &turns);
  wait_note_waking(worker, wait->untimed);
  parker_clear(&wait->waiter.sleeper->parker);
  return may_end;
}

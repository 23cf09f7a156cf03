#include "driver/sleep.h"

#include "driver/manual.h"
#include "scheduler/shutdown.h"

/* For what no notification tells of: another group's workers, and those of a closing group. */
#define LOOK_AGAIN (10 * MILLISECOND)

/* A closing group's threads stay, at rest, for as long as this thread keeps its closer waiting. */
static bool has_working_threads(PoolGroup *group) {
  Survey survey = {0};
  monitor_lock(&group->monitor);
  bool has_threads = group->threaded_count > 0;
  monitor_unlock(&group->monitor);
  if (!has_threads || !group->is_closing) return has_threads;
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));)
    if (!pool->config.manual) pool_survey(pool, false, &survey);
  return survey.working > 0;
}

/* A manual worker's sleeper wakes no thread, but notifies the worker's group. */
static bool give_turn_or_sleep(Wait *wait, const Turns *turns) {
  const Worker *worker = worker_current();
  Sleeper *sleeper = wait->waiter.sleeper;
  bool is_nested = sleeper->relay != NULL;
  Waiter watcher = {.sleeper = is_nested ? &wait->own_sleeper : sleeper};
  Nanos next = NEVER;
  bool may_end = true;
  group_watch(turns->group, &watcher);
  if (!parker_is_signalled(&sleeper->parker) && !manual_give_turn(turns, &next)) {
    bool is_alone = is_nested && group_of(worker->pool) == turns->group;
    may_end = !is_alone || !wait->untimed || nanos_min(next, wait->until) != NEVER ||
              has_working_threads(turns->group) || parker_is_signalled(&watcher.sleeper->parker);
    if (is_nested && (!is_alone || turns->group->is_closing))
      next = nanos_min(next, clock_after(LOOK_AGAIN));
    if (may_end) parker_sleep(&watcher.sleeper->parker, nanos_min(next, wait->until));
  }
  waiter_leave(&watcher);
  return may_end;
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

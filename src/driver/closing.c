/*
 * All pools are shut down at once, but linger until every one is at rest, so that a task which
 * hands work to another pool is not rejected merely because the script has ended. Each worker that
 * comes to rest notifies the closer, so closing takes no longer than the tasks themselves.
 */
#include "driver/closing.h"

#include "driver/manual.h"
#include "platform/process.h"
#include "scheduler/control.h"

/* How soon it looks again after a change other than a thread's coming to rest. */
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
  survey.working += survey.responsive_daemons > 0 && !clock_passed(closing->patience_end);
  return survey;
}

static void each_pool(PoolGroup *group, void (*change)(Pool *pool)) {
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));) change(pool);
}

typedef enum { CLOSED, PUSHED_ON, MUST_WAIT } Closure;

static Closure push_on(const Closing *closing) {
  Survey first = survey_pools(closing);
  if (first.working) return MUST_WAIT;
  if (first.pools == first.daemons) return CLOSED;
  Survey second = survey_pools(closing);
  if (second.working) return MUST_WAIT;
  if (second.progress != first.progress) return PUSHED_ON;
  if (!second.lingering && !second.blocked) return MUST_WAIT;
  each_pool(closing->group, second.lingering ? pool_stop_lingering : pool_break_waits);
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

void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder) {
  if (group->mailbox) mailbox_close(group->mailbox);
  wait_until_closed(&(Closing){group, abruptly, clock_after(DAEMON_PATIENCE)}, reminder);
  /* No collector may cancel these after their simulation, and their listeners would keep them. */
  if (group->promised) task_set_cancel(group->promised, false);
  Pool *stuck = group_next_pool(group, NULL);
  group_join_threads(group, true);
  if (stuck)
    shared_library_keep_own();
  else
    process_leave();
  object_release(stuck);
}

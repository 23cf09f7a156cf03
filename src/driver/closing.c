/*
 * All pools are shut down at once, but linger until every one is at rest, so that a task which
 * hands work to another pool is not rejected merely because the script has ended. Each worker that
 * comes to rest notifies the closer, so closing takes no longer than the tasks themselves.
 */
#include "driver/closing.h"

#include "driver/manual.h"
#include "platform/process.h"
#include "scheduler/control.h"

/* For what nobody tells of, such as a daemon's getting stuck. */
#define CLOSING_LOOK_AGAIN (10 * MILLISECOND)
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

/* In virtual time, where nothing happens untold, looking again would only make the clock crawl. */
static Nanos next_closing_look(const Closing *closing) {
  if (!closing->group->simulation) return clock_after(CLOSING_LOOK_AGAIN);
  return clock_passed(closing->patience_end) ? NEVER : closing->patience_end;
}

static void give_turns_or_sleep(const Closing *closing, Sleeper *sleeper) {
  Turns turns = {closing->group, .all = true};
  Nanos next = next_closing_look(closing);
  int given = 0;
  while (closing->group->has_had_manual_pool && given < TURNS_PER_SURVEY &&
         manual_give_turn(&turns, &next))
    given++;
  if (given == 0) parker_sleep(&sleeper->parker, next);
}

void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder) {
  Closing closing = {group, abruptly, clock_after(DAEMON_PATIENCE)};
  group->is_closing = true;
  if (group->mailbox) mailbox_close(group->mailbox);
  for (Closure closure = PUSHED_ON; closure != CLOSED;) {
    Sleeper sleeper = {0};
    Waiter watcher = {.sleeper = &sleeper};
    group_watch(group, &watcher);
    closure = push_on(&closing);
    if (closure == MUST_WAIT) give_turns_or_sleep(&closing, &sleeper);
    waiter_leave(&watcher);
    if (closure != CLOSED && reminder && clock_passed(reminder->due)) {
      reminder->call(group, reminder->argument);
      reminder = NULL;
    }
  }
  /* No collector may cancel these after their simulation, and their listeners would keep them. */
  if (group->promised) completions_cancel_all(group->promised, false);
  Pool *stuck = group_next_pool(group, NULL);
  group_join_threads(group, true);
  if (stuck)
    shared_library_keep_own();
  else
    process_leave();
  object_release(stuck);
}

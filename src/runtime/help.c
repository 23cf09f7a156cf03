#include "runtime/help.h"

#include "future/compose.h"
#include "future/dependencies.h"
#include "observe/trace.h"
#include "runtime/blueprint.h"
#include "runtime/interrupt.h"
#include "runtime/outside.h"
#include "scheduler/helpers.h"

/*
 * The next pass comes when one of a few of the futures that this pass left unfinished is done. They
 * begin a little way into those, so that passes over a long chain take linear time together.
 */
#define MOST_AWAITED 8
#define SHARE_PASSED_OVER 64

typedef struct {
  Nanos deadline;
  bool must_end;
  Future **left; /* in the order of the pass; the search or the caller keeps them alive */
  size_t left_count, capacity;
} HelpPass;

/* The others need a worker's state, watchdog or timings, or their pool promises an order. */
static bool may_help_with(Task *task) {
  if ((task->flags & (TASK_NATIVE | TASK_FOR_HOST | TASK_SCHEDULED)) != TASK_NATIVE ||
      task_status(task) != STATUS_PENDING || task_is_timed(task) || trace_is_on() ||
      object_is_across_simulation(task))
    return false;
  return !(task->flags & TASK_LIMITED && task_limits(task)->retry.attempts);
}

static bool takes_helpers(const Pool *pool) {
  return !blueprint_of(pool)->has_hooks && !pool->config.metrics &&
         (!pool->config.fixed_size || pool_steals(pool));
}

static bool run_as_helper(HelpPass *pass, Future *future) {
  Help help;
  Task *task = task_of(future);
  if (!task || !may_help_with(task)) return false;
  pass->must_end = clock_passed(pass->deadline) || interrupt_notice();
  if (pass->must_end || !helper_claim(&help, task, takes_helpers)) return false;
  Outcome outcome = outside_run_native(task);
  if (outcome.status == STATUS_FAILED && task->flags & TASK_DETACHED && !task_is_done(task))
    outside_report(task, "a helping thread", outcome.status, outcome.result);
  helper_finish(&help, outcome);
  return true;
}

/* Without memory, the pass only knows of fewer futures to wait for. */
static void note_left(HelpPass *pass, Future *future) {
  if (pass->left_count == pass->capacity) {
    size_t capacity = 2 * pass->capacity + MOST_AWAITED;
    Future **left = memory_resize(pass->left, capacity * sizeof(Future *));
    if (!left) return;
    pass->left = left;
    pass->capacity = capacity;
  }
  pass->left[pass->left_count++] = future;
}

static bool help_with(Future *future, void *argument) {
  HelpPass *pass = argument;
  if (!run_as_helper(pass, future)) note_left(pass, future);
  return pass->must_end;
}

/* Any of those futures, or `needed`, which the caller's wait cannot end without. */
static Future *next_to_await(const HelpPass *pass, Future *needed) {
  FutureList *any = future_list_new(1 + MOST_AWAITED);
  if (!any) return NULL;
  any->items[any->count++] = object_retain(needed);
  size_t first = pass->left_count / SHARE_PASSED_OVER;
  for (size_t i = first; i < pass->left_count && i < first + MOST_AWAITED; i++)
    any->items[any->count++] = object_retain(pass->left[i]);
  Future *next = compose_gather(any, needed, NULL);
  object_release(any);
  return next;
}

/* From the newest, since the workers begin with the oldest. */
bool help_once(Future *const *futures, size_t count, Nanos deadline, Future **next) {
  HelpPass pass = {.deadline = deadline};
  DependencySearch search = {.accepts = help_with, .shows_all = true, .argument = &pass};
  for (size_t i = count; i-- > 0 && !pass.must_end;)
    if (!future_is_done(futures[i]) && !run_as_helper(&pass, futures[i]) && !pass.must_end)
      dependencies_lead_back(&search, futures[i], NULL);
  while (count > 0 && future_is_done(futures[count - 1])) count--;
  *next = count > 0 ? next_to_await(&pass, futures[count - 1]) : NULL;
  dependency_search_free(&search);
  memory_free(pass.left);
  return count == 0 || *next;
}

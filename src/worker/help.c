#include "worker/help.h"

#include <math.h>

#include "driver/wait.h"
#include "futures/derived.h"
#include "scheduler/control.h"
#include "scheduler/deadlock.h"
#include "scheduler/steps.h"
#include "tracing/trace.h"
#include "worker/blueprint.h"
#include "worker/interrupt.h"
#include "worker/native.h"

/* ---- Helping ---- */

/*
 * The next pass comes when any of a few unfinished futures is done. The few are not the first that
 * this pass has left, but lie a fixed share further on. So all the passes over a long chain take
 * linear time together.
 */
#define MOST_AWAITED 8
#define SHARE_PASSED_OVER 64

typedef struct {
  Nanos deadline;
  bool must_end;
  Future **left; /* in the order of the pass; the search or the caller keeps them alive */
  size_t left_count, capacity;
} HelpPass;

/* Other tasks need a worker's state, watchdog or timings, or their pool promises an order. */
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
  Run run;
  Task *task = task_of(future);
  if (!task || !may_help_with(task)) return false;
  pass->must_end = clock_passed(pass->deadline) || interrupt_notice();
  if (pass->must_end || !helper_begin(&run, task, takes_helpers)) return false;
  guest_run_native(&run, "a helping thread");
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

/* A future for any of those few, or for `needed`, without which the caller's wait cannot end. */
static Future *next_to_await(const HelpPass *pass, Future *needed) {
  FutureList *any = future_list_new(1 + MOST_AWAITED);
  if (!any) return NULL;
  any->items[any->count++] = object_retain(needed);
  size_t first = pass->left_count / SHARE_PASSED_OVER;
  for (size_t i = first; i < pass->left_count && i < first + MOST_AWAITED; i++)
    any->items[any->count++] = object_retain(pass->left[i]);
  Future *next = derive_any(any, needed);
  object_release(any);
  return next;
}

/* From the newest, since the workers begin with the oldest. */
bool help_once(Future *const *futures, size_t count, Nanos deadline, Future **next, Nanos *pause) {
  HelpPass pass = {.deadline = deadline};
  WaitGraph graph = {.kind = GRAPH_OF_FUTURES};
  for (size_t i = count; i-- > 0 && !pass.must_end;) {
    if (future_is_done(futures[i]) || run_as_helper(&pass, futures[i]) || pass.must_end) continue;
    wait_graph_begin(&graph, futures[i]);
    for (Future *needed; !pass.must_end && (needed = wait_graph_next(&graph));)
      if (!run_as_helper(&pass, needed)) note_left(&pass, needed);
  }
  while (count > 0 && future_is_done(futures[count - 1])) count--;
  *next = count > 0 ? next_to_await(&pass, futures[count - 1]) : NULL;
  *pause = wait_graph_pause(&graph, MILLISECOND);
  wait_graph_free(&graph);
  memory_free(pass.left);
  return count == 0 || *next;
}

static bool could_help_with(Future *future) {
  Task *task = task_of(future);
  if (!task || !may_help_with(task) || !task_is_queued(task)) return false;
  Pool *pool = future_home(future);
  bool could = takes_helpers(pool);
  object_release(pool);
  return could;
}

bool help_is_possible(Future *const *futures, size_t count) {
  WaitGraph graph = {.kind = GRAPH_OF_FUTURES};
  bool is_possible = false;
  while (!is_possible && count > 0) {
    wait_graph_begin(&graph, futures[--count]);
    for (Future *needed; !is_possible && (needed = wait_graph_next(&graph));)
      is_possible = graph.is_at_leaf && could_help_with(needed);
  }
  wait_graph_free(&graph);
  return is_possible;
}

/* ---- Parallel loops ---- */

/*
 * A slice is this many times smaller than a lane's share of what is left, so that lanes end
 * together.
 */
#define SLICES_PER_SHARE 4

typedef struct {
  Future done;   /* succeeds when every index has been done or given up */
  LoopPlan plan; /* immutable; its argument lasts only until then */
  atomic_int last_lane;
  atomic_bool has_failed;
  Outcome failure; /* written by whoever sets that flag, while its slice is unfinished */
  char apart_from_the_plan[CACHE_LINE];
  atomic_size_t next, unfinished;
  Task *tasks[]; /* the caller's own: one for each further lane */
} Loop;

/* One thread's part in a loop. */
typedef struct {
  Loop *loop;
  int number;
  size_t taken; /* indices that it has taken and not yet counted as finished */
} Lane;

static bool take_slice(Lane *lane, size_t *begin, size_t *end) {
  const LoopPlan *plan = &lane->loop->plan;
  *begin = lane->loop->next;
  do {
    size_t left = plan->end - *begin, size = left / (SLICES_PER_SHARE * plan->lanes);
    if (left == 0) return false;
    if (size < plan->grain) size = plan->grain;
    *end = size < left ? *begin + size : plan->end;
  } while (!atomic_compare_exchange_weak(&lane->loop->next, begin, *end));
  lane->taken += *end - *begin;
  return true;
}

/* A slice may have returned early because of an interrupt, so that is a failure too. */
static int run_slices(void *argument) {
  Lane *lane = argument;
  const LoopPlan *plan = &lane->loop->plan;
  for (size_t begin, end; take_slice(lane, &begin, &end);) {
    int code = plan->slice(begin, end, lane->number, plan->argument);
    if (code != 0 || interrupt_notice()) return code ? code : -1;
  }
  return 0;
}

static void run_lane(Loop *loop, Pool *pool, int number) {
  Lane lane = {loop, number, 0};
  Outcome outcome = native_call(pool, (Native){.function = run_slices, .argument = &lane});
  if (outcome.status != STATUS_OK) {
    lane.taken += loop->plan.end - atomic_exchange(&loop->next, loop->plan.end);
    if (interrupt_notice()) outcome.status = STATUS_INTERRUPTED;
    if (atomic_exchange(&loop->has_failed, true))
      message_release(outcome.result);
    else
      loop->failure = outcome;
  }
  if (lane.taken > 0 && atomic_fetch_sub(&loop->unfinished, lane.taken) == lane.taken)
    future_settle(&loop->done, STATUS_OK);
}

static int join_loop(void *argument) {
  Loop *loop = argument;
  if (loop->next != loop->plan.end) run_lane(loop, native_current_pool(), ++loop->last_lane);
  return 0;
}

static void release_loop(void *loop) { object_release(loop); }

/* A manual pool's workers would need this very thread. A worker of the pool is a lane already. */
static size_t count_lanes(Pool *pool, const LoopPlan *plan) {
  Settings settings = pool_settings(pool);
  const Worker *caller = worker_current();
  size_t workers = (size_t)(settings.sizing.max < WORKERS_UNLIMITED ? settings.sizing.max
                                                                    : processors_allowed());
  size_t lanes = pool->config.manual ? 1 : workers + !(caller && caller->pool == pool);
  size_t slices = (plan->end - plan->begin - 1) / plan->grain + 1;
  object_release(settings.handler);
  if (plan->lanes && plan->lanes < lanes) lanes = plan->lanes;
  return slices < lanes ? slices : lanes;
}

/*
 * The caller is waiting, so in a priority queue the tasks go first. Returns how many the pool took.
 */
static size_t recruit(Loop *loop, Pool *pool) {
  TaskOptions options = {.name = loop->plan.name, .priority = -INFINITY};
  bool has_options = options.name || pool->config.order == ORDER_PRIORITY;
  size_t count = 0;
  for (; count + 1 < loop->plan.lanes && loop->next != loop->plan.end; count++) {
    Native native = {.function = join_loop, .argument = object_retain(loop)};
    Task *task = loop->tasks[count] =
        native_new(pool, native, release_loop, has_options ? &options : NULL, 0);
    if (task && pool_submit_waiting(pool, task, NULL) == VERDICT_ACCEPTED) continue;
    object_release(task);
    break;
  }
  return count;
}

/* The slices use the caller's argument, so not even an interrupt ends this wait. */
static void await_slices(Loop *loop) {
  WaitPlan plan = {goal_future(&loop->done), NEVER, .has_time_limit = true, .gives_no_turns = true};
  while (wait_for(&plan) != WAIT_DONE) continue;
}

Outcome loop_run(Pool *pool, const LoopPlan *plan) {
  static const FutureType LOOP = {.object = {KIND_OPAQUE, .clear = future_clear}};
  size_t lanes = count_lanes(pool, plan);
  Loop *loop = future_new(&LOOP, sizeof *loop + (lanes - 1) * sizeof(Task *), NULL);
  if (!loop) return (Outcome){.status = STATUS_NO_MEMORY};
  loop->done.state = pool->config.spin ? STATE_SPINS : 0;
  loop->plan = *plan;
  loop->plan.lanes = lanes;
  loop->failure.status = STATUS_OK;
  loop->next = plan->begin;
  loop->unfinished = plan->end - plan->begin;
  size_t recruited = recruit(loop, pool);
  blueprint_announce(pool, EXECUTORS_TASK_BEGIN, plan->name, loop);
  run_lane(loop, pool, 0);
  blueprint_announce(pool, EXECUTORS_TASK_END, plan->name, loop);
  for (size_t i = 0; i < recruited; i++) {
    if (task_status(loop->tasks[i]) == STATUS_PENDING)
      future_cancel(&loop->tasks[i]->future, false);
    object_release(loop->tasks[i]);
  }
  await_slices(loop);
  Outcome outcome = loop->failure;
  object_release(loop);
  return outcome;
}

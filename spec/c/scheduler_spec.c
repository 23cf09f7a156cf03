/* The scheduler and its driver with tasks that are plain C; for timers, on a virtual clock. */
#include "base/heap.h"
#include "check.h"
#include "driver/execute.h"
#include "driver/pools.h"
#include "driver/wait.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "scheduler/submit.h"
#include "threads.h"

#include <stdlib.h>
#include <string.h>

#define MOST_RUNS 64

typedef struct {
  int id;
  Nanos takes; /* on the virtual clock */
} Job;

static struct {
  int id;
  Nanos at;
} runs[MOST_RUNS];
static atomic_int run_count, terminations;
static PoolGroup *group;

static void do_nothing(Worker *worker) { (void)worker; }
static void count_termination(Worker *worker) {
  terminations += pool_state(worker->pool) == POOL_TIDYING;
}
static void discard_nothing(Pool *pool) { (void)pool; }

static Progress run_job(Run *run) {
  Job job;
  memcpy(&job, message_bytes(run->task->values), sizeof job);
  int index = run_count++;
  if (index < MOST_RUNS) {
    runs[index].id = job.id;
    runs[index].at = clock_now();
  }
  if (job.takes) virtual_current()->now += job.takes;
  bool again = task_options(run->task)->period != 0;
  return progress_ended((Outcome){.status = STATUS_OK, .again = again});
}

static const Runner RUNNER = {do_nothing,        do_nothing, run_job,        do_nothing,
                              count_termination, do_nothing, discard_nothing};

static Pool *new_pool(PoolConfig config, int workers) {
  config.stack_size = (size_t)1 << 20;
  config.runner = &RUNNER;
  config.has_terminated_hook = true;
  group = group_new();
  Settings settings = {.sizing = {workers, workers, .capacity = CAPACITY_UNLIMITED}};
  return pools_new(group, config, &settings, NULL);
}

static Pool *new_timer_pool(bool keeps_periodic, bool keeps_delayed) {
  simulation_begin(1);
  virtual_current()->now = 1000 * SECOND;
  return new_pool((PoolConfig){.order = ORDER_DELAY,
                               .keeps_periodic = keeps_periodic,
                               .keeps_delayed = keeps_delayed},
                  1);
}

static void end(Pool *pool) {
  pool_end_lease(pool);
  group_close(group, true, NULL);
  if (simulation_current()) simulation_end(simulation_current());
  object_release(group);
  CHECK(terminations == 1);
}

static Task *new_task(Pool *pool, Job job, TaskOptions options, unsigned flags) {
  return task_new(pool, &(Draft){.bytes = &job, .size = sizeof job}, &options, flags);
}

static Future *schedule(Pool *pool, Job job, Nanos delay, TaskOptions options) {
  Task *task = new_task(pool, job, options, TASK_SCHEDULED);
  task_extras(task)->due = clock_after(delay);
  CHECK(pool_submit(pool, task) == VERDICT_ACCEPTED);
  return &task->future;
}

static void schedule_once(Pool *pool, int id, Nanos delay) {
  object_release(schedule(pool, (Job){id, 0}, delay, (TaskOptions){0}));
}

/* Runs all that is due. The first sleep may end together with a worker's, and before its tasks. */
static void settle(void) {
  for (int i = 0; i < 2; i++) parker_park(&(Parker){0}, clock_now());
}

/* The clock jumps, as if the machine had been suspended. */
static void advance(Nanos step) {
  settle();
  virtual_current()->now += step;
  settle();
}

static void await(Goal goal) {
  CHECK(wait_for(&(WaitPlan){.goal = goal, .deadline = NEVER}) == WAIT_DONE);
}

static Status status_when_done(Future *future) {
  await(goal_future(future));
  Status status = future_status(future);
  object_release(future);
  return status;
}

SPEC(timers_run_by_due_time_then_by_submission_and_never_early) {
  Pool *pool = new_timer_pool(false, true);
  const Nanos delays[] = {30, 10, 20, 10, 10};
  for (int id = 0; id < 5; id++) schedule_once(pool, id, delays[id] * SECOND);
  advance(10 * SECOND - 1);
  CHECK(run_count == 0);
  advance(1);
  CHECK(run_count == 3 && runs[0].id == 1 && runs[1].id == 3 && runs[2].id == 4);
  advance(100 * SECOND);
  CHECK(run_count == 5 && runs[3].id == 2 && runs[4].id == 0);
  end(pool);
}

static Future *repeat(Pool *pool, Nanos takes, TaskOptions options) {
  options.period = 10 * SECOND;
  return schedule(pool, (Job){0, takes}, 10 * SECOND, options);
}

static Nanos delay_of(const Future *task) { return task_extras((Task *)task)->due - clock_now(); }

SPEC(a_fixed_rate_counts_from_the_last_due_time) {
  Pool *pool = new_timer_pool(false, true);
  Future *task = repeat(pool, 3 * SECOND, (TaskOptions){.fixed_rate = true});
  advance(11 * SECOND);
  CHECK(run_count == 1 && delay_of(task) == 6 * SECOND);
  object_release(task);
  end(pool);
}

SPEC(a_fixed_delay_counts_from_the_end_of_the_run) {
  Pool *pool = new_timer_pool(false, true);
  Future *task = repeat(pool, 3 * SECOND, (TaskOptions){0});
  advance(55 * SECOND);
  CHECK(run_count == 1 && delay_of(task) == 10 * SECOND);
  object_release(task);
  end(pool);
}

static void miss_runs(bool skips, int expected_runs) {
  Pool *pool = new_timer_pool(false, true);
  Future *task = repeat(pool, 0, (TaskOptions){.fixed_rate = true, .skips_missed_runs = skips});
  advance(54 * SECOND);
  CHECK(run_count == expected_runs && delay_of(task) == 6 * SECOND);
  CHECK(pool_stats(pool).completed == (uint64_t)expected_runs);
  object_release(task);
  end(pool);
}

SPEC(missed_runs_happen_back_to_back) { miss_runs(false, 5); }
SPEC(skipped_runs_keep_to_the_original_grid) { miss_runs(true, 1); }

SPEC(a_periodic_task_keeps_its_rank_in_ties) {
  Pool *pool = new_timer_pool(false, true);
  object_release(repeat(pool, 0, (TaskOptions){.fixed_rate = true}));
  schedule_once(pool, 1, 20 * SECOND);
  advance(20 * SECOND);
  CHECK(run_count == 3 && runs[1].id == 0 && runs[2].id == 1);
  end(pool);
}

SPEC(huge_delays_and_periods_do_not_wrap) {
  Pool *pool = new_timer_pool(false, true);
  schedule_once(pool, 1, NEVER - 1);
  object_release(schedule(pool, (Job){2, 0}, 0, (TaskOptions){.period = NEVER - 1}));
  schedule_once(pool, 3, SECOND);
  advance(1000000 * SECOND);
  CHECK(run_count == 2 && runs[0].id == 2 && runs[1].id == 3 && pool_stats(pool).queued == 2);
  end(pool);
}

SPEC(by_default_shutdown_ends_periodic_tasks_and_keeps_delayed_ones) {
  Pool *pool = new_timer_pool(false, true);
  Future *periodic = repeat(pool, 0, (TaskOptions){0});
  schedule_once(pool, 1, 50 * SECOND);
  pool_shutdown(pool);
  CHECK(status_when_done(periodic) == STATUS_SHUT_OUT && pool_state(pool) == POOL_SHUTDOWN);
  advance(50 * SECOND);
  CHECK(pool_state(pool) == POOL_TERMINATED);
  CHECK(run_count == 1 && runs[0].id == 1);
  end(pool);
}

SPEC(the_shutdown_policies_can_be_reversed) {
  Pool *pool = new_timer_pool(true, false);
  Future *periodic = repeat(pool, 0, (TaskOptions){.fixed_rate = true});
  Future *delayed = schedule(pool, (Job){1, 0}, 5 * SECOND, (TaskOptions){0});
  pool_shutdown(pool);
  CHECK(status_when_done(delayed) == STATUS_SHUT_OUT);
  advance(30 * SECOND);
  CHECK(run_count == 3 && future_cancel(periodic, false));
  settle();
  CHECK(pool_state(pool) == POOL_TERMINATED);
  object_release(periodic);
  end(pool);
}

#define TASKS_EACH 20000

static void *submit_many(void *pool) {
  for (int i = 0; i < TASKS_EACH; i++) {
    Task *task = new_task(pool, (Job){i, 0}, (TaskOptions){0}, 0);
    CHECK(pool_submit(pool, task) == VERDICT_ACCEPTED);
    if (i % 1000 == 0)
      CHECK(status_when_done(&task->future) == STATUS_OK);
    else
      object_release(task);
  }
  return NULL;
}

SPEC(every_task_from_several_submitters_runs_once_before_termination) {
  Pool *pool = new_pool((PoolConfig){.spin = true}, 3);
  TestThread threads[3];
  for (int i = 0; i < 3; i++) test_thread_start(&threads[i], submit_many, pool);
  for (int i = 0; i < 3; i++) test_thread_join(&threads[i]);
  pool_shutdown(pool);
  await(goal_termination(pool));
  CHECK(run_count == 3 * TASKS_EACH && pool_stats(pool).completed == (uint64_t)run_count);
  end(pool);
}

SPEC(a_cancellation_runs_down_a_long_chain_without_recursion) {
  Pool *pool = new_pool((PoolConfig){0}, 1);
  Future *first = &new_task(pool, (Job){0}, (TaskOptions){0}, 0)->future;
  Future *last = object_retain(first);
  for (int i = 0; i < 200000; i++) {
    Task *next = new_task(pool, (Job){0}, (TaskOptions){.input_count = 1}, 0);
    continuation_prepare(next, &last, ROLE_APPLIES);
    CHECK(continuation_start(next));
    object_release(last);
    last = &next->future;
  }
  CHECK(future_cancel(first, false) && status_when_done(last) == STATUS_CANCELLED &&
        run_count == 0);
  object_release(first);
  end(pool);
}

static int next_random(unsigned *seed) {
  *seed = *seed * 1103515245 + 12345;
  return (int)(*seed >> 16);
}

SPEC(the_heap_stays_in_order_through_random_removals) {
  enum { COUNT = 5000 };
  static HeapIndex items[COUNT];
  Heap heap = {0};
  unsigned seed = 1;
  for (uint64_t i = 0; i < COUNT; i++)
    CHECK(heap_push(&heap, (HeapEntry){heap_key(next_random(&seed) % 200 - 100.5), i, &items[i]}));
  for (size_t i = 0; i < COUNT; i += 3) {
    CHECK(heap.entries[items[i]].rank == i);
    heap_remove(&heap, items[i]);
  }
  for (HeapEntry last = {INT64_MIN, 0, NULL}; heap.size > 0; heap_remove(&heap, 0)) {
    HeapEntry next = heap.entries[0];
    CHECK(next.rank % 3 != 0 &&
          (next.key > last.key || (next.key == last.key && next.rank > last.rank)));
    last = next;
  }
  CHECK(heap_key(-1) < heap_key(-0.5) && heap_key(-0.0) == heap_key(0) &&
        heap_key(0) < heap_key(1e-300));
  heap_free(&heap);
}

SPEC(timers_come_due_in_order_through_random_changes) {
  enum { COUNT = 5000 };
  static Timer items[COUNT];
  Timers timers = {0};
  unsigned seed = 1;
  size_t set = 0;
  for (int i = 0; i < 4 * COUNT; i++) {
    Timer *timer = &items[next_random(&seed) % COUNT];
    timers_set(&timers, timer, i % 5 == 0 ? NEVER : next_random(&seed) % 1000);
    if (i % 7 == 0) timers_pop_due(&timers, NEVER);
  }
  for (int i = 0; i < COUNT; i++) set += timer_is_set(&items[i]);
  CHECK(set > COUNT / 4 && !timers_pop_due(&timers, timers_due(&timers) - 1));
  Nanos last = 0;
  for (const Timer *next; (next = timers_pop_due(&timers, NEVER)); last = next->due, set--)
    CHECK(next->due >= last && !timer_is_set(next));
  CHECK(set == 0);
}

SPEC(percentiles_are_within_one_percent) {
  static Histogram histogram;
  for (Nanos i = 1; i <= 100000; i++) histogram_record(&histogram, i * MICROSECOND);
  Summary summary = histogram_summary(&histogram);
  CHECK(summary.count == 100000 && summary.max == (double)0.1);
  CHECK(summary.p50 > 0.0495 && summary.p50 < 0.0505 && summary.p99 > 0.098 && summary.p99 < 0.1);
}

/* The core alone, with tasks that are plain C, and for timers a clock that the specs move. */
#include "check.h"
#include "core/compose.h"
#include "core/group.h"
#include "core/submit.h"
#include "core/worker.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RUNS 64
#define UNTIL(condition)                                                                           \
  while (!(condition)) sched_yield()

typedef struct {
  int id;
  Nanos takes; /* on the specs' clock */
} Job;

static _Atomic Nanos fake_now = 1000 * SECOND;
static struct {
  int id;
  Nanos at;
} runs[MOST_RUNS];
static atomic_int run_count, terminations;
static PoolGroup *group;

static Nanos read_fake_clock(void) { return fake_now; }
static void do_nothing(Worker *worker) { (void)worker; }
static void count_termination(Pool *pool) { terminations += pool_state(pool) == POOL_TIDYING; }

static Outcome run_job(Worker *worker, Future *task) {
  Job job;
  (void)worker;
  memcpy(&job, message_bytes(task->values), sizeof job);
  int index = run_count++;
  if (index < MOST_RUNS) {
    runs[index].id = job.id;
    runs[index].at = fake_now;
  }
  fake_now += job.takes;
  return (Outcome){.status = STATUS_OK, .again = future_options(task)->period != 0};
}

static const Runner RUNNER = {do_nothing, run_job, NULL, do_nothing, count_termination};

static Pool *new_pool(PoolConfig config, int workers) {
  config.stack_size = (size_t)1 << 20;
  config.runner = &RUNNER;
  group = group_new();
  Settings settings = {.sizing = {workers, workers, CAPACITY_UNLIMITED, 0, false}};
  return pool_new(group, &config, &settings);
}

static Pool *new_timer_pool(bool keeps_periodic, bool keeps_delayed) {
  return new_pool((PoolConfig){.order = ORDER_DELAY,
                               .clock = read_fake_clock,
                               .keeps_periodic = keeps_periodic,
                               .keeps_delayed = keeps_delayed},
                  1);
}

static void end(Pool *pool) {
  pool_end_lease(pool);
  group_close(group, true, NULL);
  object_release(group);
  CHECK(terminations == 1);
}

static Future *new_task(Pool *pool, Job job, TaskOptions options, unsigned flags) {
  return future_new(pool, &(Draft){.bytes = &job, .size = sizeof job}, &options, flags);
}

static Future *schedule(Pool *pool, Job job, Nanos delay, TaskOptions options) {
  Future *task = new_task(pool, job, options, TASK_SCHEDULED);
  future_extras(task)->due = nanos_add(fake_now, delay);
  CHECK(pool_submit(pool, task) == VERDICT_ACCEPTED);
  return task;
}

static void schedule_once(Pool *pool, int id, Nanos delay) {
  object_release(schedule(pool, (Job){id, 0}, delay, (TaskOptions){0}));
}

/* Once this returns, everything that is due has run. */
static void settle(Pool *pool) {
  for (bool quiet = false; !quiet; sched_yield()) {
    mutex_lock(&pool->lock, LOCK_POOL);
    quiet = pool->idle_count == pool_size(pool) &&
            (pool->queue.size == 0 || queue_due(&pool->queue) > fake_now);
    mutex_unlock(&pool->lock);
  }
}

static void advance(Pool *pool, Nanos step) {
  settle(pool);
  fake_now += step;
  pool_clock_moved(pool);
  settle(pool);
}

static Status status_when_done(Future *future) {
  while (future_wait(future, (Wait){NEVER, false}) != WAIT_DONE) continue;
  Status status = future_status(future);
  object_release(future);
  return status;
}

SPEC(timers_run_by_due_time_then_by_submission_and_never_early) {
  Pool *pool = new_timer_pool(false, true);
  const Nanos delays[] = {30, 10, 20, 10, 10};
  for (int id = 0; id < 5; id++) schedule_once(pool, id, delays[id] * SECOND);
  advance(pool, 10 * SECOND - 1);
  CHECK(run_count == 0);
  advance(pool, 1);
  CHECK(run_count == 3 && runs[0].id == 1 && runs[1].id == 3 && runs[2].id == 4);
  advance(pool, 100 * SECOND);
  CHECK(run_count == 5 && runs[3].id == 2 && runs[4].id == 0);
  end(pool);
}

static Future *repeat(Pool *pool, Nanos takes, TaskOptions options) {
  options.period = 10 * SECOND;
  return schedule(pool, (Job){0, takes}, 10 * SECOND, options);
}

static Nanos delay_of(const Future *task) { return future_extras(task)->due - fake_now; }

SPEC(a_fixed_rate_counts_from_the_last_due_time) {
  Pool *pool = new_timer_pool(false, true);
  Future *task = repeat(pool, 3 * SECOND, (TaskOptions){.fixed_rate = true});
  advance(pool, 11 * SECOND);
  CHECK(run_count == 1 && delay_of(task) == 6 * SECOND);
  object_release(task);
  end(pool);
}

SPEC(a_fixed_delay_counts_from_the_end_of_the_run) {
  Pool *pool = new_timer_pool(false, true);
  Future *task = repeat(pool, 3 * SECOND, (TaskOptions){0});
  advance(pool, 55 * SECOND);
  CHECK(run_count == 1 && delay_of(task) == 10 * SECOND);
  object_release(task);
  end(pool);
}

static void miss_runs(bool skips, int expected_runs) {
  Pool *pool = new_timer_pool(false, true);
  Future *task = repeat(pool, 0, (TaskOptions){.fixed_rate = true, .skips_missed_runs = skips});
  advance(pool, 54 * SECOND);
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
  advance(pool, 20 * SECOND);
  CHECK(run_count == 3 && runs[1].id == 0 && runs[2].id == 1);
  end(pool);
}

SPEC(huge_delays_and_periods_do_not_wrap) {
  Pool *pool = new_timer_pool(false, true);
  schedule_once(pool, 1, NEVER - 1);
  object_release(schedule(pool, (Job){2, 0}, 0, (TaskOptions){.period = NEVER - 1}));
  schedule_once(pool, 3, SECOND);
  advance(pool, 1000000 * SECOND);
  CHECK(run_count == 2 && runs[0].id == 2 && runs[1].id == 3 && pool_stats(pool).queued == 2);
  end(pool);
}

SPEC(by_default_shutdown_ends_periodic_tasks_and_keeps_delayed_ones) {
  Pool *pool = new_timer_pool(false, true);
  Future *periodic = repeat(pool, 0, (TaskOptions){0});
  schedule_once(pool, 1, 50 * SECOND);
  pool_shutdown(pool);
  CHECK(status_when_done(periodic) == STATUS_SHUT_OUT && pool_state(pool) == POOL_SHUTDOWN);
  advance(pool, 50 * SECOND);
  UNTIL(pool_state(pool) == POOL_TERMINATED);
  CHECK(run_count == 1 && runs[0].id == 1);
  end(pool);
}

SPEC(the_shutdown_policies_can_be_reversed) {
  Pool *pool = new_timer_pool(true, false);
  Future *periodic = repeat(pool, 0, (TaskOptions){.fixed_rate = true});
  Future *delayed = schedule(pool, (Job){1, 0}, 5 * SECOND, (TaskOptions){0});
  pool_shutdown(pool);
  CHECK(status_when_done(delayed) == STATUS_SHUT_OUT);
  advance(pool, 30 * SECOND);
  CHECK(run_count == 3 && future_cancel(periodic, false));
  UNTIL(pool_state(pool) == POOL_TERMINATED);
  object_release(periodic);
  end(pool);
}

#define TASKS_EACH 20000

static void *submit_many(void *pool) {
  for (int i = 0; i < TASKS_EACH; i++) {
    Future *task = new_task(pool, (Job){i, 0}, (TaskOptions){0}, 0);
    CHECK(pool_submit(pool, task) == VERDICT_ACCEPTED);
    if (i % 1000 == 0)
      CHECK(status_when_done(task) == STATUS_OK);
    else
      object_release(task);
  }
  return NULL;
}

SPEC(every_task_from_several_submitters_runs_once_before_termination) {
  Pool *pool = new_pool((PoolConfig){.spin = true}, 3);
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, submit_many, pool) == 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  pool_shutdown(pool);
  while (!pool_await_termination(pool, (Wait){NEVER, false})) continue;
  CHECK(run_count == 3 * TASKS_EACH && pool_stats(pool).completed == (uint64_t)run_count);
  end(pool);
}

SPEC(a_cancellation_runs_down_a_long_chain_without_recursion) {
  Pool *pool = new_pool((PoolConfig){0}, 1);
  Future *first = new_task(pool, (Job){0}, (TaskOptions){0}, 0);
  Future *last = object_retain(first);
  for (int i = 0; i < 200000; i++) {
    Future *next = new_task(pool, (Job){0}, (TaskOptions){0}, 0);
    CHECK(compose_continue(next, last));
    object_release(last);
    last = next;
  }
  CHECK(future_cancel(first, false) && status_when_done(last) == STATUS_CANCELLED &&
        run_count == 0);
  object_release(first);
  end(pool);
}

SPEC(the_heap_stays_in_order_through_random_removals) {
  enum { COUNT = 5000 };
  static HeapIndex items[COUNT];
  Heap heap = {0};
  unsigned seed = 1;
  for (uint64_t i = 0; i < COUNT; i++)
    CHECK(heap_push(&heap, (HeapEntry){heap_key(rand_r(&seed) % 200 - 100.5), i, &items[i]}));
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

SPEC(percentiles_are_within_one_percent) {
  static Histogram histogram;
  for (Nanos i = 1; i <= 100000; i++) histogram_record(&histogram, i * MICROSECOND);
  Summary summary = histogram_summary(&histogram);
  CHECK(summary.count == 100000 && summary.max == 0.1);
  CHECK(summary.p50 > 0.0495 && summary.p50 < 0.0505 && summary.p99 > 0.098 && summary.p99 < 0.1);
}

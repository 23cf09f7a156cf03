/* The parallel-for, and waits that help. */
#include "api_support.h"

#define ITEMS 10007
#define LANES 3

static _Thread_local bool is_main_thread;

typedef struct {
  unsigned char visits[ITEMS];
  atomic_int in_lane[LANES], slices;
  Counter arrived;
  int expected_lanes; /* each lane's first slice waits until so many have begun */
  size_t grain, fails_at;
} Sweep;

static int visit(size_t begin, size_t end, int lane, void *argument) {
  Sweep *sweep = argument;
  CHECK(lane >= 0 && lane < LANES && (lane == 0) == is_main_thread);
  CHECK(begin < end && end <= ITEMS && (end - begin >= sweep->grain || end == ITEMS));
  int before = sweep->in_lane[lane]++;
  CHECK(before % 2 == 0);
  if (before == 0) counter_add(&sweep->arrived, 1);
  counter_await(&sweep->arrived, sweep->expected_lanes);
  for (size_t i = begin; i < end; i++) sweep->visits[i]++;
  sweep->slices++;
  sweep->in_lane[lane]++;
  return begin < sweep->fails_at && sweep->fails_at <= end ? executors_fail("bad vertex") : 0;
}

static bool has_covered(const Sweep *sweep, size_t begin) {
  for (size_t i = 0; i < ITEMS; i++)
    if (sweep->visits[i] != (i >= begin)) return false;
  return true;
}

SPEC(a_loop_covers_its_range_once_on_every_lane_and_allocates_nothing_for_a_slice) {
  static const executors_pool_kind KINDS[] = {EXECUTORS_FIXED, EXECUTORS_WORK_STEALING,
                                              EXECUTORS_SCHEDULED};
  is_main_thread = true;
  for (int i = 0; i < 3; i++) {
    lua_State *L = open_host(NULL);
    executors_pool *pool = new_pool(L, POOL(.kind = KINDS[i], .threads = LANES - 1));
    Sweep warm_up = {.expected_lanes = LANES, .grain = 7},
          sweep = {.expected_lanes = LANES, .grain = 7};
    OK(executors_parallel_for(pool, 5, ITEMS, visit, &warm_up, LOOP(.grain = 7)));
    ledger_fail(&ledger_blocks, 0, 0);
    OK(executors_parallel_for(pool, 5, ITEMS, visit, &sweep, LOOP(.grain = 7, .lanes = LANES)));
    CHECK(has_covered(&sweep, 5) && sweep.slices > 50 && ledger_blocks.attempts < 30);
    OK(executors_parallel_for(pool, 5, 5, visit, NULL, NULL));
    close_host(L, pool);
  }
}

SPEC(the_caller_does_the_whole_loop_if_no_worker_can) {
  Probe probe = {0};
  is_main_thread = true;
  lua_State *L = open_host(NULL);
  executors_pool *pools[] = {new_pool(L, POOL(.threads = 1)), new_pool(L, POOL(.manual = 1)),
                             new_pool(L, POOL(.threads = 1, .queue = EXECUTORS_SYNCHRONOUS)),
                             new_pool(L, NULL)};
  occupy(pools[0], &probe);
  occupy(pools[2], &probe);
  drain(pools[3]);
  for (int i = 0; i < 4; i++) {
    Sweep sweep = {0};
    OK(executors_parallel_for(pools[i], 0, ITEMS, visit, &sweep, NULL));
    CHECK(has_covered(&sweep, 0) && stats_of(pools[i]).queued == 0 &&
          stats_of(pools[i]).rejected == 0);
    executors_pool_release(pools[i]);
  }
  counter_add(&probe.gate, 1);
  close_host(L, NULL);
}

SPEC(a_failed_slice_ends_the_loop_with_its_message) {
  Sweep sweep = {.expected_lanes = 2, .fails_at = 1};
  is_main_thread = true;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  FAILS(executors_parallel_for(pool, 0, ITEMS, visit, &sweep, NULL), EXECUTORS_FAILED,
        "bad vertex");
  CHECK(sweep.in_lane[0] % 2 == 0 && sweep.in_lane[1] % 2 == 0);
  INVALID(executors_parallel_for(pool, 0, 1, NULL, NULL, NULL), "NULL");
  close_host(L, pool);
}

static int count_indices(size_t begin, size_t end, int lane, void *total) {
  (void)lane;
  *(atomic_size_t *)total += end - begin;
  return 0;
}

static int loop_in_each(size_t begin, size_t end, int lane, void *total) {
  (void)lane;
  for (; begin < end; begin++)
    OK(executors_parallel_for(executors_current_pool(), 0, 100, count_indices, total, NULL));
  return 0;
}

static int loop_in_a_task(void *total) {
  return executors_parallel_for(executors_current_pool(), SIZE_MAX - 50, SIZE_MAX, loop_in_each,
                                total, NULL);
}

SPEC(loops_nest_in_tasks_that_fill_the_pool) {
  for (executors_pool_kind kind = 0; kind <= EXECUTORS_WORK_STEALING; kind++) {
    atomic_size_t total = 0;
    executors_future *futures[6];
    lua_State *L = open_host(NULL);
    executors_pool *pool = new_pool(L, POOL(.kind = kind));
    for (int i = 0; i < 6; i++) futures[i] = submit(pool, loop_in_a_task, &total, NULL);
    for (int i = 0; i < 6; i++) OK(finish(futures[i]));
    CHECK(total == (size_t)6 * 50 * 100);
    close_host(L, pool);
  }
}

static int stop_pool_from_lane_0(size_t begin, size_t end, int lane, void *probe) {
  (void)begin, (void)end;
  if (lane != 0) return run_until_interrupted(probe);
  counter_await(&((Probe *)probe)->runs, 1);
  return executors_shutdown_now(executors_current_pool());
}

SPEC(a_slice_that_was_interrupted_does_not_count_as_done) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  CHECK(executors_parallel_for(pool, 0, 2, stop_pool_from_lane_0, &probe, NULL) ==
        EXECUTORS_INTERRUPTED);
  close_host(L, pool);
}

static int count_on_main(void *probe) { return is_main_thread ? count_run(probe) : 1; }

SPEC(a_wait_that_helps_runs_what_it_needs_and_nothing_else) {
  Probe busy = {0}, needed = {0}, other = {0};
  is_main_thread = true;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  occupy(pool, &busy);
  executors_future *stranger = submit(pool, count_run, &other, NULL);
  executors_future *a = submit(pool, count_on_main, &needed, TASK(.key = "k"));
  executors_future *b = submit(pool, count_on_main, &needed, TASK(.key = "k"));
  executors_future *c = submit(pool, count_on_main, &needed, NULL);
  executors_future *d =
      submit(pool, count_on_main, &needed, TASK(AFTER(b, c), .release = count_release));
  executors_future *later = submit(pool, count_run, &other, TASK(AFTER(c)));
  CHECK(executors_wait(d, 0.002) == EXECUTORS_TIMEOUT && executors_help(d, 0) == EXECUTORS_TIMEOUT);
  CHECK(needed.runs.value == 0);
  OK(executors_help(d, FOREVER));
  CHECK(needed.runs.value == 4 && needed.releases.value == 1 && other.runs.value == 0);
  CHECK(stats_of(pool).completed == 4 && stats_of(pool).tasks == 7);
  counter_add(&busy.gate, 1);
  OK(finish(stranger) | finish(a) | finish(b) | finish(c) | finish(d) | finish(later));
  close_host(L, pool);
}

SPEC(a_helper_leaves_lua_tasks_timed_tasks_and_single_threads_alone) {
  Probe busy = {0}, probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1)),
                 *single = new_pool(L, POOL(.kind = EXECUTORS_SINGLE));
  occupy(pool, &busy);
  occupy(single, &busy);
  executors_future *futures[] = {submit_chunk(L, pool, "", NULL),
                                 submit(pool, count_run, &probe, TASK(.time_limit = 99)),
                                 submit(single, count_run, &probe, NULL)};
  for (int i = 0; i < 3; i++) CHECK(executors_help(futures[i], 0.002) == EXECUTORS_TIMEOUT);
  counter_add(&busy.gate, 1);
  for (int i = 0; i < 3; i++) OK(executors_help(futures[i], FOREVER) | finish(futures[i]));
  executors_pool_release(single);
  close_host(L, pool);
}

static void *help_for_ever(void *future) {
  OK(executors_help(future, FOREVER));
  return NULL;
}

static int wait_for(void *future) { return executors_wait(future, FOREVER); }

SPEC(a_pool_knows_of_the_task_that_a_helper_is_running) {
  for (int stops = 0; stops < 2; stops++) {
    Probe busy = {0}, probe = {0};
    TestThread helper;
    lua_State *L = open_host(NULL);
    executors_pool *pool = new_pool(L, POOL(.threads = 1));
    occupy(pool, &busy);
    executors_future *helped =
        submit(pool, run_until_interrupted, &probe, TASK(.release = count_release));
    test_thread_start(&helper, help_for_ever, helped);
    counter_await(&probe.runs, 1);
    counter_add(&busy.gate, 1);
    executors_future *waiter = submit(pool, wait_for, helped, NULL);
    OK(executors_shutdown(pool));
    CHECK(executors_await_termination(pool, 0.02) == EXECUTORS_TIMEOUT);
    CHECK(executors_future_status(waiter) != EXECUTORS_FAILED);
    CHECK(stops ? executors_shutdown_now(pool) == EXECUTORS_OK : executors_cancel(helped, 1));
    OK(executors_await_termination(pool, FOREVER));
    CHECK(probe.releases.value == 1);
    test_thread_join(&helper);
    CHECK(finish(helped) == (stops ? EXECUTORS_INTERRUPTED : EXECUTORS_CANCELLED));
    executors_future_release(waiter);
    close_host(L, pool);
  }
}

static executors_status submit_and(executors_status (*await)(executors_future *, double),
                                   executors_task task, void *arg) {
  executors_future *future;
  executors_status status = executors_submit(executors_current_pool(), task, arg, NULL, &future);
  if (status == EXECUTORS_OK) status = await(future, FOREVER);
  if (status == EXECUTORS_OK) status = executors_future_status(future);
  executors_future_release(future);
  return status;
}

static int fork_and_wait(void *probe) {
  return submit_and(executors_wait, count_run, probe) ? executors_fail(executors_last_error()) : 0;
}

static int help_a_forker(void *probe) {
  return submit_and(executors_help, fork_and_wait, probe) ? executors_fail(executors_last_error())
                                                          : 0;
}

SPEC(a_task_that_a_worker_helps_with_waits_as_that_workers_own_would) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *stealing = new_pool(L, POOL(.kind = EXECUTORS_WORK_STEALING, .threads = 1));
  executors_pool *fixed = new_pool(L, POOL(.threads = 1));
  OK(finish(submit(stealing, help_a_forker, &probe, NULL)));
  FAILS(finish(submit(fixed, help_a_forker, &probe, NULL)), EXECUTORS_FAILED, "needs a worker");
  executors_pool_release(fixed);
  close_host(L, stealing);
}

static int free_worker_and_fork(void *busy) {
  counter_add(&((Probe *)busy)->gate, 1);
  while (stats_of(executors_current_pool()).active > 0) thread_yield();
  return fork_and_wait(busy);
}

SPEC(a_helped_task_may_submit_whenever_a_workers_may) {
  for (int is_shut_down = 0; is_shut_down < 2; is_shut_down++) {
    Probe busy = {0};
    lua_State *L = open_host(NULL);
    executors_pool *pool = new_pool(L, POOL(.kind = EXECUTORS_WORK_STEALING, .threads = 1));
    occupy(pool, &busy);
    executors_future *future = submit(pool, free_worker_and_fork, &busy, NULL);
    if (is_shut_down) OK(executors_shutdown(pool));
    executors_pool_release(pool);
    OK(executors_help(future, FOREVER));
    OK(finish(future));
    close_host(L, NULL);
  }
}

#define PROMISES 20

static int complete_all(void *promises) {
  for (int i = 0; i < PROMISES; i++)
    executors_promise_complete(((executors_promise **)promises)[i]);
  return 0;
}

SPEC(a_helper_finds_a_task_that_is_queued_while_it_sleeps) {
  Probe busy = {0};
  TestThread helper;
  executors_promise *promises[PROMISES];
  executors_future *tasks[PROMISES], *all;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  occupy(pool, &busy);
  for (int i = 0; i < PROMISES; i++) {
    OK(executors_promise_new(&promises[i], &all));
    tasks[i] = submit(pool, complete_all, promises, TASK(AFTER(all)));
    executors_future_release(all);
  }
  OK(executors_all_of(tasks, PROMISES, &all));
  test_thread_start(&helper, help_for_ever, all);
  CHECK(executors_wait(all, 0.01) == EXECUTORS_TIMEOUT);
  OK(executors_promise_complete(promises[PROMISES - 1]));
  test_thread_join(&helper);
  counter_add(&busy.gate, 1);
  OK(finish(all));
  for (int i = 0; i < PROMISES; i++) executors_promise_release(promises[i]), finish(tasks[i]);
  close_host(L, pool);
}

static int submit_to_full_pool(void *probe) {
  return submit_and(executors_wait, run_until_interrupted, probe);
}

SPEC(a_task_that_its_submitter_runs_stops_with_that_submitter) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(
      L, POOL(.threads = 1, .queue = EXECUTORS_SYNCHRONOUS, .handler = EXECUTORS_CALLER_RUNS));
  executors_future *submitter = submit(pool, submit_to_full_pool, &probe, NULL);
  counter_await(&probe.runs, 1);
  CHECK(executors_cancel(submitter, 1) && finish(submitter) == EXECUTORS_CANCELLED);
  drain(pool);
  close_host(L, pool);
}

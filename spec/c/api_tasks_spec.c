/* Submitting, scheduling, awaiting and cancelling from C. */
#include "api_support.h"

static int return_seven(void *unused) {
  (void)unused;
  return 7;
}

SPEC(get_pushes_every_result_of_a_lua_task) {
  executors_future *future;
  int count;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  luaL_loadstring(L, "local a, b = ... return a + b, 'two', nil");
  lua_pushinteger(L, 40);
  lua_pushinteger(L, 2);
  OK(executors_submit_lua(L, pool, 2, TASK(.name = "sum"), &future));
  OK(executors_get(L, future, FOREVER, &count));
  CHECK(count == 3 && lua_tointeger(L, 1) == 42 && !strcmp(lua_tostring(L, 2), "two"));
  lua_pop(L, 3);
  OK(executors_push_future(L, future));
  lua_setglobal(L, "Future");
  CHECK(run_chunk(L, "assert(Future:getName() == 'sum')"));
  executors_future_release(future);
  close_host(L, pool);
}

SPEC(a_failure_gives_its_status_and_text_and_pushes_nothing) {
  int count = -1;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit_chunk(L, pool, "error('bo' .. 'om')", NULL);
  FAILS(executors_get(L, future, FOREVER, &count), EXECUTORS_FAILED, "boom");
  CHECK(count == 0);
  executors_future_release(future);
  FAILS(finish(submit(pool, return_seven, NULL, NULL)), EXECUTORS_FAILED, "returned 7");
  FAILS(finish(submit_chunk(L, pool, "return io.tmpfile()", NULL)), EXECUTORS_TRANSFER, "result");
  luaL_loadstring(L, "");
  lua_newthread(L);
  FAILS(executors_submit_lua(L, pool, 1, NULL, &future), EXECUTORS_TRANSFER, "argument #1");
  CHECK(!future);
  close_host(L, pool);
}

SPEC(a_future_is_pending_then_running_then_done) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *first = submit(pool, wait_at_gate, &probe, TASK(.release = count_release));
  executors_future *second = submit(pool, count_run, &probe, NULL);
  counter_await(&probe.runs, 1);
  CHECK(executors_future_status(first) == EXECUTORS_RUNNING);
  CHECK(executors_future_status(second) == EXECUTORS_PENDING);
  CHECK(executors_wait(first, -1) == EXECUTORS_TIMEOUT);
  CHECK(executors_get(L, first, 0.001, NULL) == EXECUTORS_TIMEOUT);
  counter_add(&probe.gate, 1);
  OK(finish(executors_future_retain(first)));
  CHECK(counter_get(&probe.releases) == 1 && !executors_cancel(first, 1));
  OK(finish(first));
  OK(finish(second));
  close_host(L, pool);
  CHECK(probe.releases.value == 1);
}

SPEC(cancelling_a_queued_task_releases_it_at_once) {
  Probe busy = {0}, probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  occupy(pool, &busy);
  executors_future *future = submit(pool, count_run, &probe, TASK(.release = count_release));
  CHECK(executors_cancel(future, 0) && !executors_cancel(future, 0));
  CHECK(counter_get(&probe.releases) == 1 && finish(future) == EXECUTORS_CANCELLED);
  counter_add(&busy.gate, 1);
  close_host(L, pool);
  CHECK(probe.runs.value == 0 && probe.releases.value == 1);
}

SPEC(a_cancelled_task_keeps_its_argument_until_it_returns) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit(pool, wait_at_gate, &probe, TASK(.release = count_release));
  counter_await(&probe.runs, 1);
  CHECK(executors_cancel(future, 1) && finish(future) == EXECUTORS_CANCELLED);
  CHECK(counter_get(&probe.releases) == 0);
  counter_add(&probe.gate, 1);
  close_host(L, pool);
  CHECK(probe.releases.value == 1);
}

SPEC(a_drained_task_is_released_while_its_future_is_held) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.kind = EXECUTORS_SINGLE));
  Probe holder = {0}, probe = {0};
  occupy(pool, &holder);
  executors_future *future = submit(pool, count_run, &probe, TASK(.release = count_release));
  OK(executors_shutdown_now(pool));
  CHECK(counter_get(&probe.releases) == 1 && finish(future) == EXECUTORS_CANCELLED);
  counter_add(&holder.gate, 1);
  close_host(L, pool);
}

SPEC(cancels_that_race_with_workers_release_each_task_once) {
  static Probe probes[2000];
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  for (int i = 0; i < 2000; i++) {
    executors_future *future = submit(pool, count_run, &probes[i], TASK(.release = count_release));
    if (i % 3 == 0) thread_yield();
    executors_cancel(future, i % 2);
    executors_future_release(future);
  }
  close_host(L, pool);
  for (int i = 0; i < 2000; i++) CHECK(probes[i].releases.value == 1);
}

static int expect_no_interrupt(void *unused) {
  (void)unused;
  return executors_interrupted();
}

SPEC(a_c_task_sees_its_own_interrupt_and_no_other) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit(pool, run_until_interrupted, &probe, NULL);
  counter_await(&probe.runs, 1);
  CHECK(executors_cancel(future, 1) && !executors_interrupted());
  CHECK(finish(future) == EXECUTORS_CANCELLED);
  OK(finish(submit(pool, expect_no_interrupt, NULL, NULL)));
  future = submit(pool, run_until_interrupted, &probe, TASK(.time_limit = 0.001));
  CHECK(finish(future) == EXECUTORS_TIME_LIMIT);
  future = submit_chunk(L, pool, "while true do local _ = {} end", TASK(.time_limit = 0.001));
  CHECK(finish(future) == EXECUTORS_TIME_LIMIT);
  OK(finish(submit(pool, expect_no_interrupt, NULL, NULL)));
  close_host(L, pool);
}

typedef struct {
  executors_pool *pool;
  executors_future *awaited;
  Counter started;
  executors_status status;
} Waiter;

static int wait_for_another(void *arg) {
  Waiter *waiter = arg;
  counter_add(&waiter->started, 1);
  waiter->status = executors_wait(waiter->awaited, FOREVER);
  return 0;
}

SPEC(an_interrupt_wakes_a_c_task_that_waits) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  Waiter waiter = {.awaited = submit(pool, wait_at_gate, &probe, NULL)};
  executors_future *future = submit(pool, wait_for_another, &waiter, NULL);
  counter_await(&waiter.started, 1);
  CHECK(executors_cancel(future, 1) && finish(future) == EXECUTORS_CANCELLED);
  OK(finish(submit(pool, expect_no_interrupt, NULL, NULL)));
  CHECK(waiter.status == EXECUTORS_INTERRUPTED);
  counter_add(&probe.gate, 1);
  OK(finish(waiter.awaited));
  close_host(L, pool);
}

static int submit_and_wait(void *arg) {
  Waiter *waiter = arg;
  waiter->awaited = submit(waiter->pool, expect_no_interrupt, NULL, NULL);
  return wait_for_another(waiter);
}

SPEC(waiting_for_a_subtask_on_the_only_worker_is_a_deadlock_unless_the_pool_steals) {
  lua_State *L = open_host(NULL);
  for (int steals = 0; steals < 2; steals++) {
    executors_pool_kind kind = steals ? EXECUTORS_WORK_STEALING : EXECUTORS_FIXED;
    Waiter waiter = {.pool = new_pool(L, POOL(.kind = kind, .threads = 1))};
    OK(finish(submit(waiter.pool, submit_and_wait, &waiter, NULL)));
    CHECK(waiter.status == (steals ? EXECUTORS_OK : EXECUTORS_DEADLOCK));
    OK(finish(waiter.awaited));
    executors_pool_release(waiter.pool);
  }
  close_host(L, NULL);
}

static Counter turns;

static int take_turn(void *turn) {
  *(int *)turn = counter_add(&turns, 1);
  return 0;
}

SPEC(a_priority_queue_orders_c_and_lua_tasks_together) {
  Probe busy = {0};
  int late = 0, plain = 0, early = 0;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .queue = EXECUTORS_PRIORITY));
  occupy(pool, &busy);
  OK(executors_submit(pool, take_turn, &late, TASK(.priority = 5), NULL));
  OK(executors_submit(pool, take_turn, &plain, NULL, NULL));
  executors_future_release(submit_chunk(L, pool, "", TASK(.name = "lua", .priority = 2)));
  OK(executors_submit(pool, take_turn, &early, TASK(.priority = -1), NULL));
  expose(L, pool);
  CHECK(run_chunk(L, "assert(Pool:getQueue()[3]:getName() == 'lua')"));
  counter_add(&busy.gate, 1);
  close_host(L, pool);
  CHECK(early == 1 && plain == 2 && late == 3);
}

SPEC(delayed_tasks_wait_and_may_be_dropped_at_shutdown) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool =
      new_pool(L, POOL(.kind = EXECUTORS_SINGLE_SCHEDULED, .drop_delayed_after_shutdown = 1));
  executors_future *native =
      submit(pool, count_run, &probe, TASK(.delay = 3600, .release = count_release));
  executors_future *scripted = submit_chunk(L, pool, "", TASK(.delay = 3600));
  OK(finish(submit(pool, count_run, &probe, TASK(.delay = 0.001))));
  OK(finish(submit_chunk(L, pool, "", TASK(.delay = 0.001))));
  drain(pool);
  CHECK(finish(native) == EXECUTORS_CANCELLED && finish(scripted) == EXECUTORS_CANCELLED);
  close_host(L, pool);
  CHECK(probe.runs.value == 1 && probe.releases.value == 1);
}

static int count_and_fail(void *probe) { return count_run(probe) + 1; }

static void count_error(const char *text, void *counter) {
  counter_add(counter, strstr(text, "returned 1") != NULL);
}

SPEC(a_periodic_c_task_repeats_until_cancelled) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(
      L, POOL(.kind = EXECUTORS_SCHEDULED, .threads = 2, .continue_periodic_after_shutdown = 1));
  Probe probes[4] = {0};
  executors_future *futures[4];
  for (int i = 0; i < 4; i++)
    futures[i] = submit(pool, count_run, &probes[i],
                        TASK(.period = i < 3 ? 0.001 : 1e-12, .fixed_delay = i % 2,
                             .skip_missed_runs = i == 2, .release = count_release));
  OK(executors_shutdown(pool));
  for (int i = 0; i < 4; i++) {
    counter_await(&probes[i].runs, counter_get(&probes[i].runs) + 3);
    CHECK(counter_get(&probes[i].releases) == 0 && executors_cancel(futures[i], 0));
    executors_future_release(futures[i]);
  }
  close_host(L, pool);
  for (int i = 0; i < 4; i++) CHECK(probes[i].releases.value == 1);
}

SPEC(an_error_ends_a_periodic_task_unless_it_continues_on_error) {
  Probe ending = {0}, lasting = {0};
  Counter errors = {0};
  lua_State *L = open_host(HOST(.arg = &errors, .error = count_error));
  executors_pool *pool = new_pool(L, POOL(.kind = EXECUTORS_SINGLE_SCHEDULED));
  executors_future *future =
      submit(pool, count_and_fail, &ending, TASK(.period = 0.001, .release = count_release));
  CHECK(finish(future) == EXECUTORS_FAILED && counter_get(&ending.releases) == 1);
  future = submit(pool, count_and_fail, &lasting, TASK(.period = 0.001, .continue_on_error = 1));
  counter_await(&errors, 4);
  CHECK(executors_cancel(future, 0) && finish(future) == EXECUTORS_CANCELLED);
  close_host(L, pool);
  CHECK(ending.runs.value == 1 && ending.releases.value == 1);
}

SPEC(a_periodic_lua_task_keeps_its_upvalues) {
  executors_future *future;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.kind = EXECUTORS_SCHEDULED, .threads = 2));
  CHECK(run_chunk(L, "Runs = E.newBlockingQueue() local runs, n = Runs, 0 "
                     "return function() n = n + 1 runs:put(n) end"));
  OK(executors_submit_lua(L, pool, 0, TASK(.period = 0.001), &future));
  CHECK(run_chunk(L, "for n = 1, 3 do assert(Runs:take() == n) end"));
  CHECK(executors_cancel(future, 0) && finish(future) == EXECUTORS_CANCELLED);
  close_host(L, pool);
}

/* Making, sizing, reloading and ending pools from C. */
#include "api_support.h"

SPEC(every_kind_of_pool_runs_c_and_lua_tasks) {
  lua_State *L = open_host(NULL);
  for (int kind = EXECUTORS_FIXED; kind <= EXECUTORS_GENERAL; kind++) {
    Probe probe = {0};
    bool needs_size = kind == EXECUTORS_SCHEDULED || kind == EXECUTORS_GENERAL;
    executors_pool *pool = new_pool(L, POOL(.kind = kind, .threads = needs_size ? 2 : 0));
    executors_future *native = submit(pool, count_run, &probe, NULL);
    FAILS(finish(submit_chunk(L, pool, "error('it ran')", NULL)), EXECUTORS_FAILED, "it ran");
    OK(finish(native));
    drain(pool);
    CHECK(counter_get(&probe.runs) == 1 && stats_of(pool).completed == 2);
    executors_pool_release(pool);
  }
  close_host(L, NULL);
}

SPEC(a_pool_with_no_options_has_a_worker_for_each_processor) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, NULL);
  expose(L, pool);
  CHECK(run_chunk(L, "assert(Pool:getCorePoolSize() == E.availableProcessors())"));
  close_host(L, pool);
}

SPEC(a_pool_is_made_whatever_a_script_has_done_to_the_module) {
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "function E.newFixedThreadPool() return {} end"));
  executors_pool *pool = new_pool(L, NULL);
  OK(finish(submit_chunk(L, pool, "return 1", NULL)));
  close_host(L, pool);
}

SPEC(pool_options_have_the_effect_of_their_lua_twins) {
  static const char *const LIBS[] = {"string", NULL};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(
      L, POOL(.kind = EXECUTORS_GENERAL, .threads = 1, .max_threads = 3, .keep_alive = 7,
              .allow_core_timeout = 1, .name = "mods", .stack_size = 2 << 20,
              .memory_limit = 1 << 20, .max_tasks = 1, .libs = LIBS, .metrics = 1, .no_spin = 1));
  expose(L, pool);
  OK(finish(submit_chunk(L, pool, "assert(string and not io) Seen = true", NULL)));
  OK(finish(submit_chunk(L, pool, "assert(not Seen)", NULL)));
  CHECK(finish(submit_chunk(L, pool, "return ('x'):rep(2 << 20)", NULL)) == EXECUTORS_MEMORY_LIMIT);
  CHECK(run_chunk(L, "assert(Pool:submit(E.currentThreadName):get():find('^mods%-')) "
                     "assert(Pool:getMaximumPoolSize() == 3 and Pool:getKeepAliveTime() == 7) "
                     "Pool:close() assert(Pool:getStats().run.count == 4)"));
  close_host(L, pool);
}

SPEC(a_general_pool_queues_then_grows_then_rejects) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.kind = EXECUTORS_GENERAL, .threads = 1, .max_threads = 2,
                                          .queue = EXECUTORS_ARRAY, .capacity = 1));
  occupy(pool, &probe);
  executors_future *queued = submit(pool, count_run, &probe, NULL);
  occupy(pool, &probe);
  FAILS(executors_submit(pool, count_run, &probe, NULL, NULL), EXECUTORS_REJECTED, "full");
  luaL_loadstring(L, "");
  CHECK(executors_submit_lua(L, pool, 0, NULL, NULL) == EXECUTORS_REJECTED);
  executors_stats stats = stats_of(pool);
  CHECK(stats.pool_size == 2 && stats.active == 2 && stats.largest_pool_size == 2);
  CHECK(stats.queued == 1 && stats.tasks == 3 && stats.rejected == 2 && stats.stuck == 0);
  counter_add(&probe.gate, 1);
  OK(finish(queued));
  close_host(L, pool);
}

/* One busy worker, and a full queue whose one task is `queued`. */
static executors_pool *full_pool(lua_State *L, executors_handler handler, Probe *probe,
                                 executors_future **queued) {
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .capacity = 1, .handler = handler));
  occupy(pool, probe);
  *queued = submit(pool, count_run, probe, NULL);
  return pool;
}

SPEC(handlers_run_or_drop_a_c_task_and_release_it_once) {
  static const struct {
    executors_handler handler;
    executors_status queued, extra;
  } CASES[] = {{EXECUTORS_CALLER_RUNS, EXECUTORS_PENDING, EXECUTORS_OK},
               {EXECUTORS_DISCARD, EXECUTORS_PENDING, EXECUTORS_CANCELLED},
               {EXECUTORS_DISCARD_OLDEST, EXECUTORS_CANCELLED, EXECUTORS_PENDING}};
  lua_State *L = open_host(NULL);
  for (int i = 0; i < 3; i++) {
    Probe busy = {0}, probe = {0};
    executors_future *queued;
    executors_pool *pool = full_pool(L, CASES[i].handler, &busy, &queued);
    executors_future *extra = submit(pool, count_run, &probe, TASK(.release = count_release));
    CHECK(executors_future_status(queued) == CASES[i].queued);
    CHECK(executors_future_status(extra) == CASES[i].extra);
    counter_add(&busy.gate, 1);
    drain(pool);
    CHECK(probe.runs.value == (CASES[i].extra != EXECUTORS_CANCELLED) && probe.releases.value == 1);
    executors_future_release(queued);
    executors_future_release(extra);
    executors_pool_release(pool);
  }
  close_host(L, NULL);
}

SPEC(the_block_handler_loses_no_task) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .capacity = 1, .handler = EXECUTORS_BLOCK));
  for (int i = 0; i < 200; i++) OK(executors_submit(pool, count_run, &probe, NULL, NULL));
  drain(pool);
  CHECK(counter_get(&probe.runs) == 200);
  close_host(L, pool);
}

SPEC(a_handler_written_in_lua_counts_as_abort) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "return E.newFixedThreadPool(1, { workQueue = 'synchronous', "
                     "  handler = function(task) task:run() end })"));
  executors_pool *pool = executors_to_pool(L, -1);
  lua_pop(L, 1);
  occupy(pool, &probe);
  CHECK(executors_submit(pool, count_run, &probe, NULL, NULL) == EXECUTORS_REJECTED);
  counter_add(&probe.gate, 1);
  close_host(L, pool);
}

SPEC(resize_changes_both_sizes_or_neither) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_pool *single = new_pool(L, POOL(.kind = EXECUTORS_SINGLE));
  OK(executors_resize(pool, 3, 3));
  for (int i = 0; i < 3; i++) occupy(pool, &probe);
  CHECK(executors_resize(pool, 5, 4) == EXECUTORS_INVALID);
  CHECK(executors_resize(pool, -1, 4) == EXECUTORS_INVALID);
  CHECK(executors_resize(single, 2, 2) == EXECUTORS_INVALID);
  expose(L, pool);
  CHECK(run_chunk(L, "assert(Pool:getCorePoolSize() == 3 and Pool:getMaximumPoolSize() == 3)"));
  counter_add(&probe.gate, 1);
  executors_pool_release(single);
  close_host(L, pool);
}

SPEC(shutdown_finishes_queued_tasks_and_refuses_new_ones) {
  Probe probe = {0};
  executors_future *queued;
  lua_State *L = open_host(NULL);
  executors_pool *pool = full_pool(L, EXECUTORS_ABORT, &probe, &queued);
  OK(executors_shutdown(pool));
  FAILS(executors_submit(pool, count_run, &probe, NULL, NULL), EXECUTORS_REJECTED, "shut down");
  CHECK(executors_await_termination(pool, 0.001) == EXECUTORS_TIMEOUT);
  counter_add(&probe.gate, 1);
  OK(executors_await_termination(pool, FOREVER));
  OK(finish(queued));
  close_host(L, pool);
}

SPEC(shutdown_now_interrupts_the_running_and_cancels_the_queued) {
  Probe running = {0}, waiting = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *first = submit(pool, run_until_interrupted, &running, NULL);
  executors_future *second = submit(pool, count_run, &waiting, TASK(.release = count_release));
  counter_await(&running.runs, 1);
  OK(executors_shutdown_now(pool));
  OK(executors_await_termination(pool, FOREVER));
  CHECK(finish(first) == EXECUTORS_INTERRUPTED && finish(second) == EXECUTORS_CANCELLED);
  CHECK(waiting.runs.value == 0 && waiting.releases.value == 1);
  close_host(L, pool);
}

static int await_own_pool(void *pool) {
  return executors_await_termination(pool, FOREVER) != EXECUTORS_DEADLOCK;
}

SPEC(a_task_cannot_await_its_own_pool) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  OK(finish(submit(pool, await_own_pool, pool, NULL)));
  close_host(L, pool);
}

static void count_stop(const char *name, void *counter) {
  (void)name;
  counter_add(counter, 1);
}

SPEC(a_pool_shuts_down_when_its_last_reference_goes) {
  Probe probe = {0};
  Counter stops = {0};
  lua_State *L = open_host(HOST(.arg = &stops, .thread_stop = count_stop));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  CHECK(executors_pool_retain(pool) == pool);
  executors_pool_release(pool);
  OK(finish(submit(pool, count_run, &probe, NULL)));
  executors_pool_release(pool);
  counter_await(&stops, 1);
  close_host(L, NULL);
}

SPEC(handles_outlive_their_state) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit_chunk(L, pool, "return 42", NULL);
  lua_close(L);
  OK(executors_await_termination(pool, 0));
  CHECK(executors_submit(pool, count_run, &probe, NULL, NULL) == EXECUTORS_REJECTED);
  L = ledger_open_state();
  OK(executors_get(L, future, 0, NULL));
  CHECK(lua_tointeger(L, -1) == 42);
  lua_pop(L, 1);
  executors_future_release(future);
  close_host(L, pool);
}

static void stamp_state(lua_State *L, void *version) {
  lua_pushinteger(L, counter_get(version));
  lua_setglobal(L, "Version");
}

SPEC(reload_gives_later_tasks_a_fresh_state_and_loses_none) {
  enum { TASKS = 400 };
  executors_future *futures[TASKS];
  Counter version = {0};
  lua_State *L = open_host(HOST(.arg = &version, .open_state = stamp_state));
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  for (int i = 0; i < TASKS; i++) {
    if (i % 20 == 19) OK(executors_wait(futures[i - 10], FOREVER));
    if (i % 20 == 0) counter_add(&version, 1);
    if (i % 20 == 0) OK(executors_reload(pool));
    futures[i] = submit_chunk(L, pool, "return Version", NULL);
  }
  for (int i = 0; i < TASKS; i++) {
    OK(executors_get(L, futures[i], FOREVER, NULL));
    CHECK(lua_tointeger(L, -1) > i / 20);
    lua_pop(L, 1);
    executors_future_release(futures[i]);
  }
  close_host(L, pool);
}

SPEC(closing_the_state_interrupts_a_daemon_pool) {
  static Probe probe;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .daemon = 1));
  executors_future *future = submit(pool, run_until_interrupted, &probe, NULL);
  counter_await(&probe.runs, 1);
  lua_close(L);
  CHECK(finish(future) == EXECUTORS_INTERRUPTED);
  OK(executors_await_termination(pool, FOREVER));
  executors_pool_release(pool);
}

SPEC(a_manual_pool_runs_its_tasks_only_where_the_host_asks) {
  Probe probe = {0};
  int ran = 0;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2, .manual = 1));
  for (int i = 0; i < 4; i++) OK(executors_submit(pool, count_run, &probe, NULL, NULL));
  CHECK(counter_get(&probe.runs) == 0);
  OK(executors_run_pending(pool, 0, &ran));
  CHECK(ran == 1 && counter_get(&probe.runs) == 1);
  OK(executors_run_pending(pool, FOREVER, &ran));
  CHECK(ran == 3);
  OK(executors_submit(pool, count_run, &probe, NULL, NULL));
  OK(executors_poll(L, FOREVER, NULL));
  CHECK(counter_get(&probe.runs) == 5);
  OK(finish(submit_chunk(L, pool, "require('executors').sleep(0.001)", NULL)));
  executors_task_options *limited = TASK(.time_limit = 0.001);
  CHECK(finish(submit(pool, run_until_interrupted, &probe, limited)) == EXECUTORS_TIME_LIMIT);
  drain(pool);
  CHECK(ledger_threads.attempts == 0);
  close_host(L, pool);
}

SPEC(only_a_manual_pool_is_pumped) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, NULL);
  INVALID(executors_run_pending(pool, 0, NULL), "manual");
  INVALID(executors_run_pending(NULL, 0, NULL), "NULL");
  close_host(L, pool);
}

static void *pump(void *pool) {
  while (stats_of(pool).completed < 2000) OK(executors_run_pending(pool, FOREVER, NULL));
  return NULL;
}

SPEC(several_threads_may_pump_one_manual_pool) {
  TestThread threads[2];
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 3, .manual = 1));
  expose(L, pool);
  for (int i = 0; i < 2; i++) test_thread_start(&threads[i], pump, pool);
  CHECK(run_chunk(L, "local count = E.newAtomic()\n"
                     "for _ = 1, 2000 do Pool:execute(count.add, count, 1) end\n"
                     "Pool:close()\n"
                     "assert(count:get() == 2000)"));
  for (int i = 0; i < 2; i++) test_thread_join(&threads[i]);
  close_host(L, pool);
}

SPEC(a_script_runs_unchanged_when_every_pool_is_manual) {
  OK(executors_configure(OPTIONS(executors_process_options, .manual = 1)));
  lua_State *L = ledger_open_state();
  CHECK(run_chunk(L, "local E = require 'executors'\n"
                     "local queue, seen = E.newBlockingQueue(1), E.newAtomic()\n"
                     "E.newCachedThreadPool():execute(function()\n"
                     "  for i = 1, 9 do queue:put(i) end\n"
                     "end)\n"
                     "local sum = E.newWorkStealingPool(2):submit(function()\n"
                     "  local sum = 0\n"
                     "  for _ = 1, 9 do sum = sum + E.fork(queue.take, queue):get() end\n"
                     "  return sum\n"
                     "end)\n"
                     "assert(sum:get() == 45)\n"
                     "E.newScheduledThreadPool(1):schedule(seen.set, 0.001, seen, 1)\n"
                     "while seen:get() == 0 do E.sleep(0.001) end"));
  lua_close(L);
  CHECK(ledger_threads.attempts == 0);
}

/* What an engine needs around its tasks: its own state, profilers, set-up, loans and failures. */
#include "api_support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static int double_score(lua_State *L, void *probe) {
  lua_getglobal(L, "Score");
  lua_pushinteger(L, 2 * luaL_checkinteger(L, -1));
  lua_setglobal(L, "Score");
  return count_run(probe);
}

static int ask_host(void *probe) {
  executors_future *future;
  OK(executors_submit_to_host(executors_current_pool(), double_score, probe,
                              TASK(.release = count_release), &future));
  return finish(future) == EXECUTORS_OK ? 0 : executors_fail(executors_last_error());
}

static void poll_until_done(lua_State *L, executors_future *future) {
  while (executors_wait(future, 0) != EXECUTORS_OK) OK(executors_poll(L, FOREVER, NULL));
}

static void count_wake(void *counter) { counter_add(counter, 1); }

SPEC(a_c_task_has_the_host_run_a_function_at_its_next_poll) {
  Probe probe = {0};
  Counter wakes = {0};
  int ran;
  lua_State *L = open_host(HOST(.arg = &wakes, .wake = count_wake));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  CHECK(run_chunk(L, "Score = 21"));
  executors_future *future = submit(pool, ask_host, &probe, NULL);
  counter_await(&wakes, 1);
  CHECK(executors_help(future, 0.002) == EXECUTORS_TIMEOUT && probe.runs.value == 0);
  FAILS(executors_get(L, future, FOREVER, NULL), EXECUTORS_DEADLOCK, "polls");
  OK(executors_poll(L, 0, &ran));
  OK(finish(future));
  CHECK(ran == 1 && probe.releases.value == 1 && run_chunk(L, "assert(Score == 42) Score = nil"));
  poll_until_done(L, future = submit(pool, ask_host, &probe, NULL));
  FAILS(finish(future), EXECUTORS_FAILED, "number expected");
  future = submit(pool, ask_host, &probe, NULL);
  executors_pool_release(pool);
  lua_close(L);
  FAILS(finish(future), EXECUTORS_FAILED, "cancelled");
  CHECK(probe.runs.value == 1 && probe.releases.value == 3 && ledger_blocks.live == 0);
}

SPEC(a_c_task_of_a_manual_pool_can_wait_for_the_host_too) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.manual = 1));
  CHECK(run_chunk(L, "Score = 1"));
  executors_future *future = submit(pool, ask_host, &probe, NULL);
  OK(executors_poll(L, FOREVER, NULL));
  OK(executors_future_status(future) | finish(future));
  CHECK(run_chunk(L, "assert(Score == 2)"));
  close_host(L, pool);
}

static void keep_text(const char *text, void *kept) { snprintf(kept, 200, "%s", text); }

SPEC(a_task_for_the_host_is_a_node_of_a_graph) {
  Probe decode = {0}, upload = {0};
  char report[200] = "";
  executors_future *uploaded;
  lua_State *L = open_host(HOST(.arg = report, .error = keep_text));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_group *group = new_group(pool, NULL);
  CHECK(run_chunk(L, "Score = 1"));
  executors_future *decoded = submit(pool, wait_at_gate, &decode, NULL);
  OK(executors_submit_to_host(pool, double_score, &upload, TASK(AFTER(decoded)), &uploaded));
  OK(executors_submit_to_host(pool, double_score, &upload, TASK(.group = group), NULL));
  executors_future *last = submit(pool, count_run, &decode, TASK(AFTER(uploaded)));
  OK(executors_group_cancel(group, 0, NULL) | executors_poll(L, FOREVER, NULL));
  CHECK(upload.runs.value == 0);
  counter_add(&decode.gate, 1);
  poll_until_done(L, last);
  OK(finish(decoded) | finish(uploaded) | finish(last));
  CHECK(upload.runs.value == 1 && run_chunk(L, "Score = nil"));
  OK(executors_submit_to_host(pool, double_score, &upload, TASK(.name = "up"), NULL));
  OK(executors_poll(L, FOREVER, NULL));
  CHECK(strstr(report, "the host's state, task 'up'") && strstr(report, "number expected"));
  INVALID(executors_submit_to_host(pool, double_score, NULL, TASK(.key = "k"), NULL), "`key`");
  executors_group_release(group);
  close_host(L, pool);
}

/* Each thread's open stretches. */
static _Thread_local struct {
  const void *ids[200];
  int depth;
} stretches;
static atomic_int events[4], named;

static void check_nesting(executors_event event, const char *name, const void *id, void *unused) {
  (void)unused;
  events[event]++;
  named += event == EXECUTORS_TASK_END && strcmp(name, "p") != 0;
  if (event == EXECUTORS_TASK_BEGIN || event == EXECUTORS_TASK_RESUME)
    stretches.ids[stretches.depth++] = id;
  else
    CHECK(stretches.depth > 0 && stretches.ids[--stretches.depth] == id);
}

static void check_all_closed(const char *name, void *unused) {
  (void)name, (void)unused;
  CHECK(stretches.depth == 0);
}

static int do_no_slice(size_t begin, size_t end, int lane, void *unused) {
  (void)begin, (void)end, (void)lane, (void)unused;
  return 0;
}

SPEC(profiler_events_nest_on_each_thread_however_tasks_are_run) {
  static const char FIB[] = "local E = require 'executors' "
                            "local function fib(n) if n < 2 then return n end "
                            "  local a = E.fork(fib, n - 1) return fib(n - 2) + a:get() end "
                            "E.delay(0.001):get() assert(E.submitToHost(type, 1):get()) "
                            "pcall(E.fork(error).get) assert(fib(10) == 55)";
  for (size_t manual = 0; manual < 2; manual++) {
    Probe probe = {0};
    events[0] = events[1] = events[2] = events[3] = named = 0;
    lua_State *L = open_host(HOST(.task_event = check_nesting, .thread_stop = check_all_closed));
    executors_pool *pool = new_pool(
        L, POOL(.kind = EXECUTORS_WORK_STEALING, .threads = 2, .name = "p", .manual = manual));
    executors_future *future = submit_chunk(L, pool, FIB, TASK(.name = "fib"));
    poll_until_done(L, future);
    OK(finish(future));
    future = submit(pool, count_run, &probe, TASK(.name = "c"));
    OK(executors_help(future, FOREVER) | finish(future));
    OK(executors_parallel_for(pool, 0, 9, do_no_slice, NULL, LOOP(.name = "loop", .lanes = 1)));
    close_host(L, pool);
    CHECK(events[EXECUTORS_TASK_BEGIN] == 88 + 5 && events[EXECUTORS_TASK_END] == 88 + 5);
    CHECK(events[EXECUTORS_TASK_SUSPEND] > 0 &&
          events[EXECUTORS_TASK_SUSPEND] == events[EXECUTORS_TASK_RESUME]);
    CHECK(named == 3 && stretches.depth == 0);
  }
}

static void name_state(lua_State *L, void *opened) {
  counter_add(opened, 1);
  lua_pushstring(L, executors_pool_name(executors_current_pool()));
  lua_setglobal(L, "PoolName");
}

static void check_threads_pool(const char *name, void *unused) {
  (void)unused;
  CHECK(strstr(name, executors_pool_name(executors_current_pool())) == name);
}

SPEC(a_pool_has_callbacks_of_its_own_and_opens_no_state_for_c_tasks) {
  Counter hosts = {0}, own = {0};
  Probe probe = {0};
  lua_State *L = open_host(HOST(.arg = &hosts, .open_state = name_state));
  executors_pool *pool = new_pool(L, POOL(.threads = 2, .name = "audio",
                                          .callbacks = HOST(.arg = &own, .open_state = name_state,
                                                            .thread_start = check_threads_pool)));
  for (int i = 0; i < 9; i++) OK(finish(submit(pool, count_run, &probe, NULL)));
  CHECK(finish(submit(pool, run_until_interrupted, &probe, TASK(.time_limit = 0.001))) ==
        EXECUTORS_TIME_LIMIT);
  CHECK(own.value == 0 && !executors_current_pool());
  OK(finish(submit_chunk(L, pool, "assert(PoolName == 'audio')", NULL)));
  CHECK(own.value == 1 && hosts.value == 0);
  CHECK(run_chunk(L, "assert(E.newFixedThreadPool(1, { threadFactory = { name = 'ai' } })"
                     ":submit(load 'return PoolName'):get() == 'ai')"));
  CHECK(hosts.value == 1);
  close_host(L, pool);
}

static int fork_lua_and_wait(void *unused) {
  (void)unused;
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  executors_status status = finish(
      submit_chunk(L, executors_current_pool(), "require('executors').delay(0.001):get()", NULL));
  lua_close(L);
  return status;
}

SPEC(a_lua_task_can_run_on_top_of_a_c_task_that_has_no_state) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.kind = EXECUTORS_WORK_STEALING, .threads = 1));
  OK(finish(submit(pool, fork_lua_and_wait, NULL, NULL)));
  close_host(L, pool);
}

SPEC(lent_memory_is_never_touched_once_it_is_taken_back) {
  static const char *const USES[] = {"b[1] = 1", "local _ = b[1]",     "b:fill(1)",
                                     "b:read()", "b:write(1, 'abcd')", "local _ = #b"};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  for (size_t i = 0; i < 60; i++) {
    executors_loan *loan;
    executors_future *future;
    atomic_int *memory = calloc(999, sizeof *memory);
    CHECK(memory != NULL);
    luaL_loadstring(
        L, lua_pushfstring(L, "local b = ... b[999] = 1 while true do %s end", USES[i % 6]));
    OK(executors_lend_buffer(L, EXECUTORS_I32, memory, 999, &loan));
    lua_copy(L, -1, 1);
    OK(executors_submit_lua(L, pool, 1, NULL, &future));
    while (!memory[998]) thread_yield();
    CHECK(executors_to_buffer(L, 1, NULL, NULL) == memory);
    executors_take_back(loan);
    free(memory);
    FAILS(finish(future), EXECUTORS_FAILED, "taken this buffer's memory back");
    CHECK(!executors_to_buffer(L, 1, NULL, NULL));
    lua_pop(L, 1);
  }
  close_host(L, pool);
}

static void clear_stack_and_raise(lua_State *L, executors_future *future, void *probe) {
  lua_settop(L, 0);
  CHECK(count_run(probe) == 0 && ((Probe *)probe)->releases.value == 0);
  if (executors_future_status(future) != EXECUTORS_OK) luaL_error(L, "bad callback");
}

SPEC(a_completions_argument_is_released_once_whatever_happens) {
  Probe probes[4] = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  for (int i = 0; i < 4; i++) {
    executors_future *future = submit_chunk(L, pool, i == 1 ? "error()" : "", NULL);
    executors_status status = executors_on_complete_with_release(
        L, i == 2 ? NULL : future, clear_stack_and_raise, &probes[i], count_release);
    CHECK(status == (i == 2 ? EXECUTORS_INVALID : EXECUTORS_OK));
    finish(future);
    while (i < 2 && probes[i].runs.value == 0) executors_poll(L, FOREVER, NULL);
    CHECK(probes[i].runs.value == (i < 2) && probes[i].releases.value == (i < 3));
  }
  close_host(L, pool);
  for (int i = 0; i < 4; i++) CHECK(probes[i].releases.value == 1);
}

SPEC(c_reads_a_lua_failures_traceback) {
  char text[500];
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *failed =
      submit_chunk(L, pool, "local function inner() error('x') end inner()", NULL);
  executors_future *in_c = submit(pool, fail_with_text, "in C", NULL);
  drain(pool);
  size_t length = executors_future_traceback(failed, text, sizeof text);
  CHECK(length == strlen(text) && strstr(text, "stack traceback:") == text &&
        strstr(text, "inner"));
  CHECK(executors_future_traceback(failed, text, 6) == length && !strcmp(text, "stack"));
  CHECK(executors_future_traceback(failed, NULL, 0) == length);
  CHECK(executors_future_traceback(in_c, text, sizeof text) == 0 && !text[0]);
  CHECK(finish(failed) == EXECUTORS_FAILED);
  FAILS(finish(in_c), EXECUTORS_FAILED, "in C");
  CHECK(executors_fail("outside a task") != 0);
  close_host(L, pool);
}

SPEC(a_confined_pool_can_be_made_from_c) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .confined = 1));
  FAILS(finish(submit_chunk(L, pool, "require('executors').newCachedThreadPool()", NULL)),
        EXECUTORS_FAILED, "confined");
  close_host(L, pool);
}

SPEC(bad_options_name_their_fields) {
  static const char *const LIBS[] = {"sockets", NULL};
  const struct {
    const executors_pool_options *options;
    const char *text;
  } POOLS[] = {
      {POOL(.threads = -1), "bad `threads`"},
      {POOL(.kind = EXECUTORS_WORK_STEALING, .threads = 1 << 20), "bad `threads`"},
      {POOL(.kind = EXECUTORS_SINGLE, .threads = 2), "bad `threads`"},
      {POOL(.max_threads = 9), "bad `max_threads`"},
      {POOL(.kind = EXECUTORS_GENERAL, .threads = 2, .max_threads = 1), "bad `max_threads`"},
      {POOL(.kind = EXECUTORS_CACHED, .max_threads = -1), "bad `max_threads`"},
      {POOL(.keep_alive = NAN), "bad `keep_alive`"},
      {POOL(.allow_core_timeout = 1), "bad `allow_core_timeout`"},
      {POOL(.queue = EXECUTORS_ARRAY), "bad `capacity`"},
      {POOL(.queue = EXECUTORS_SYNCHRONOUS, .capacity = 1), "bad `capacity`"},
      {POOL(.kind = EXECUTORS_CACHED, .queue = EXECUTORS_PRIORITY), "bad `queue`"},
      {POOL(.name = ""), "bad `name`"},
      {POOL(.memory_limit = 1), "bad `memory_limit`"},
      {POOL(.libs = LIBS), "bad `libs`"},
      {POOL(.continue_periodic_after_shutdown = 1), "bad `continue_periodic_after_shutdown`"},
      {POOL(.drop_delayed_after_shutdown = 1), "bad `drop_delayed_after_shutdown`"},
      {POOL(.callbacks = HOST(.wake = count_wake)), "bad `callbacks`"}};
  executors_pool *pool;
  executors_group *group;
  lua_State *L = open_host(NULL);
  for (size_t i = 0; i < sizeof POOLS / sizeof *POOLS; i++) {
    if (executors_pool_new(L, POOLS[i].options, &pool) != EXECUTORS_INVALID)
      check_fail(__FILE__, __LINE__, POOLS[i].text);
    if (!strstr(executors_last_error(), POOLS[i].text))
      check_fail(__FILE__, __LINE__, executors_last_error());
    CHECK(!strstr(executors_last_error(), "'?'"));
  }
  pool = new_pool(L, NULL);
  executors_pool *other = new_pool(L, NULL);
  executors_group *keyed = new_group(pool, GROUP(.key = "a"));
  INVALID(executors_group_new(other, GROUP(.parent = keyed), &group), "bad `parent`");
  INVALID(executors_group_new(pool, GROUP(.rate = -1), &group), "bad `rate`");
  INVALID(executors_group_new(pool, GROUP(.timeout = 1), &group), "bad `timeout`");
  INVALID(executors_submit(other, count_run, NULL, TASK(.group = keyed), NULL), "bad `group`");
  INVALID(executors_submit(pool, count_run, NULL, TASK(.group = keyed, .key = "b"), NULL),
          "bad `key`");
  INVALID(executors_submit(pool, count_run, NULL, TASK(.priority = NAN), NULL), "bad `priority`");
  INVALID(executors_submit(pool, count_run, NULL, TASK(AFTER(NULL)), NULL), "bad `after[0]`");
  INVALID(executors_submit(pool, count_run, NULL, TASK(.after_count = 1), NULL), "bad `after`");
  lua_pushinteger(L, 1);
  INVALID(executors_submit_lua(L, pool, 0, NULL, NULL), "the task is a number");
  executors_group_release(keyed);
  executors_pool_release(other);
  close_host(L, pool);
}

SPEC(a_c_task_that_could_be_retried_is_released_before_it_is_done) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "local pool = E.newFixedThreadPool(1) "
                     "return pool, pool:with { retry = { attempts = 3, when = type } }"));
  executors_pool *pool = executors_to_pool(L, 1);
  executors_group *group = executors_to_group(L, 2);
  lua_settop(L, 0);
  for (int i = 1; i <= 200; i++) {
    OK(finish(submit(pool, count_run, &probe, TASK(.group = group, .release = count_release))));
    CHECK(probe.releases.value == i);
  }
  executors_group_release(group);
  close_host(L, pool);
}

static int fail_slowly(void *never) { return executors_wait(never, 0.15) != EXECUTORS_OK; }

SPEC(a_task_for_the_host_that_may_never_run_is_no_deadlock) {
  executors_promise *promise;
  executors_future *never, *last;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  OK(executors_promise_new(&promise, &never));
  OK(executors_submit_to_host(pool, double_score, NULL, NULL, NULL));
  executors_future *first = submit(pool, fail_slowly, never, NULL);
  OK(executors_submit_to_host(pool, double_score, NULL, TASK(AFTER(first)), &last));
  CHECK(executors_get(L, last, FOREVER, NULL) == EXECUTORS_FAILED);
  executors_promise_release(promise);
  CHECK(finish(first) == finish(last) && finish(never) == EXECUTORS_CANCELLED);
  close_host(L, pool);
}

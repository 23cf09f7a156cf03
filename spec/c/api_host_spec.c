/* What a host can set up: worker states, threads, sinks, the signal, and its frame loop. */
#include "api_support.h"

#include <signal.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <poll.h>
#endif

#include <stdio.h>
#include <stdlib.h>

SPEC(the_whole_module_works_with_no_file_to_load) {
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L,
                  "package.path, package.cpath = '', '' "
                  "local pool <close> = E.newFixedThreadPool(2) "
                  "assert(pool:map(math.abs, { -1, -2 })[2] == 2) "
                  "assert(pool:invokeAny { function() return require('executors').run() end })"));
  close_host(L, NULL);
}

SPEC(the_loader_works_in_a_state_with_no_libraries) {
  lua_State *L = luaL_newstate();
  luaL_requiref(L, "executors", luaopen_executors, 1);
  CHECK(
      run_chunk(L, "return executors.newFixedThreadPool(1):submit(function() return 5 end):get()"));
  CHECK(lua_tointeger(L, -1) == 5);
  lua_close(L);
}

static lua_State *new_marked_state(lua_Alloc allocator, void *argument, void *mark) {
  lua_State *L = compat_new_state(allocator, argument);
  lua_pushstring(L, mark);
  lua_setglobal(L, "MARK");
  return L;
}

SPEC(a_host_can_make_the_workers_states) {
  lua_State *L = open_host(HOST(.arg = "by the host", .new_state = new_marked_state));
  CHECK(run_chunk(L, "local pool <close> = E.newFixedThreadPool(1, "
                     "  { threadFactory = { memoryLimit = 1 << 20 } }) "
                     "assert(pool:submit(function() return MARK end):get() == 'by the host') "
                     "local hog = pool:submit(string.rep, 'x', 2 << 20) "
                     "assert(select(2, pcall(hog.get, hog)).kind == 'memoryLimit')"));
  close_host(L, NULL);
}

static lua_State *new_state_with_own_allocator(lua_Alloc allocator, void *argument, void *unused) {
  return (void)allocator, (void)argument, (void)unused, luaL_newstate();
}

static void count_report(const char *text, void *counter) {
  counter_add(counter, strstr(text, "must use the allocator") != NULL);
}

SPEC(a_hosts_state_that_evades_the_allocator_is_refused) {
  Counter reports = {0};
  lua_State *L = open_host(
      HOST(.arg = &reports, .error = count_report, .new_state = new_state_with_own_allocator));
  CHECK(run_chunk(L, "local pool <close> = E.newFixedThreadPool(1) "
                     "local future = pool:submit(type, 1) "
                     "assert(select(2, pcall(future.get, future)).message:find 'allocator')"));
  close_host(L, NULL);
  CHECK(counter_get(&reports) > 0);
}

SPEC(a_lua_task_refuses_the_option_release) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, NULL);
  luaL_loadstring(L, "return");
  INVALID(executors_submit_lua(L, pool, 0, TASK(.release = free), NULL), "`release`");
  close_host(L, pool);
}

/* With one seed, equal tables have their keys in one order. */
SPEC(workers_have_the_hosts_seed_if_lua_takes_one) {
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "local function order() "
                     "  local set, keys = {}, '' "
                     "  for i = 1, 50 do set['key' .. i] = true end "
                     "  for key in pairs(set) do keys = keys .. key end "
                     "  return keys "
                     "end "
                     "local pool <close> = E.newFixedThreadPool(1) "
                     "return pool:submit(order):get() == order()"));
  CHECK(lua_toboolean(L, -1) || !LUA_TAKES_SEED);
  lua_settop(L, 0);
  close_host(L, NULL);
}

static int add_to_counter(lua_State *L) {
  lua_pushinteger(L, counter_add(lua_touserdata(L, lua_upvalueindex(1)), 1));
  return 1;
}

static int search_archive(lua_State *L) {
  if (strcmp(luaL_checkstring(L, 1), "packed") != 0) return 0;
  return luaL_loadstring(L, "return { twice = function(n) return 2 * n end }") == LUA_OK;
}

static void open_engine(lua_State *L, void *counter) {
  lua_pushlightuserdata(L, counter);
  lua_pushcclosure(L, add_to_counter, 1);
  lua_setglobal(L, "bump");
  luaL_loadstring(L, "table.insert(package.searchers, 2, ...)");
  lua_pushcfunction(L, search_archive);
  lua_call(L, 1, 0);
}

SPEC(workers_get_the_hosts_bindings_and_searcher_before_init) {
  Counter in_workers = {0}, in_host = {0};
  lua_State *L = open_host(HOST(.arg = &in_workers, .open_state = open_engine));
  CHECK(run_chunk(L, "E.newFixedThreadPool(1):submit(type, 1):get()"));
  open_engine(L, &in_host);
  CHECK(run_chunk(L, "local bump, packed = bump, require 'packed' "
                     "local pool = E.newFixedThreadPool(1, { threadFactory = { init = bump } }) "
                     "assert(pool:submit(bump):get() == 2) "
                     "assert(pool:submit(function() return packed.twice(bump()) end):get() == 6)"));
  close_host(L, NULL);
  CHECK(in_workers.value == 3 && in_host.value == 0);
}

typedef struct {
  Counter count;
  char text[512];
} Sink;

static void record_line(const char *line, size_t length, void *arg) {
  Sink *sink = arg;
  snprintf(sink->text, sizeof sink->text, "%.*s", (int)length, line);
  counter_add(&sink->count, 1);
}

static void record_error(const char *text, void *sink) { record_line(text, strlen(text), sink); }

SPEC(print_and_unheard_errors_go_to_the_sinks) {
  Sink sink = {0};
  lua_State *L = open_host(HOST(.arg = &sink, .print = record_line, .error = record_error));
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .name = "jobs"));
  OK(finish(submit_chunk(L, pool, "print('a', 1)", NULL)));
  CHECK(!strcmp(sink.text, "a\t1"));
  CHECK(finish(submit_chunk(L, pool, "error('heard')", NULL)) == EXECUTORS_FAILED);
  luaL_loadstring(L, "error('un' .. 'heard')");
  OK(executors_submit_lua(L, pool, 0, NULL, NULL));
  close_host(L, pool);
  CHECK(sink.count.value == 2 && strstr(sink.text, "unheard") && strstr(sink.text, "jobs-1"));
}

static void refuse_to_open(lua_State *L, void *unused) {
  (void)unused;
  luaL_error(L, "no archive");
}

SPEC(an_error_in_open_state_fails_the_tasks) {
  Sink sink = {0};
  lua_State *L = open_host(HOST(.arg = &sink, .open_state = refuse_to_open, .error = record_error));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  FAILS(finish(submit_chunk(L, pool, "", NULL)), EXECUTORS_FAILED, "no archive");
  close_host(L, pool);
  CHECK(strstr(sink.text, "no archive"));
}

static _Thread_local char story[64];

static void tell(const char *event) {
  size_t length = strlen(story);
  snprintf(story + length, sizeof story - length, "%s ", event);
}

static int tell_close(lua_State *L) {
  (void)L;
  tell("close");
  return 0;
}

static void tell_open(lua_State *L, void *unused) {
  (void)unused;
  tell("open");
  luaL_loadstring(L, "Kept = setmetatable({}, { __gc = ... })");
  lua_pushcfunction(L, tell_close);
  lua_call(L, 1, 0);
}

static void tell_start(const char *name, void *unused) {
  (void)unused;
  tell(name);
}

static void tell_stop(const char *name, void *sink) {
  tell(name);
  record_error(story, sink);
}

SPEC(thread_callbacks_surround_all_of_a_workers_states) {
  Sink sink = {0};
  lua_State *L = open_host(HOST(.arg = &sink, .open_state = tell_open, .thread_start = tell_start,
                                .thread_stop = tell_stop));
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .name = "w"));
  OK(finish(submit_chunk(L, pool, "", NULL)));
  OK(executors_reload(pool));
  OK(finish(submit_chunk(L, pool, "", NULL)));
  close_host(L, pool);
  CHECK(!strcmp(sink.text, "w-1 open close open close w-1 "));
}

SPEC(a_workers_lua_memory_comes_from_the_hosts_allocator) {
  Sink sink = {0};
  lua_State *L = open_host(HOST(.arg = &sink, .error = record_error));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  OK(finish(submit_chunk(L, pool, "", NULL)));
  lua_gc(L, LUA_GCCOLLECT); /* the ledger counts the host's garbage too */
  long before = ledger_blocks.live;
  OK(finish(submit_chunk(L, pool, "T = {} for i = 1, 200 do T[i] = ('x'):rep(1e5) end", NULL)));
  CHECK(ledger_blocks.live >= before + 150);
  close_host(L, pool);
}

/* The loop allocates, because ThreadSanitizer delivers signals only in calls that it knows. */
static void interrupt_a_loop(void) {
  lua_State *L = ledger_open_state();
  CHECK(run_chunk(L, "local E = require 'executors' "
                     "local pool, started = E.newFixedThreadPool(1), E.newCountDownLatch(1) "
                     "local loop = pool:submit(function() started:countDown() "
                     "  while true do local _ = ('x'):rep(5000) end end) "
                     "started:await() assert(loop:cancel(true)) pool:close()"));
  lua_close(L);
}

#ifndef _WIN32
static bool is_handled(int number) {
  struct sigaction action;
  CHECK(sigaction(number, NULL, &action) == 0);
  return action.sa_handler != SIG_DFL;
}

SPEC(a_chosen_signal_replaces_sigurg_until_the_last_state_closes) {
  OK(executors_configure(OPTIONS(executors_process_options, .interrupt_signal = SIGUSR1)));
  lua_State *other = ledger_open_state();
  interrupt_a_loop();
  CHECK(is_handled(SIGUSR1) && !is_handled(SIGURG));
  lua_close(other);
  CHECK(!is_handled(SIGUSR1));
  OK(executors_configure(NULL));
}

static struct sigaction action_beneath;

static void pass_signal_on(int number, siginfo_t *info, void *context) {
  action_beneath.sa_sigaction(number, info, context);
}

SPEC(a_handler_that_another_has_chained_to_stays) {
  lua_State *other = ledger_open_state();
  interrupt_a_loop();
  struct sigaction action = {.sa_sigaction = pass_signal_on, .sa_flags = SA_SIGINFO};
  CHECK(sigaction(SIGURG, &action, &action_beneath) == 0);
  lua_close(other);
  INVALID(executors_configure(OPTIONS(executors_process_options, .interrupt_signal = SIGUSR1)),
          "in use");
  interrupt_a_loop();
  CHECK(sigaction(SIGURG, NULL, &action) == 0 && action.sa_sigaction == pass_signal_on);
}
#endif

SPEC(with_no_signal_a_loop_is_still_interrupted) {
  OK(executors_configure(
      OPTIONS(executors_process_options, .interrupt_signal = EXECUTORS_NO_SIGNAL)));
  lua_State *other = ledger_open_state();
  interrupt_a_loop();
#ifndef _WIN32
  CHECK(!is_handled(SIGURG));
#endif
  lua_close(other);
}

static void count_call(lua_State *L, executors_future *future, void *calls) {
  OK(executors_get(L, future, 0, NULL));
  *(lua_Integer *)calls += lua_tointeger(L, -1);
}

static void raise_in_callback(lua_State *L, executors_future *future, void *unused) {
  (void)future, (void)unused;
  luaL_error(L, "bad callback");
}

SPEC(poll_starts_no_callback_after_its_budget_or_after_an_error) {
  lua_Integer calls = 0;
  int ran = -1;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit_chunk(L, pool, "return 1", NULL);
  OK(executors_wait(future, FOREVER));
  OK(executors_poll(L, FOREVER, &ran));
  CHECK(ran == 0);
  for (int i = 0; i < 5; i++)
    OK(executors_on_complete(L, future, i == 1 ? raise_in_callback : count_call, &calls));
  executors_future_release(future);
  OK(executors_poll(L, 0, &ran));
  CHECK(ran == 1 && calls == 1);
  FAILS(executors_poll(L, FOREVER, NULL), EXECUTORS_FAILED, "bad callback");
  CHECK(calls == 1);
  OK(executors_poll(L, FOREVER, &ran));
  CHECK(ran == 3 && calls == 4);
  close_host(L, pool);
}

static void count_wake(void *counter) { counter_add(counter, 1); }

#ifdef _WIN32
typedef void *Waitable;
#define GET_WAITABLE executors_poll_handle

static bool is_readable(Waitable handle, int milliseconds) {
  return WaitForSingleObject(handle, (DWORD)milliseconds) == WAIT_OBJECT_0;
}
#else
typedef int Waitable;
#define GET_WAITABLE executors_pollfd

static bool is_readable(Waitable descriptor, int milliseconds) {
  return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}
#endif

SPEC(wake_and_the_descriptor_announce_work_for_poll) {
  Counter wakes = {0};
  lua_Integer calls = 0;
  Waitable descriptor;
  int ran;
  lua_State *L = open_host(HOST(.arg = &wakes, .wake = count_wake));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  OK(GET_WAITABLE(L, &descriptor));
  for (int round = 1; round <= 3; round++) {
    Probe probe = {0};
    executors_future *held = submit(pool, wait_at_gate, &probe, NULL);
    executors_future *future = submit_chunk(L, pool, "return 1", NULL);
    OK(executors_on_complete(L, future, count_call, &calls));
    CHECK(!is_readable(descriptor, 0) && counter_get(&wakes) == round - 1);
    counter_add(&probe.gate, 1);
    counter_await(&wakes, round);
    CHECK(is_readable(descriptor, -1));
    OK(executors_poll(L, FOREVER, &ran));
    CHECK(ran == 1 && calls == round);
    OK(finish(held));
    OK(finish(future));
  }
  close_host(L, pool);
}

SPEC(a_callback_that_was_never_polled_is_dropped_with_its_state) {
  lua_Integer calls = 0;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit_chunk(L, pool, "return 1", NULL);
  OK(executors_on_complete(L, future, count_call, &calls));
  OK(finish(future));
  close_host(L, pool);
  CHECK(calls == 0);
}

static TestThread settler;

/* Long enough for the script's wait to see that every worker sleeps. */
static void *settle_later(void *promise) {
  clock_sleep(500 * MILLISECOND);
  OK(executors_promise_complete(promise));
  executors_promise_release(promise);
  return NULL;
}

static int start_request(lua_State *L) {
  executors_promise *promise;
  executors_future *future;
  OK(executors_promise_new(&promise, &future));
  OK(executors_push_future(L, future));
  executors_future_release(future);
  test_thread_start(&settler, settle_later, promise);
  return 1;
}

static void open_requests(lua_State *L, void *unused) {
  (void)unused;
  lua_register(L, "request", start_request);
}

SPEC(a_promise_that_c_makes_during_the_scripts_wait_is_no_deadlock) {
  lua_State *L = open_host(HOST(.open_state = open_requests));
  CHECK(run_chunk(L, "E.newFixedThreadPool(1):submit(function() E.sleep(0.05) request():get() end)"
                     ":get()"));
  test_thread_join(&settler);
  close_host(L, NULL);
}

/* Fails the Nth allocation or thread creation, for every N, and expects a clean error or none. */
#include "check.h"
#include "executors.h"
#include "ledger.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define PRELUDE                                                                                    \
  "local E = require 'executors' "                                                                 \
  "local function check(ok) if not ok then error('wrong result') end end "

static const char PLAIN[] =
    PRELUDE "local latch = E.newCountDownLatch(1) "
            "local pool <close> = E.newThreadPoolExecutor { corePoolSize = 2, metrics = true, "
            "  workQueue = 'priority', onError = function() end, terminated = function() end, "
            "  afterExecute = function() end, threadFactory = { init = function() X = 1 end } } "
            "local view = pool:with { name = 'job', timeLimit = 100 } "
            "local long = ('x'):rep(5000) "
            "local a = view:submit(function(t) return { t.n + X, #long } end, { n = 1 }) "
            "local b = a:thenApply(function(t) return t[1] + t[2] end) "
            "check(E.allOf { a, b }:get()[2] == 5002) "
            "local held = pool:submit(function() latch:await() end) "
            "held:cancel(true)";

static const char STEALING[] =
    PRELUDE "local pool <close> = E.newWorkStealingPool(2) "
            "local function sum(n) return n == 0 and 0 or n + E.fork(sum, n - 1):get() end "
            "check(pool:submit(sum, 3):get() == 6)";

static const char SCHEDULED[] = PRELUDE
    "local queue = E.newBlockingQueue() "
    "local pool <close> = E.newScheduledThreadPool(1, { onError = function() end }) "
    "local runs = 0 "
    "local ticks = pool:scheduleAtFixedRate(function() "
    "  runs = runs + 1 queue:put(runs) if runs == 2 then error('enough', 0) end end, 0, 1e-6) "
    "local _, err = pcall(ticks.get, ticks) "
    "if type(err) ~= 'table' or err.cause ~= 'enough' then error(err, 0) end "
    "check(queue:take() == 1 and queue:take() == 2)";

static const char HOST_TASK[] =
    PRELUDE "local pool <close> = E.newFixedThreadPool(1) "
            "local asked = pool:submit(function() return E.submitToHost(math.abs, -2):get() end) "
            "while not asked:wait(0.001) do E.poll() end check(asked:get() == 2)";

static const char CONFINED[] =
    PRELUDE "local mods <close> = E.newFixedThreadPool(1, "
            "  { threadFactory = { confined = true, memoryLimit = 1 << 22 } }) "
            "check(mods:submit(function() return #E.fork(type, E.newBuffer('u8', 9)):getState() "
            "end):get() > 0)";

static const char VALUES[] =
    PRELUDE "package.preload.m = load 'local C = {} C.__index = C "
            "  return { null = {}, new = function() return setmetatable({}, C) end }' "
            "table.insert(package.searchers, function() end) "
            "local m, Own, env = require 'm', {}, setmetatable({ a = 1 }, { __index = _G }) "
            "Own.__index, Own.all = Own, setmetatable({}, { __mode = 'k' }) "
            "local own, get = setmetatable({}, Own), load('return a', '=get', 't', env) "
            "Own.all[own] = true "
            "local once = E.newThreadLocal(function() return 2 end) "
            "local pool <close> = E.newFixedThreadPool(1) "
            "for _ = 1, 2 do "
            "  local null, made, back, n = pool:submit(function(new) "
            "    return m.null, new(), own, get() + once:get() end, m.new):get() "
            "  check(null == m.null and getmetatable(made) == getmetatable(m.new())) "
            "  check(getmetatable(back) == Own and Own.all[back] and n == 3) "
            "end "
            "check(E.explain(get).bytes > 0)";

static const char SHARING[] =
    PRELUDE "local pool <close> = E.newWorkStealingPool(2) "
            "local long = ('x'):rep(40000) "
            "local frozen = E.freeze { E.freeze { 1 }, { long, name = 'n' } } "
            "local function read(i) return E.thaw(frozen[i])[1] end "
            "local a, b = pool:submit(E.forkJoin, read, 1, 2):get() "
            "check(a == 1 and b == long and pool:submit(rawequal, b, long):get())";

static atomic_int unreleased;

static int do_nothing(void *unused) { return (void)unused, 0; }
static void note_release(void *unused) { (void)unused, unreleased--; }

static int do_no_slice(size_t begin, size_t end, int lane, void *unused) {
  return (void)begin, (void)end, (void)lane, (void)unused, 0;
}

/* Each call is made whether or not the others have failed. Raises the first error. */
static int run_graph(lua_State *L) {
  executors_pool *pool;
  executors_group *group;
  executors_promise *promise;
  executors_future *futures[4] = {0}, *all;
  char error[100] = "";
#define TRY(call)                                                                                  \
  if ((call) != EXECUTORS_OK && !error[0])                                                         \
  snprintf(error, sizeof error, "%.99s", executors_last_error())
  TRY(executors_pool_new(L, NULL, &pool));
  TRY(executors_group_new(
      pool, &(executors_group_options){sizeof(executors_group_options), .key = "k", .scope = 1},
      &group));
  TRY(executors_promise_new(&promise, &futures[0]));
  for (size_t i = 1; i < 4; i++) {
    executors_task_options options = {sizeof options,   "node",           .release = note_release,
                                      .after = futures, .after_count = i, .group = group};
    unreleased++;
    TRY(executors_submit(pool, do_nothing, NULL, &options, &futures[i]));
  }
  TRY(executors_all_of(futures, 4, &all));
  TRY(executors_promise_complete(promise));
  TRY(executors_parallel_for(pool, 0, 99, do_no_slice, NULL, NULL));
  TRY(executors_help(all, EXECUTORS_FOREVER));
  TRY(executors_group_wait(group, EXECUTORS_FOREVER));
  for (int i = 0; i < 4; i++) executors_future_release(futures[i]);
  executors_future_release(all);
  executors_promise_release(promise);
  executors_group_release(group);
  executors_pool_release(pool);
  return error[0] ? luaL_error(L, "%s", error) : 0;
}

/* Takes the error, and returns whether it tells of the fault. */
static int is_clean(lua_State *L) {
  const char *text = luaL_tolstring(L, 1, NULL);
  bool clean =
      strstr(text, "memory") || strstr(text, "start a thread") || strstr(text, "stack overflow");
  if (!clean) fprintf(stderr, "%s\n", text);
  lua_pushboolean(L, clean);
  return 1;
}

static void hush(const char *text, void *unused) { (void)text, (void)unused; }

/* False once the run needs fewer than `first` attempts. */
static bool run_with_fault(const char *source, Resource *resource, long first, long last) {
  lua_State *L = ledger_open_state();
  executors_attach(L, &(executors_host_options){sizeof(executors_host_options), .error = hush});
  lua_gc(L, LUA_GCSTOP); /* Lua itself skips a finalizer that it has no memory to call */
  lua_register(L, "graph", run_graph);
  lua_pushcfunction(L, is_clean);
  CHECK(luaL_loadstring(L, source) == LUA_OK);
  ledger_fail(resource, first, last);
  int status = lua_pcall(L, 0, 0, 0);
  bool has_failed = resource->attempts >= first;
  ledger_fail(resource, 0, 0);
  if (status != LUA_OK) {
    lua_call(L, 1, 1);
    CHECK(has_failed && lua_toboolean(L, -1));
  }
  lua_close(L);
  CHECK(ledger_blocks.live == 0 && ledger_threads.live == 0 && unreleased == 0);
  return has_failed;
}

/*
 * Each N is tried failing alone, and failing along with everything after it. The time grows with
 * the square of a source's allocations, so unrelated features get a source each.
 */
static void sweep(const char *source, Resource *resource) {
  long n = 1;
  ledger_install();
  while (run_with_fault(source, resource, n, n)) run_with_fault(source, resource, n++, LONG_MAX);
  CHECK(n > 1);
}

SPEC(a_plain_pool_survives_each_failed_allocation) { sweep(PLAIN, &ledger_blocks); }
SPEC(a_stealing_pool_survives_each_failed_allocation) { sweep(STEALING, &ledger_blocks); }
SPEC(a_scheduled_pool_survives_each_failed_allocation) { sweep(SCHEDULED, &ledger_blocks); }
SPEC(names_and_copies_survive_each_failed_allocation) { sweep(VALUES, &ledger_blocks); }
SPEC(a_task_for_the_host_survives_each_failed_allocation) { sweep(HOST_TASK, &ledger_blocks); }
SPEC(a_confined_pool_survives_each_failed_allocation) { sweep(CONFINED, &ledger_blocks); }
SPEC(frozen_tables_and_fork_join_survive_each_failed_allocation) { sweep(SHARING, &ledger_blocks); }
SPEC(a_graph_from_c_survives_each_failed_allocation) { sweep("graph()", &ledger_blocks); }
SPEC(a_plain_pool_survives_each_refused_thread) { sweep(PLAIN, &ledger_threads); }
SPEC(a_stealing_pool_survives_each_refused_thread) { sweep(STEALING, &ledger_threads); }
SPEC(a_scheduled_pool_survives_each_refused_thread) { sweep(SCHEDULED, &ledger_threads); }

SPEC(a_task_waits_for_an_existing_worker_when_no_other_can_start) {
  ledger_install();
  lua_State *L = ledger_open_state();
  ledger_fail(&ledger_threads, 2, LONG_MAX);
  CHECK(run_chunk(L, PRELUDE "local pool <close> = E.newFixedThreadPool(4) "
                             "for i = 1, 10 do check(pool:submit(math.abs, -i):get() == i) end "
                             "check(pool:getLargestPoolSize() == 1) "
                             "local ok, err = pcall(pool.submit, E.newFixedThreadPool(1), print) "
                             "check(not ok and err.kind == 'rejected')"));
  lua_close(L);
}

/* Makes another state raise the footprint, and then fails every allocation. */
static int grow_and_exhaust(lua_State *L) {
  lua_State *other = lua_touserdata(L, lua_upvalueindex(1));
  CHECK(run_chunk(other, PRELUDE "KEPT = E.newBuffer('u8', 1 << 23)"));
  ledger_fail(&ledger_blocks, 1, LONG_MAX);
  return 0;
}

/* The state has never called so deep, so Lua has no spare frame for the dropped latch's __gc. */
SPEC(a_collection_that_the_library_forces_without_memory_loses_no_finalizer) {
  ledger_install();
  lua_State *L = ledger_open_state();
  lua_State *other = ledger_open_state();
  lua_pushlightuserdata(L, other);
  lua_pushcclosure(L, grow_and_exhaust, 1);
  lua_setglobal(L, "growAndExhaust");
  CHECK(run_chunk(L, PRELUDE "local ballast, latch = ('x'):rep(1 << 20), E.newCountDownLatch(1) "
                             "local function descend(n) "
                             "  if n > 0 then return 1 + descend(n - 1) end "
                             "  growAndExhaust() E.newCountDownLatch(1) return 0 end "
                             "collectgarbage() latch = nil "
                             "check(select(2, pcall(descend, 100)) == 'not enough memory')"));
  ledger_fail(&ledger_blocks, 0, 0);
  lua_close(L);
  lua_close(other);
  CHECK(ledger_blocks.live == 0);
}

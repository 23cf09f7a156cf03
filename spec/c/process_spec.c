/* Host states that come and go, several at once, and a process that forks. */
#include "check.h"
#include "ledger.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char WORK[] =
    "local E = require 'executors' "
    "local pool, daemons = E.newFixedThreadPool(2), E.newCachedThreadPool { threadFactory = "
    "  { daemon = true } } "
    "assert(pool:submit(function(t) return t[1] * 2 end, { 21 }):get() == 42) "
    "daemons:submit(function() while true do local _ = {} end end) "
    "pool:submit(function(latch) latch:await() end, E.newCountDownLatch(1)) "
    "pool:execute(E.sleep, 0.0001)";

static void *open_work_close(void *cycles) {
  for (int i = 0; i < *(int *)cycles; i++) {
    lua_State *L = ledger_open_state();
    CHECK(run_chunk(L, WORK));
    lua_close(L);
  }
  return NULL;
}

SPEC(a_thousand_states_closed_with_busy_workers_leave_nothing_behind) {
  int one = 1;
  ledger_install();
  for (int cycle = 0; cycle < 1000; cycle++) {
    open_work_close(&one);
    CHECK(ledger_blocks.live == 0 && ledger_threads.live == 0);
  }
}

SPEC(states_on_several_threads_use_the_module_at_once) {
  pthread_t threads[4];
  int cycles = 20;
  ledger_install();
  for (int i = 0; i < 4; i++)
    CHECK(pthread_create(&threads[i], NULL, open_work_close, &cycles) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  CHECK(ledger_blocks.live == 0 && ledger_threads.live == 0);
}

SPEC(closing_one_state_leaves_the_pools_of_another_running) {
  lua_State *first = ledger_open_state();
  lua_State *second = ledger_open_state();
  CHECK(run_chunk(first, "Pool = require('executors').newFixedThreadPool(1)"));
  CHECK(run_chunk(second, WORK));
  lua_close(second);
  CHECK(run_chunk(first, "assert(Pool:submit(math.abs, -1):get() == 1)"));
  lua_close(first);
}

SPEC(a_handler_that_holds_its_pool_and_its_futures_is_freed) {
  ledger_install();
  lua_State *L = ledger_open_state();
  CHECK(run_chunk(L,
                  "local E = require 'executors' "
                  "local pool, kept = E.newFixedThreadPool(1), E.newBlockingQueue() "
                  "pool:setRejectedExecutionHandler(function(task) kept:put(task) return pool end) "
                  "pool:shutdown() "
                  "assert(pool:submit(print):isCancelled() and kept:size() == 1)"));
  lua_close(L);
  CHECK(ledger_blocks.live == 0);
}

SPEC(what_a_finalizer_makes_while_the_state_closes_is_freed) {
  lua_State *L = ledger_open_state();
  CHECK(run_chunk(L, "local E = require 'executors' "
                     "Last = setmetatable({}, { __gc = function() "
                     "  local pool, queue = E.newFixedThreadPool(1), E.newBlockingQueue() "
                     "  queue:put(pool:with({ name = 'late' }):submit(math.abs, -1)) "
                     "end })"));
  lua_close(L);
  CHECK(ledger_blocks.live == 0);
}

/* The child may lack the parent's threads, so it must not be checked for their leaks. */
static void in_child(lua_State *L, const char *source) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    CHECK(run_chunk(L, source));
    lua_close(L);
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static lua_State *state_with_busy_pool(void) {
  lua_State *L = ledger_open_state();
  CHECK(run_chunk(
      L, "E = require 'executors' "
         "Pool, Gate = E.newFixedThreadPool(1), E.newCountDownLatch(1) "
         "local started = E.newCountDownLatch(1) "
         "Held = Pool:submit(function(gate) started:countDown() return gate:await() end, Gate) "
         "Held:onComplete(function() end) "
         "started:await()"));
  return L;
}

static void finish_in_parent(lua_State *L) {
  CHECK(run_chunk(L, "Gate:countDown() assert(Held:get())"));
  lua_close(L);
}

SPEC(a_forked_child_gets_errors_from_the_old_pool_and_exits_cleanly) {
  lua_State *L = state_with_busy_pool();
  in_child(L, "for _, call in ipairs { { Pool.submit, Pool, print }, { Held.get, Held }, "
              "    { Gate.await, Gate }, { Pool.close, Pool } } do "
              "  local ok, err = pcall(table.unpack(call)) "
              "  assert(not ok and err:find('fork'), err) "
              "end "
              "do local scoped <close> = Pool end "
              "assert(E.run())");
  finish_in_parent(L);
}

/* ThreadSanitizer cannot follow threads that start after a fork. */
#ifndef __SANITIZE_THREAD__
SPEC(a_forked_child_can_make_pools_of_its_own_on_hardware) {
  lua_State *L = state_with_busy_pool();
  in_child(L, "assert(E.newFixedThreadPool(1):submit(math.abs, -1):get() == 1)");
  finish_in_parent(L);
}
#endif

/* What the specs of the C API share. They use the library only through executors.h. */
#ifndef SPEC_API_SUPPORT_H
#define SPEC_API_SUPPORT_H

#include "check.h"
#include "executors.h"
#include "ledger.h"
#include "platform/sync.h"
#include "threads.h"

#include <string.h>

#define FOREVER EXECUTORS_FOREVER
#define OK(call) CHECK((call) == EXECUTORS_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(executors_last_error(), text))
#define INVALID(call, text) FAILS(call, EXECUTORS_INVALID, text)

#define OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define POOL(...) OPTIONS(executors_pool_options, __VA_ARGS__)
#define TASK(...) OPTIONS(executors_task_options, __VA_ARGS__)
#define GROUP(...) OPTIONS(executors_group_options, __VA_ARGS__)
#define LOOP(...) OPTIONS(executors_loop_options, __VA_ARGS__)
#define AFTER(...)                                                                                 \
  .after = (executors_future *[]){__VA_ARGS__},                                                    \
  .after_count = sizeof(executors_future *[]){__VA_ARGS__} / sizeof(executors_future *)
#define HOST(...) OPTIONS(executors_host_options, __VA_ARGS__)

/* A count that only rises, and that a thread can wait for. Zeroed is ready for use. */
typedef struct {
  atomic_int value;
} Counter;

static inline int counter_add(Counter *counter, int step) {
  int value = atomic_fetch_add(&counter->value, step) + step;
  futex_wake((atomic_uint *)&counter->value);
  return value;
}

static inline int counter_get(Counter *counter) { return counter->value; }

/* A wake reaches only one waiter, so the others look again by themselves. */
static inline void counter_await(Counter *counter, int least) {
  for (int value; (value = counter_get(counter)) < least;)
    futex_wait((atomic_uint *)&counter->value, (unsigned)value, clock_real() + 10 * MILLISECOND);
}

/* The argument of the C tasks below. */
typedef struct {
  Counter runs, gate, releases;
} Probe;

static inline int count_run(void *probe) {
  counter_add(&((Probe *)probe)->runs, 1);
  return 0;
}

static inline int wait_at_gate(void *probe) {
  count_run(probe);
  counter_await(&((Probe *)probe)->gate, 1);
  return 0;
}

static inline int run_until_interrupted(void *probe) {
  count_run(probe);
  while (!executors_interrupted()) thread_yield();
  return 0;
}

static inline void count_release(void *probe) { counter_add(&((Probe *)probe)->releases, 1); }

/* The global E is the module. */
static inline lua_State *open_host(const executors_host_options *options) {
  ledger_install();
  lua_State *L = ledger_open_state();
  OK(executors_attach(L, options));
  CHECK(run_chunk(L, "E = require 'executors'"));
  return L;
}

/* Every spec thereby checks that the stack is balanced, and that nothing leaks. */
static inline void close_host(lua_State *L, executors_pool *pool) {
  CHECK(lua_gettop(L) == 0);
  executors_pool_release(pool);
  lua_close(L);
  CHECK(ledger_blocks.live == 0 && ledger_threads.live == 0);
}

static inline executors_pool *new_pool(lua_State *L, const executors_pool_options *options) {
  executors_pool *pool;
  OK(executors_pool_new(L, options, &pool));
  return pool;
}

static inline executors_group *new_group(executors_pool *pool,
                                         const executors_group_options *options) {
  executors_group *group;
  OK(executors_group_new(pool, options, &group));
  return group;
}

static inline int fail_with_text(void *text) { return executors_fail(text); }

static inline executors_future *submit(executors_pool *pool, executors_task task, void *arg,
                                       const executors_task_options *options) {
  executors_future *future;
  OK(executors_submit(pool, task, arg, options, &future));
  return future;
}

static inline executors_future *submit_chunk(lua_State *L, executors_pool *pool, const char *source,
                                             const executors_task_options *options) {
  executors_future *future;
  CHECK(luaL_loadstring(L, source) == LUA_OK);
  OK(executors_submit_lua(L, pool, 0, options, &future));
  return future;
}

/* Waits for the future, releases it and says how it ended. */
static inline executors_status finish(executors_future *future) {
  OK(executors_wait(future, FOREVER));
  executors_status status = executors_future_status(future);
  executors_future_release(future);
  return status;
}

/* Keeps one more worker busy until the probe's gate opens. */
static inline void occupy(executors_pool *pool, Probe *probe) {
  int before = counter_get(&probe->runs);
  OK(executors_submit(pool, wait_at_gate, probe, NULL, NULL));
  counter_await(&probe->runs, before + 1);
}

static inline void drain(executors_pool *pool) {
  OK(executors_shutdown(pool));
  OK(executors_await_termination(pool, FOREVER));
}

static inline executors_stats stats_of(executors_pool *pool) {
  executors_stats stats = {.size = sizeof stats};
  OK(executors_get_stats(pool, &stats));
  return stats;
}

/* As the global Pool. */
static inline void expose(lua_State *L, executors_pool *pool) {
  OK(executors_push_pool(L, pool));
  lua_setglobal(L, "Pool");
}

#endif

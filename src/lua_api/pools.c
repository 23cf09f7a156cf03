/* The functions that make pools, and the methods of a pool. */
#include <limits.h>
#include <math.h>

#include "driver/manual.h"
#include "lua_api/arguments.h"
#include "lua_api/plan.h"
#include "platform/thread.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "values/search.h"
#include "worker/blocking.h"
#include "worker/blueprint.h"
#include "worker/ctrl_c.h"

/* ---- Factories ---- */

/* Executors.new...: the six kinds of pool, and the general one. */

#define DEFAULT_KEEP_ALIVE (60 * SECOND)
#define SCHEDULED_KEEP_ALIVE (10 * MILLISECOND)

#define FIXED_OPTIONS "workQueue, " COMMON_OPTIONS
#define SCHEDULED_OPTIONS                                                                          \
  "continueExistingPeriodicTasksAfterShutdown, "                                                   \
  "executeExistingDelayedTasksAfterShutdown, " COMMON_OPTIONS

static int build(lua_State *L, Plan plan, int options, const char *allowed) {
  lua_settop(L, options);
  plan_read(&plan, options_open(L, options, "", allowed), context_of(L));
  return plan_build(L, context_of(L), &plan);
}

static int check_size(lua_State *L, int least, int most) {
  luaL_argexpected(L, lua_type(L, 1) == LUA_TNUMBER, 1, "number of workers");
  lua_Integer size = luaL_checkinteger(L, 1);
  if (size < least || size > most)
    luaL_argerror(L, 1,
                  lua_pushfstring(L, "the number of workers must be from %d to %d", least, most));
  return (int)size;
}

static int optional_size(lua_State *L, int most) {
  return lua_isnoneornil(L, 1) ? processors_available() : check_size(L, 1, most);
}

static int new_fixed(lua_State *L) {
  int size = optional_size(L, WORKERS_UNLIMITED);
  return build(L, plan_new(size, size, 0), 2, FIXED_OPTIONS);
}

static int new_single(lua_State *L) {
  Plan plan = plan_new(1, 1, 0);
  plan.config.fixed_size = true;
  return build(L, plan, 1, FIXED_OPTIONS);
}

static int new_cached(lua_State *L) {
  Plan plan = plan_new(0, WORKERS_UNLIMITED, DEFAULT_KEEP_ALIVE);
  plan.settings.sizing.capacity = 0;
  return build(L, plan, 1, "maximumPoolSize, " COMMON_OPTIONS);
}

static int new_scheduled(lua_State *L) {
  Plan plan =
      plan_new(check_size(L, 0, WORKERS_UNLIMITED), WORKERS_UNLIMITED, SCHEDULED_KEEP_ALIVE);
  plan.config.order = ORDER_DELAY;
  return build(L, plan, 2, SCHEDULED_OPTIONS);
}

static int new_single_scheduled(lua_State *L) {
  Plan plan = plan_new(1, 1, SCHEDULED_KEEP_ALIVE);
  plan.config.order = ORDER_DELAY;
  plan.config.fixed_size = true;
  return build(L, plan, 1, SCHEDULED_OPTIONS);
}

static int new_stealing(lua_State *L) {
  int size = optional_size(L, PARALLELISM_LIMIT);
  Plan plan = plan_new(size, size, DEFAULT_KEEP_ALIVE);
  plan.settings.sizing.core_times_out = true;
  plan.config.order = ORDER_STEALING;
  plan.config.fixed_size = true;
  return build(L, plan, 2, COMMON_OPTIONS);
}

Plan plan_general(lua_State *L) {
  luaL_argexpected(L, lua_istable(L, 1), 1, "table of options");
  Plan plan = plan_new(0, 0, DEFAULT_KEEP_ALIVE);
  plan.takes_sizes = true;
  plan_read(&plan, options_open(L, 1, "", GENERAL_OPTIONS), context_of(L));
  return plan;
}

static int new_general(lua_State *L) {
  Plan plan = plan_general(L);
  return plan_build(L, context_of(L), &plan);
}

INTERNAL_VARIABLE const luaL_Reg FACTORY_FUNCTIONS[] = {
    {"newFixedThreadPool", new_fixed},
    {"newSingleThreadExecutor", new_single},
    {"newCachedThreadPool", new_cached},
    {"newScheduledThreadPool", new_scheduled},
    {"newSingleThreadScheduledExecutor", new_single_scheduled},
    {"newWorkStealingPool", new_stealing},
    {"newThreadPoolExecutor", new_general},
    {0}};

/* ---- Lifecycle and queue ---- */

static const char *const STATE_NAMES[] = {"RUNNING", "SHUTDOWN", "STOP", "TIDYING", "TERMINATED"};

static int push_futures(lua_State *L, const FutureList *list) {
  lua_createtable(L, (int)list->count, 0);
  for (size_t i = 0; i < list->count; i++) {
    handle_push(L, context_of(L), list->items[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static Handle *push_box_to_close(lua_State *L) {
  Handle *box = handle_new(L, context_of(L), KIND_OPAQUE);
  lua_toclose(L, -1);
  return box;
}

static int get_queue(lua_State *L) {
  Pool *pool = check_pool(L);
  Handle *box = push_box_to_close(L);
  return push_futures(L, handle_fill(L, box, pool_queued(pool)));
}

static int remove_task(lua_State *L) {
  Pool *pool = check_pool(L);
  lua_pushboolean(L, pool_remove(pool, handle_check(L, context_of(L), 2, KIND_FUTURE)));
  return 1;
}

/* As in the JDK, the hook of a pool that has no workers runs within the call that ends the pool. */
static void await_hook(lua_State *L, Pool *pool, bool was_running) {
  if (was_running && pool_only_tidies(pool))
    blocking_wait(L, context_of(L), goal_termination(pool), clock_after(HOOK_PATIENCE), NULL);
}

static int shut_down(lua_State *L) {
  Pool *pool = check_pool_to_change(L);
  bool was_running = pool_state(pool) < POOL_TIDYING;
  pool_shutdown(pool);
  await_hook(L, pool, was_running);
  return 0;
}

static int shut_down_now(lua_State *L) {
  Pool *pool = check_pool_to_change(L);
  Handle *box = push_box_to_close(L);
  FutureList *drained = NULL;
  bool was_running = pool_state(pool) < POOL_TIDYING;
  pool_shutdown_now(pool, &drained);
  push_futures(L, handle_fill(L, box, drained));
  await_hook(L, pool, was_running);
  return 1;
}

static void check_not_own(lua_State *L, const Pool *pool, const char *end) {
  const Worker *worker = worker_current();
  if (pool == context_of(L)->own_pool || (worker && worker->pool == pool))
    raise_mistake(L, "a task or hook cannot wait for its own pool's %s", end);
}

static int finish_awaiting(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  lua_pushboolean(L, blocking_wait(L, context_of(L), goal_termination(handle_object(L, 1)),
                                   kept_deadline(L), finish_awaiting));
  return 1;
}

static int await_termination(lua_State *L) {
  Pool *pool = check_pool(L);
  Nanos deadline = check_deadline(L, context_of(L), 2, NEVER);
  if (!clock_passed(deadline)) check_not_own(L, pool, "termination");
  keep_deadline(L, deadline);
  return finish_awaiting(L, LUA_OK, 0);
}

static int finish_awaiting_quiescence(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  lua_pushboolean(L, blocking_wait(L, context_of(L), goal_quiescence(handle_object(L, 1)),
                                   kept_deadline(L), finish_awaiting_quiescence));
  return 1;
}

/* A manual pool runs what it can, however short the timeout. */
static int await_quiescence(lua_State *L) {
  Pool *pool = check_pool(L);
  keep_deadline(L, check_deadline(L, context_of(L), 2, NEVER));
  check_not_own(L, pool, "quiescence");
  if (pool->config.manual)
    manual_run_pending(&(Turns){.group = group_of(pool), .pool = pool}, NEVER);
  return finish_awaiting_quiescence(L, LUA_OK, 0);
}

static int wait_for_end(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  blocking_wait(L, lua_touserdata(L, 1), goal_closing(lua_touserdata(L, 2)), NEVER, wait_for_end);
  closing_name_left_workers(lua_touserdata(L, 2));
  return 0;
}

static int begin_waiting_for_end(lua_State *L) { return wait_for_end(L, LUA_OK, 0); }

/* As in the JDK, an interrupt of the wait stops the pool's tasks too. */
static int finish_ending(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  if (status == LUA_OK || status == LUA_YIELD) return 0;
  pool_shutdown_now(handle_object(L, 1), NULL);
  return lua_error(L);
}

static int end_pool(lua_State *L, bool abruptly) {
  Pool *pool = check_pool_to_change(L);
  check_not_own(L, pool, "termination");
  if (abruptly) pool_shutdown_now(pool, NULL);
  bool needs_others = !abruptly && pool_shutdown(pool);
  /* A continuation of a promise that this state has dropped would keep the pool for ever. */
  if (needs_others && context_of(L)->open_promises && lua_gc(L, LUA_GCISRUNNING) == 1)
    lua_gc(L, LUA_GCCOLLECT);
  pool_begin_closing(pool);
  lua_pushcfunction(L, begin_waiting_for_end);
  lua_pushlightuserdata(L, context_of(L));
  lua_pushlightuserdata(L, pool);
  bool may_yield = job_in(context_of(L)) != NULL;
  return finish_ending(L, lua_pcallk(L, 2, 0, 0, 0, may_yield ? finish_ending : NULL), 0);
}

static int close_pool(lua_State *L) { return end_pool(L, false); }

/*
 * A forked child that leaves the parent's scope has nothing to close; nor has an ended simulation.
 */
static int leave_scope(lua_State *L) {
  const Handle *handle = lua_touserdata(L, 1);
  if (!handle->object || object_is_stale(handle->object)) return 0;
  if (api_of(context_of(L))->simulating) context_of(L)->library->abandon_calls(context_of(L), L);
  if (object_is_across_simulation(handle->object) && ((Object *)handle->object)->system) return 0;
  if (lua_isnoneornil(L, 2)) return end_pool(L, false);
  unsigned handled = execution_of(context_of(L))->ctrl_c.handled;
  end_pool(L, true);
  execution_of(context_of(L))->ctrl_c.handled =
      handled; /* this wait is no sign that the error was caught */
  return 0;
}

static int run_pending(lua_State *L) {
  Pool *pool = check_pool(L);
  Nanos deadline = check_deadline(L, context_of(L), 2, NEVER);
  if (!pool->config.manual)
    return raise_mistake(L, "runPending needs a pool that was made with manual = true");
  lua_pushinteger(L, (lua_Integer)manual_run_pending(
                         &(Turns){.group = group_of(pool), .pool = pool}, deadline));
  return 1;
}

static int is_shutdown(lua_State *L) {
  lua_pushboolean(L, pool_state(check_pool(L)) >= POOL_SHUTDOWN);
  return 1;
}

static int is_terminating(lua_State *L) {
  RunState state = pool_state(check_pool(L));
  lua_pushboolean(L, state != POOL_RUNNING && state != POOL_TERMINATED);
  return 1;
}

static int is_terminated(lua_State *L) {
  lua_pushboolean(L, pool_state(check_pool(L)) == POOL_TERMINATED);
  return 1;
}

static int get_pool_state(lua_State *L) {
  lua_pushstring(L, STATE_NAMES[pool_state(check_pool(L))]);
  return 1;
}

static int reload(lua_State *L) {
  search_invalidate(context_of(L));
  pool_reload(check_pool_to_change(L));
  return 0;
}

static int describe_pool(lua_State *L) {
  const Pool *pool = handle_check_anywhere(L, context_of(L), 1, KIND_POOL);
  lua_pushfstring(L, "executors.Pool (%s, %s): %p", pool->config.name,
                  STATE_NAMES[pool_state(pool)], (const void *)pool);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg POOL_METHODS[] = {{"getQueue", get_queue},
                                                   {"remove", remove_task},
                                                   {"shutdown", shut_down},
                                                   {"shutdownNow", shut_down_now},
                                                   {"awaitTermination", await_termination},
                                                   {"awaitQuiescence", await_quiescence},
                                                   {"close", close_pool},
                                                   {"isShutdown", is_shutdown},
                                                   {"isTerminating", is_terminating},
                                                   {"isTerminated", is_terminated},
                                                   {"getState", get_pool_state},
                                                   {"reload", reload},
                                                   {"runPending", run_pending},
                                                   {0}};

INTERNAL_VARIABLE const luaL_Reg POOL_METAMETHODS[] = {
    {"__close", leave_scope}, {"__tostring", describe_pool}, {0}};

/* ---- Getters ---- */

static PoolStats stats_of(lua_State *L) { return pool_stats(check_pool(L)); }

static int push_count(lua_State *L, uint64_t count) {
  lua_pushinteger(L, (lua_Integer)count);
  return 1;
}

static int get_size(lua_State *L) { return push_count(L, (uint64_t)stats_of(L).size); }
static int get_active(lua_State *L) { return push_count(L, (uint64_t)stats_of(L).active); }
static int get_largest(lua_State *L) { return push_count(L, (uint64_t)stats_of(L).largest); }
static int get_tasks(lua_State *L) { return push_count(L, stats_of(L).tasks); }
static int get_completed(lua_State *L) { return push_count(L, stats_of(L).completed); }
static int get_queued(lua_State *L) { return push_count(L, stats_of(L).queued); }
static int get_core(lua_State *L) { return push_count(L, (uint64_t)stats_of(L).sizing.core); }

static int get_steals(lua_State *L) { return push_count(L, stats_of(L).steals); }

static int allows_core_timeout(lua_State *L) {
  lua_pushboolean(L, stats_of(L).sizing.core_times_out);
  return 1;
}

static int get_handler(lua_State *L) {
  Pool *pool = check_pool(L);
  Rejection rejection = REJECT_CUSTOM;
  while (rejection == REJECT_CUSTOM) { /* another thread may be changing it */
    if (policy_push_handler(L, context_of(L), pool)) return 1;
    Settings settings = pool_settings(pool);
    object_release(settings.handler);
    rejection = settings.rejection;
  }
  lua_pushstring(L, REJECTION_NAMES[rejection]);
  return 1;
}

static int get_max(lua_State *L) {
  int max = stats_of(L).sizing.max;
  if (max < WORKERS_UNLIMITED) return push_count(L, (uint64_t)max);
  lua_pushnumber(L, HUGE_VAL);
  return 1;
}

static int get_keep_alive(lua_State *L) {
  Nanos keep_alive = stats_of(L).sizing.keep_alive;
  double unit = check_last_unit(L, context_of(L), 2);
  lua_pushnumber(L, keep_alive == NEVER ? HUGE_VAL
                                        : (double)keep_alive / (double)nanos_from_seconds(unit));
  return 1;
}

static void set_count(lua_State *L, const char *key, uint64_t count) {
  push_count(L, count);
  lua_setfield(L, -2, key);
}

static void set_summary(lua_State *L, const char *key, Summary summary) {
  lua_createtable(L, 0, 6);
  set_count(L, "count", summary.count);
  field_set_number(L, "mean", summary.mean);
  field_set_number(L, "p50", summary.p50);
  field_set_number(L, "p90", summary.p90);
  field_set_number(L, "p99", summary.p99);
  field_set_number(L, "max", summary.max);
  lua_setfield(L, -2, key);
}

static void set_timings(lua_State *L, Pool *pool) {
  Summary wait = {0};
  Summary run = {0};
  if (pool->config.metrics) {
    Metrics *metrics = memory_zeroed(sizeof *metrics);
    if (!metrics) raise_no_memory(L);
    pool_metrics(pool, metrics);
    wait = histogram_summary(&metrics->wait);
    run = histogram_summary(&metrics->run);
    memory_free(metrics);
  }
  set_summary(L, "wait", wait);
  set_summary(L, "run", run);
}

static int get_stats(lua_State *L) {
  PoolStats stats = stats_of(L);
  lua_createtable(L, 0, 10);
  set_count(L, "poolSize", (uint64_t)stats.size);
  set_count(L, "activeCount", (uint64_t)stats.active);
  set_count(L, "largestPoolSize", (uint64_t)stats.largest);
  set_count(L, "queueSize", stats.queued);
  set_count(L, "taskCount", stats.tasks);
  set_count(L, "completedTaskCount", stats.completed);
  set_count(L, "rejectedCount", stats.rejected);
  set_count(L, "stuckCount", (uint64_t)stats.stuck);
  set_timings(L, check_pool(L));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg STATS_METHODS[] = {
    {"getPoolSize", get_size},
    {"getActiveCount", get_active},
    {"getLargestPoolSize", get_largest},
    {"getTaskCount", get_tasks},
    {"getCompletedTaskCount", get_completed},
    {"getQueueSize", get_queued},
    {"getCorePoolSize", get_core},
    {"getMaximumPoolSize", get_max},
    {"getKeepAliveTime", get_keep_alive},
    {"getStats", get_stats},
    {"getParallelism", get_core},
    {"getStealCount", get_steals},
    {"allowsCoreThreadTimeOut", allows_core_timeout},
    {"getRejectedExecutionHandler", get_handler},
    {0}};

/* ---- Setters ---- */

/* Changing a running pool. Each setter is `configure` with one option. */

static int configure(lua_State *L) {
  Pool *pool = check_pool_to_change(L);
  Settings changes = {0};
  lua_Integer capacity;
  luaL_argexpected(L, lua_istable(L, 2), 2, "table of options");
  Options options = options_open(L, 2, "",
                                 "corePoolSize, maximumPoolSize, keepAliveTime, unit, "
                                 "allowCoreThreadTimeOut, queueCapacity, handler");
  unsigned fields = policy_read_sizing(options, context_of(L), &changes.sizing);
  if (option_integer(options, "queueCapacity", 1, PTRDIFF_MAX, &capacity)) {
    changes.sizing.capacity = capacity == PTRDIFF_MAX ? CAPACITY_UNLIMITED : (size_t)capacity;
    fields |= SET_CAPACITY;
  }
  if (option_push(options, "handler")) {
    policy_read_handler(options, context_of(L), &changes);
    policy_check_handler(L, blueprint_of(pool), &changes);
    if (changes.handler)
      changes.handler_leases = leases_in(message_in((BoxedMessage *)changes.handler), pool);
    fields |= SET_HANDLER;
  }
  const char *problem = pool_configure(pool, &changes, fields);
  if (problem) return raise_mistake(L, "%s", problem);
  if (fields & SET_HANDLER) policy_keep_handler(L, 1, lua_gettop(L) - 1);
  return 0;
}

static int set_one(lua_State *L, const char *key, bool takes_unit) {
  check_pool(L);
  luaL_argexpected(L, !lua_isnoneornil(L, 2), 2, key);
  lua_settop(L, takes_unit ? 3 : 2);
  lua_createtable(L, 0, 2);
  lua_insert(L, 2);
  if (takes_unit) lua_setfield(L, 2, "unit");
  lua_setfield(L, 2, key);
  return configure(L);
}

static int set_core(lua_State *L) { return set_one(L, "corePoolSize", false); }
static int set_max(lua_State *L) { return set_one(L, "maximumPoolSize", false); }
static int set_keep_alive(lua_State *L) { return set_one(L, "keepAliveTime", true); }
static int set_core_timeout(lua_State *L) { return set_one(L, "allowCoreThreadTimeOut", false); }
static int set_handler(lua_State *L) { return set_one(L, "handler", false); }

static int prestart(lua_State *L, int most) {
  Pool *pool = check_pool_to_change(L);
  blueprint_expect_lua(blueprint_of(pool));
  return pool_prestart(pool, most);
}

static int prestart_one(lua_State *L) {
  lua_pushboolean(L, prestart(L, 1));
  return 1;
}

static int prestart_all(lua_State *L) {
  lua_pushinteger(L, prestart(L, INT_MAX));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg TUNING_METHODS[] = {{"configure", configure},
                                                     {"setCorePoolSize", set_core},
                                                     {"setMaximumPoolSize", set_max},
                                                     {"setKeepAliveTime", set_keep_alive},
                                                     {"allowCoreThreadTimeOut", set_core_timeout},
                                                     {"setRejectedExecutionHandler", set_handler},
                                                     {"prestartCoreThread", prestart_one},
                                                     {"prestartAllCoreThreads", prestart_all},
                                                     {0}};

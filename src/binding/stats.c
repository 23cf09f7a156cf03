/* A pool's getters. */
#include "scheduler/stats.h"
#include "binding/policy.h"

#include <math.h>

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

static void set_seconds(lua_State *L, const char *key, double seconds) {
  lua_pushnumber(L, seconds);
  lua_setfield(L, -2, key);
}

static void set_summary(lua_State *L, const char *key, Summary summary) {
  lua_createtable(L, 0, 6);
  set_count(L, "count", summary.count);
  set_seconds(L, "mean", summary.mean);
  set_seconds(L, "p50", summary.p50);
  set_seconds(L, "p90", summary.p90);
  set_seconds(L, "p99", summary.p99);
  set_seconds(L, "max", summary.max);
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

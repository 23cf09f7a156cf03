/* Executors.new...: the six kinds of pool, and the general one. */
#include "binding/plan.h"
#include "platform/thread.h"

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

/* Changing a running pool. Each setter is `configure` with one option. */
#include "binding/policy.h"
#include "runtime/blueprint.h"

#include <limits.h>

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
  if (problem) return luaL_error(L, "%s", problem);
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

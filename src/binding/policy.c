#include "binding/policy.h"

#include "runtime/blueprint.h"
#include "transfer/encode.h"
#include "transfer/prelude.h"

#include <math.h>

INTERNAL_VARIABLE const char *const REJECTION_NAMES[] = {"abort",         "callerRuns", "discard",
                                                         "discardOldest", "block",      NULL};

void policy_read_handler(Options options, Context *context, Settings *settings) {
  static const char *const NAME[] = {"handler"};
  lua_State *L = options.L;
  if (is_callable(L, -1)) {
    lua_pushvalue(L, -1);
    settings->rejection = REJECT_CUSTOM;
    settings->handler =
        &encode_or_excuse(L, context, 1,
                          &(Roots){.names = NAME, .changes = CHANGES_LAST, .called = 1})
             ->object;
  } else {
    settings->rejection = option_choice(options, "handler", REJECTION_NAMES, " or a function");
    lua_settop(L, lua_gettop(L) + 2);
  }
}

void policy_check_handler(lua_State *L, const Blueprint *blueprint, const Settings *settings) {
  if (blueprint->is_confined && settings->rejection == REJECT_CALLER_RUNS)
    luaL_error(L,
               "bad option 'handler' (\"callerRuns\" would run a confined pool's task outside it)");
}

void policy_keep_handler(lua_State *L, int pool, int index) {
  pool = lua_absindex(L, pool);
  lua_pushvalue(L, index);
  lua_setiuservalue(L, pool, POOL_HANDLER);
  lua_pushvalue(L, index + 1);
  lua_setiuservalue(L, pool, POOL_HANDLER_OWNER);
}

static void push_copy(lua_State *L, Context *context, const Message *message, const char *what) {
  if (prelude_decode(L, context, message) == 1) return;
  lua_pushfstring(L, "the pool's %s is needed outside the state that gave it, but %s", what,
                  lua_tostring(L, -1));
  error_make(L, context, "transfer");
  lua_pushstring(L, what);
  lua_setfield(L, -2, "path");
  lua_error(L);
}

bool policy_push_handler(lua_State *L, Context *context, Pool *pool) {
  int top = lua_gettop(L);
  handle_push(L, context, pool);
  lua_getiuservalue(L, top + 1, POOL_HANDLER);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  box->object = pool_settings(pool).handler;
  lua_getiuservalue(L, top + 1, POOL_HANDLER_OWNER);
  const Handle *owner = lua_touserdata(L, -1);
  if (box->object && (!owner || owner->object != box->object)) {
    push_copy(L, context, message_in(box->object), "handler");
    lua_replace(L, top + 2);
    policy_keep_handler(L, top + 1, top + 2);
  }
  lua_copy(L, top + 2, top + 1);
  lua_settop(L, top + (box->object != NULL));
  return lua_gettop(L) > top;
}

double policy_priority(lua_State *L, Context *context, Pool *pool, int first, int count) {
  int top = lua_gettop(L);
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  handle_push(L, context, pool);
  if (lua_getiuservalue(L, -1, POOL_PRIORITY) == LUA_TNIL) {
    push_copy(L, context, blueprint_of(pool)->priority, "priority function");
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, top + 1, POOL_PRIORITY);
  }
  for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
  lua_call(L, count, 1);
  double priority = lua_tonumber(L, -1);
  if (lua_type(L, -1) != LUA_TNUMBER || isnan(priority))
    luaL_error(L, "the queue's priority function must return a number, not %s",
               isnan(priority) ? "NaN" : luaL_typename(L, -1));
  lua_settop(L, top);
  return priority;
}

static bool read_size(Options options, const char *key, int least, int *size) {
  lua_Integer value;
  bool present = option_integer(options, key, least, WORKERS_UNLIMITED, &value);
  if (present) *size = (int)value;
  return present;
}

static bool read_keep_alive(Options options, const Context *context, Nanos *keep_alive) {
  double unit = 1;
  double amount;
  if (option_push(options, "unit")) {
    if (!handle_test(options.L, context, -1, KIND_UNIT))
      option_refuse(options, "unit", "one of Executors.TimeUnit");
    unit = check_last_unit(options.L, context, -1);
    lua_pop(options.L, 1);
  }
  if (!option_number(options, "keepAliveTime", &amount)) return false;
  if (amount < 0 && option_push(options, "keepAliveTime"))
    option_refuse(options, "keepAliveTime", "a duration that is not negative");
  *keep_alive = nanos_from_seconds(amount * unit);
  return true;
}

unsigned policy_read_sizing(Options options, const Context *context, Sizing *sizing) {
  unsigned fields = 0;
  if (read_size(options, "corePoolSize", 0, &sizing->core)) fields |= SET_CORE;
  if (read_size(options, "maximumPoolSize", 1, &sizing->max)) fields |= SET_MAX;
  if (read_keep_alive(options, context, &sizing->keep_alive)) fields |= SET_KEEP_ALIVE;
  if (option_boolean(options, "allowCoreThreadTimeOut", &sizing->core_times_out))
    fields |= SET_CORE_TIMEOUT;
  return fields;
}

#include "binding/view_limits.h"

#include "transfer/encode.h"

#include <math.h>
#include <string.h>

/* With the value on top. As in a table, 1 and 1.0 are one key, and "1" is another. */
static void push_key_bytes(Options options) {
  lua_State *L = options.L;
  int type = lua_type(L, -1), is_whole = false;
  lua_Number number = type == LUA_TNUMBER ? lua_tonumber(L, -1) : 0;
  lua_Integer whole = type == LUA_TNUMBER ? lua_tointegerx(L, -1, &is_whole) : 0;
  if ((type != LUA_TSTRING && type != LUA_TNUMBER) || isnan(number))
    option_refuse(options, "key", "a string, or a number other than NaN");
  if (type == LUA_TSTRING)
    lua_pushvalue(L, -1);
  else
    lua_pushlstring(L, is_whole ? (const char *)&whole : (const char *)&number, sizeof whole);
  lua_pushstring(L, type == LUA_TSTRING ? STRING_KEY_SUFFIX : is_whole ? "i" : "f");
  lua_concat(L, 2);
}

static void read_key(Options options, Limits *limits) {
  size_t size;
  if (!option_push(options, "key")) return;
  push_key_bytes(options);
  const char *bytes = lua_tolstring(options.L, -1, &size);
  if (limits_have_other_key(limits, bytes, size))
    luaL_error(options.L,
               "bad option 'key' (this view has another key already, and a task has only one)");
  Blob *key = blob_new(bytes, size);
  if (!key) raise_no_memory(options.L);
  limits_set_key(limits, key);
  lua_pop(options.L, 2);
}

/* Leaves `*value` as it is if the option is absent. */
static bool option_between(Options options, const char *key, double least, double most,
                           const char *expected, double *value) {
  if (!option_push(options, key)) return false;
  *value = lua_type(options.L, -1) == LUA_TNUMBER ? lua_tonumber(options.L, -1) : NAN;
  if (!(*value >= least && *value <= most)) option_refuse(options, key, expected);
  lua_pop(options.L, 1);
  return true;
}

/* A task takes its place among the concurrent ones first, so that it starts once its time has come.
 */
static void read_limiters(Options options, Limits *limits) {
  double rate = INFINITY;
  lua_Integer most = PTRDIFF_MAX;
  option_between(options, "rate", 1e-9, INFINITY, "a number above zero", &rate);
  option_integer(options, "maxConcurrent", 1, PTRDIFF_MAX, &most);
  if ((rate < INFINITY && !limits_add_limiter(limits, 1, nanos_from_seconds(1 / rate))) ||
      (most < PTRDIFF_MAX && !limits_add_limiter(limits, (size_t)most, 0)))
    raise_no_memory(options.L);
}

static void read_retry(Options options, Context *context, Retry *retry) {
  static const char *const NAME[] = {"retry.when"};
  lua_State *L = options.L;
  lua_Integer attempts;
  if (!option_push(options, "retry")) return;
  if (!lua_istable(L, -1)) option_refuse(options, "retry", "a table, such as { attempts = 3 }");
  Options given = options_open(L, -1, "retry.", "attempts, delay, factor, jitter, when");
  if (!option_integer(given, "attempts", 1, UINT32_MAX, &attempts))
    luaL_error(L, "missing option 'retry.attempts'");
  object_release(retry->when);
  *retry = (Retry){.attempts = (uint32_t)attempts, .factor = 2};
  option_between(given, "delay", 0, 1e9, "seconds, from 0 to 1e9", &retry->delay);
  option_between(given, "factor", 1, 1e9, "a number from 1 to 1e9", &retry->factor);
  option_between(given, "jitter", 0, 1, "a number from 0 to 1", &retry->jitter);
  if (option_function(given, "when"))
    retry->when = message_box(encode_message(
        L, context, lua_gettop(L), 1,
        &(Roots){.names = NAME, .changes = CHANGES_LAST, .called = 1, .is_charged = true}));
}

void view_limits_read(Options options, Context *context, Limits **limits) {
  int top = lua_gettop(options.L);
  bool has_any = option_push(options, "key") || option_push(options, "maxConcurrent") ||
                 option_push(options, "rate") || option_push(options, "retry");
  if (!has_any) return;
  Limits *own = limits_new(*limits);
  if (!own) raise_no_memory(options.L);
  object_release(*limits);
  *limits = own;
  read_key(options, own);
  read_limiters(options, own);
  read_retry(options, context, &own->retry);
  lua_settop(options.L, top);
}

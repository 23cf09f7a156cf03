#include "lua_api/arguments.h"

#include <math.h>
#include <string.h>

#include "state/proxy.h"
#include "values/shape.h"
#include "worker/interrupt.h"

typedef struct {
  Object object;
  const char *name;
  double seconds;
} Unit;

static const ObjectType UNIT = {KIND_UNIT, .survives_fork = true, .clear = NULL};

/* Each unit keeps a reference to itself, so it is never freed. */
static Unit units[] = {{{.references = 1, .type = &UNIT}, "NANOSECONDS", 1e-9},
                       {{.references = 1, .type = &UNIT}, "MICROSECONDS", 1e-6},
                       {{.references = 1, .type = &UNIT}, "MILLISECONDS", 1e-3},
                       {{.references = 1, .type = &UNIT}, "SECONDS", 1},
                       {{.references = 1, .type = &UNIT}, "MINUTES", 60},
                       {{.references = 1, .type = &UNIT}, "HOURS", 3600},
                       {{.references = 1, .type = &UNIT}, "DAYS", 86400}};

static int unit_name(lua_State *L) {
  lua_pushstring(L, ((Unit *)handle_check(L, context_of(L), 1, KIND_UNIT))->name);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg UNIT_METAMETHODS[] = {{"__tostring", unit_name}, {0}};

/* A misspelt unit would otherwise be nil, and so mean seconds. */
int refuse_unit(lua_State *L) {
  return raise_mistake(L,
                       "no TimeUnit '%s' (allowed: NANOSECONDS, MICROSECONDS, MILLISECONDS, "
                       "SECONDS, MINUTES, HOURS, DAYS)",
                       luaL_tolstring(L, 2, NULL));
}

void push_time_units(lua_State *L, Context *context) {
  lua_newtable(L);
  for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
    handle_push(L, context, &units[i]);
    lua_setfield(L, -2, units[i].name);
  }
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, refuse_unit);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
}

double take_unit(lua_State *L, const Context *context, int *index) {
  const Unit *unit = handle_test(L, context, *index, KIND_UNIT);
  *index += unit != NULL;
  return unit ? unit->seconds : 1;
}

double check_last_unit(lua_State *L, const Context *context, int index) {
  if (lua_isnoneornil(L, index)) return 1;
  return ((Unit *)handle_check(L, context, index, KIND_UNIT))->seconds;
}

double check_amount(lua_State *L, int index) {
  luaL_argexpected(L, lua_type(L, index) == LUA_TNUMBER, index, "number");
  double amount = lua_tonumber(L, index);
  luaL_argcheck(L, !isnan(amount), index, "a duration cannot be NaN");
  return amount;
}

Nanos check_duration(lua_State *L, const Context *context, int index) {
  double amount = check_amount(L, index);
  return nanos_from_seconds(amount * check_last_unit(L, context, index + 1));
}

Nanos check_deadline(lua_State *L, const Context *context, int index, Nanos absent) {
  return lua_isnoneornil(L, index) ? absent : clock_after(check_duration(L, context, index));
}

bool is_callable(lua_State *L, int index) {
  if (lua_isfunction(L, index)) return true;
  if (!lua_istable(L, index) || luaL_getmetafield(L, index, "__call") == LUA_TNIL) return false;
  lua_pop(L, 1);
  return true;
}

void check_callable(lua_State *L, int index) {
  luaL_argexpected(L, is_callable(L, index), index, "function or callable table");
}

static bool frozen_lacks_list_part(const FrozenTable *table) {
  FrozenEntry entry;
  for (size_t position = 0; table->length == 0 && frozen_next(table, &position, &entry);)
    if (entry.key.type != FROZEN_STRING || entry.key.as.string->size != 1 ||
        entry.key.as.string->bytes[0] != 'n' || entry.value.type != FROZEN_INTEGER ||
        entry.value.as.integer != 0)
      return true;
  return false;
}

/* An object with __len, and the { n = 0 } of table.pack, may be empty lists. */
bool lacks_list_part(lua_State *L, int index) {
  const FrozenTable *frozen =
      lua_isuserdata(L, index) ? proxy_test(L, context_find(L), index) : NULL;
  if (frozen) return frozen_lacks_list_part(frozen);
  if (!lua_istable(L, index) || lua_rawlen(L, index) > 0) return false;
  int top = lua_gettop(L);
  bool has_length = luaL_getmetafield(L, index, "__len") != LUA_TNIL;
  bool is_packed = shape_push_field(L, index, "n") == LUA_TNUMBER && lua_tonumber(L, -1) == 0;
  lua_settop(L, top);
  return !has_length && shape_count(L, index, 1) > is_packed;
}

bool check_optional_boolean(lua_State *L, int index) {
  if (!lua_isnoneornil(L, index)) luaL_checktype(L, index, LUA_TBOOLEAN);
  return lua_toboolean(L, index);
}

static bool is_listed(const char *list, const char *key, size_t length) {
  while (*list) {
    size_t entry = strcspn(list, ",");
    if (entry == length && memcmp(list, key, length) == 0) return true;
    list += entry + strspn(list + entry, ", ");
  }
  return false;
}

Options options_open(lua_State *L, int index, const char *prefix, const char *allowed) {
  if (lua_isnoneornil(L, index)) return (Options){L, 0, prefix};
  index = lua_absindex(L, index);
  luaL_argexpected(L, lua_istable(L, index), index, "table of options");
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 2)) {
    size_t length;
    const char *key = luaL_tolstring(L, -2, &length);
    if (!is_listed(allowed, key, length))
      raise_mistake(L, "unknown option '%s%s' (allowed: %s)", prefix, key, allowed);
  }
  return (Options){L, index, prefix};
}

bool option_push(Options options, const char *key) {
  if (!options.index) return false;
  if (lua_getfield(options.L, options.index, key) != LUA_TNIL) return true;
  lua_pop(options.L, 1);
  return false;
}

void option_refuse(Options options, const char *key, const char *expected) {
  lua_State *L = options.L;
  const char *quote = lua_type(L, -1) == LUA_TSTRING ? "\"" : "";
  const char *got = lua_isstring(L, -1) ? luaL_tolstring(L, -1, NULL) : luaL_typename(L, -1);
  raise_mistake(L, "bad option '%s%s' (expected %s, got %s%s%s)", options.prefix, key, expected,
                quote, got, quote);
}

bool option_boolean(Options options, const char *key, bool *value) {
  if (!option_push(options, key)) return false;
  if (!lua_isboolean(options.L, -1)) option_refuse(options, key, "a boolean");
  *value = lua_toboolean(options.L, -1);
  lua_pop(options.L, 1);
  return true;
}

bool option_number(Options options, const char *key, double *value) {
  if (!option_push(options, key)) return false;
  *value = lua_tonumber(options.L, -1);
  if (lua_type(options.L, -1) != LUA_TNUMBER || isnan(*value))
    option_refuse(options, key, "a number other than NaN");
  lua_pop(options.L, 1);
  return true;
}

bool option_integer(Options options, const char *key, lua_Integer least, lua_Integer most,
                    lua_Integer *value) {
  lua_State *L = options.L;
  if (!option_push(options, key)) return false;
  int is_integer;
  *value = lua_tointegerx(L, -1, &is_integer);
  if (lua_type(L, -1) == LUA_TNUMBER && lua_tonumber(L, -1) == HUGE_VAL) {
    *value = most;
  } else if (lua_type(L, -1) != LUA_TNUMBER || !is_integer || *value < least) {
    const char *expected = lua_pushfstring(L, "an integer of at least %I", least);
    lua_insert(L, -2);
    option_refuse(options, key, expected);
  }
  if (*value > most) *value = most;
  lua_pop(L, 1);
  return true;
}

const char *option_string(Options options, const char *key, size_t *length) {
  if (!option_push(options, key)) return NULL;
  if (lua_type(options.L, -1) != LUA_TSTRING) option_refuse(options, key, "a string");
  return lua_tolstring(options.L, -1, length);
}

bool option_function(Options options, const char *key) {
  bool present = option_push(options, key);
  if (!present) lua_pushnil(options.L);
  if (present && !is_callable(options.L, -1)) option_refuse(options, key, "a function");
  return present;
}

int option_choice(Options options, const char *key, const char *const *choices,
                  const char *besides) {
  lua_State *L = options.L;
  for (int i = 0; lua_type(L, -1) == LUA_TSTRING && choices[i]; i++) {
    if (strcmp(choices[i], lua_tostring(L, -1)) != 0) continue;
    lua_pop(L, 1);
    return i;
  }
  lua_pushliteral(L, "one of");
  for (int i = 0; choices[i]; i++) {
    lua_pushfstring(L, "%s \"%s\"", i ? "," : "", choices[i]);
    lua_concat(L, 2);
  }
  const char *expected = lua_pushfstring(L, "%s%s", lua_tostring(L, -1), besides);
  lua_pushvalue(L, -3);
  option_refuse(options, key, expected);
  return 0;
}

bool call_is_abandoned(const Context *context, lua_State *running, lua_State *coroutine,
                       lua_CFunction function) {
  lua_Debug frame;
  if (running != context->main_thread || !lua_checkstack(running, 1)) return false;
  for (int level = 0; coroutine == running && lua_getstack(running, level, &frame); level++) {
    lua_getinfo(running, "f", &frame);
    bool is_found = lua_tocfunction(running, -1) == function;
    lua_pop(running, 1);
    if (is_found) return false;
  }
  return true;
}

/*
 * The seed does not control when a finalizer runs, so a finalizer does not switch. An interrupt
 * that came meanwhile is due at once.
 */
void switch_threads(lua_State *L, const Context *context) {
  if (lua_gc(L, LUA_GCISRUNNING) < 0) return;
  simulation_switch(simulation_current());
  if (job_in(context)) job_switch(job_in(context), job_in(context)->running);
}

void *handle_check(lua_State *L, const Context *context, int index, Kind kind) {
  void *object = handle_test(L, context, index, kind);
  if (!object) luaL_typeerror(L, index, handle_type_name(kind));
  switch_point(L, context);
  return object;
}

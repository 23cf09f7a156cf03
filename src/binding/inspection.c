/* What the built-in scripts `explain` and `checks` need to see of values. Private. */
#include "binding/arguments.h"
#include "runtime/checks.h"
#include "transfer/builtin.h"
#include "transfer/explain.h"
#include "transfer/modules.h"
#include "transfer/origin.h"
#include "transfer/owners.h"
#include "transfer/shape.h"

#include <string.h>

static int explain(lua_State *L) {
  explain_push(L, context_of(L), 1);
  return 1;
}

/* (function, number) -> the upvalue's name, its value, and what identifies its variable */
static int upvalue(lua_State *L) {
  int number = (int)luaL_checkinteger(L, 2);
  const char *name = shape_is_lua_function(L, 1) ? lua_getupvalue(L, 1, number) : NULL;
  if (!name) return 0;
  lua_pushstring(L, name);
  lua_insert(L, -2);
  lua_pushlightuserdata(L, lua_upvalueid(L, 1, number));
  return 3;
}

static int where(lua_State *L) {
  lua_Debug info;
  if (!shape_is_lua_function(L, 1)) return 0;
  lua_settop(L, 1);
  lua_getinfo(L, ">S", &info);
  lua_pushfstring(L, "%s:%d", info.short_src, info.linedefined);
  return 1;
}

static int is_copy(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, (lua_istable(L, 1) || shape_is_lua_function(L, 1)) && !shape_weakness(L, 1) &&
                         origin_is_part_of_copy(L, context_of(L)));
  return 1;
}

/* (table) -> a digest of its entries, and its metatable */
static int contents(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushinteger(L, (lua_Integer)digest_contents(L, 1));
  return 1 + lua_getmetatable(L, 1);
}

/* A function's digest is the same in every state. A stand-in for a standard function has none. */
static int digest(lua_State *L) {
  lua_CFunction function = lua_tocfunction(L, 1);
  if (builtin_is_stand_in(context_of(L), function)) return 0;
  lua_pushinteger(L, (lua_Integer)(function ? digest_bytes(0, &function, sizeof function)
                                   : lua_isfunction(L, 1) ? digest_code(L, 1)
                                                          : digest_value(L, 1)));
  return 1;
}

static int loaded_modules(lua_State *L) {
  modules_index(L, context_of(L));
  lua_rawgeti(L, LUA_REGISTRYINDEX, context_of(L)->loaded);
  return 1;
}

/* (value) -> whether it is a table whose fields a module may keep settings in */
static int may_hold_settings(lua_State *L) {
  const Context *context = context_of(L);
  lua_pushboolean(L, lua_istable(L, 1) && lua_topointer(L, 1) != context->globals &&
                         !shape_weakness(L, 1) && owners_is_module_sized(L, 1));
  lua_pushboolean(L, owners_is_module(L, context, 1));
  return 2;
}

/* (module, package) -> whether the module is that package or lies in it */
static int is_in_package(lua_State *L) {
  size_t length;
  const char *module = luaL_checkstring(L, 1);
  const char *package = luaL_checklstring(L, 2, &length);
  lua_pushboolean(L, strncmp(module, package, length) == 0 &&
                         (module[length] == '\0' || module[length] == '.'));
  return 1;
}

static int report_check(lua_State *L) {
  checks_report(L, context_of(L), luaL_checkstring(L, 1), luaL_checkstring(L, 2));
  return 0;
}

INTERNAL_VARIABLE const luaL_Reg INSPECTION_FUNCTIONS[] = {{"explain", explain},
                                                           {"upvalue", upvalue},
                                                           {"where", where},
                                                           {"isCopy", is_copy},
                                                           {"contents", contents},
                                                           {"digest", digest},
                                                           {"loadedModules", loaded_modules},
                                                           {"mayHoldSettings", may_hold_settings},
                                                           {"isInPackage", is_in_package},
                                                           {"reportCheck", report_check},
                                                           {0}};

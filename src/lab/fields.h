/* Reads and writes the fields of the tables that pass between the lab's Lua and its C. */
#ifndef LAB_FIELDS_H
#define LAB_FIELDS_H

#include "lua_compat.h"
#include "platform/clock.h"

#include <stdbool.h>

/* Zero if absent. */
static inline double field_number(lua_State *L, int table, const char *key) {
  lua_getfield(L, table, key);
  double number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static inline bool field_is_set(lua_State *L, int table, const char *key) {
  lua_getfield(L, table, key);
  bool is_set = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return is_set;
}

static inline int field_option(lua_State *L, int table, const char *key,
                               const char *const names[]) {
  lua_getfield(L, table, key);
  int option = luaL_checkoption(L, -1, NULL, names);
  lua_pop(L, 1);
  return option;
}

static inline Nanos check_nanos(lua_State *L, int argument) {
  return nanos_from_seconds(luaL_checknumber(L, argument));
}

/* These two write to the table on top of the stack. */
static inline void field_set_number(lua_State *L, const char *key, double number) {
  lua_pushnumber(L, number);
  lua_setfield(L, -2, key);
}

static inline void field_set_integer(lua_State *L, const char *key, lua_Integer integer) {
  lua_pushinteger(L, integer);
  lua_setfield(L, -2, key);
}

/* Gives the userdata on top those methods, and `release`, if any, to finalize and to close it. */
static inline void field_give_type(lua_State *L, const char *name, const luaL_Reg *methods,
                                   lua_CFunction release) {
  if (luaL_newmetatable(L, name)) {
    if (release) luaL_setfuncs(L, (luaL_Reg[]){{"__gc", release}, {"__close", release}, {0}}, 0);
    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
}

#endif

/* Reads and writes the fields of the tables that pass between the lab's Lua and its C. */
#ifndef LAB_FIELDS_H
#define LAB_FIELDS_H

#include "lua_compat.h"

/* Zero if absent. */
static inline double field_number(lua_State *L, int table, const char *key) {
  lua_getfield(L, table, key);
  double number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static inline int field_option(lua_State *L, int table, const char *key,
                               const char *const names[]) {
  lua_getfield(L, table, key);
  int option = luaL_checkoption(L, -1, NULL, names);
  lua_pop(L, 1);
  return option;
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

#endif

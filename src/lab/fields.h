/* Reads and writes the fields of the tables that pass between the lab's Lua and its C. */
#ifndef LAB_FIELDS_H
#define LAB_FIELDS_H

#include "lua_compat.h"
#include "platform/clock.h"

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

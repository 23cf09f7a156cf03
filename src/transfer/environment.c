#include "transfer/environment.h"

/* A projection's metamethods have its rules and the globals as their upvalues. */
static int read_by_rule(lua_State *L) {
  lua_settop(L, 2);
  lua_pushvalue(L, 2);
  int rule = lua_rawget(L, lua_upvalueindex(1));
  if (rule == LUA_TSTRING) return lua_error(L);
  if (rule == LUA_TNIL) return 1;
  lua_pop(L, 1);
  lua_gettable(L, lua_upvalueindex(2));
  return 1;
}

static int write_by_rule(lua_State *L) {
  lua_settop(L, 3);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushvalue(L, 2);
  bool falls_back = lua_rawget(L, lua_upvalueindex(1)) == LUA_TBOOLEAN &&
                    lua_rawgeti(L, lua_upvalueindex(1), RULE_FOR_WRITES) != LUA_TNIL;
  lua_settop(L, 3);
  if (falls_back)
    lua_settable(L, lua_upvalueindex(2));
  else
    lua_rawset(L, 1);
  return 0;
}

void environment_push_projection(lua_State *L) {
  static const luaL_Reg METAMETHODS[] = {
      {"__index", read_by_rule}, {"__newindex", write_by_rule}, {0}};
  lua_newtable(L);
  lua_createtable(L, 0, 2);
  lua_newtable(L);
  lua_pushglobaltable(L);
  luaL_setfuncs(L, METAMETHODS, 2);
  lua_setmetatable(L, -2);
}

bool environment_push_rules(lua_State *L, int index) {
  if (luaL_getmetafield(L, index, "__index") == LUA_TNIL) return false;
  bool is_projection = lua_tocfunction(L, -1) == read_by_rule;
  if (is_projection) {
    lua_getupvalue(L, -1, 1);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
  return is_projection;
}

/*
 * The module spec_plugin, which leaves the address of its code behind, as a thread or a hook would.
 */
#include <lauxlib.h>
#include <lua.h>

static int count_calls(void) {
  static int calls;
  return ++calls;
}

/* The module is that address, as a string. */
int luaopen_spec_plugin(lua_State *L) {
  int (*function)(void) = count_calls;
  lua_pushlstring(L, (const char *)&function, sizeof function);
  return 1;
}

/* ---- A module such as a host has built in: no searcher finds it. ---- */

static int new_counter(lua_State *L) {
  *(lua_Integer *)lua_newuserdatauv(L, sizeof(lua_Integer), 0) = luaL_checkinteger(L, 1);
  luaL_setmetatable(L, "spec.Counter");
  return 1;
}

static int next_count(lua_State *L) {
  lua_pushinteger(L, ++*(lua_Integer *)luaL_checkudata(L, 1, "spec.Counter"));
  return 1;
}

static int add_upvalue(lua_State *L) {
  lua_pushinteger(L, luaL_checkinteger(L, 1) + lua_tointeger(L, lua_upvalueindex(1)));
  return 1;
}

static int twice(lua_State *L) { return lua_pushinteger(L, 2 * luaL_checkinteger(L, 1)), 1; }

int open_built_in(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {{"newCounter", new_counter}, {"twice", twice}, {0}};
  luaL_newmetatable(L, "spec.Counter");
  lua_pushcfunction(L, next_count);
  lua_setfield(L, -2, "__call");
  luaL_newlib(L, FUNCTIONS);
  lua_pushinteger(L, 10);
  lua_pushcclosure(L, add_upvalue, 1);
  lua_setfield(L, -2, "addTen");
  lua_pushinteger(L, 7);
  lua_setfield(L, -2, "SEVEN");
  return 1;
}

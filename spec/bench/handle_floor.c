/*
 * The least that any submit and get can cost through Lua's public API: a handle with a finalizer
 * and a weak slot, and a record of the task. No thread runs anything.
 */
#include <lauxlib.h>
#include <lua.h>
#include <stdlib.h>
#include <string.h>

#define RECORD_BYTES 144

static int finalize(lua_State *L) {
  free(*(void **)lua_touserdata(L, 1));
  return 0;
}

static int get(lua_State *L) {
  lua_pushinteger(L, **(char **)lua_touserdata(L, 1));
  return 1;
}

static int submit(lua_State *L) {
  static lua_Integer slot;
  void **handle = lua_newuserdatauv(L, sizeof *handle, 0);
  if (!(*handle = malloc(RECORD_BYTES))) return luaL_error(L, "not enough memory");
  memset(*handle, 1, RECORD_BYTES);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_rawseti(L, lua_upvalueindex(2), ++slot);
  return 1;
}

int luaopen_handle_floor(lua_State *L) {
  static const luaL_Reg METHODS[] = {{"get", get}, {"__gc", finalize}, {0}};
  luaL_newlib(L, METHODS);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  if (luaL_dostring(L, "return setmetatable({}, { __mode = 'v' })")) return lua_error(L);
  lua_pushcclosure(L, submit, 2);
  return 1;
}

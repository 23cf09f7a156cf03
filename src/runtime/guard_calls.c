/* A worker's pcall, xpcall and load, which do not hold an interrupt back. */
#include "runtime/interrupt.h"

static Context *context_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

/* Everything from `first` up is a result, and the first of them is already `true`. */
static int finish_call(lua_State *L, int status, lua_KContext strikes, int first) {
  if (status == LUA_OK || status == LUA_YIELD) return lua_gettop(L) - first + 1;
  interrupt_pass_on(L, context_of(L), (unsigned)strikes);
  lua_pushboolean(L, false);
  lua_insert(L, -2);
  return 2;
}

static int finish_pcall(lua_State *L, int status, lua_KContext strikes) {
  return finish_call(L, status, strikes, 1);
}

static int finish_xpcall(lua_State *L, int status, lua_KContext strikes) {
  return finish_call(L, status, strikes, 2);
}

static int guarded_pcall(lua_State *L) {
  lua_KContext strikes = (lua_KContext)interrupt_strikes(context_of(L));
  luaL_checkany(L, 1);
  lua_pushboolean(L, true);
  lua_insert(L, 1);
  int status = lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, strikes, finish_pcall);
  return finish_pcall(L, status, strikes);
}

/* A handler called for the hook's error would run inside the hook, where nothing can stop it. */
static int handle_unless_interrupted(lua_State *L) {
  if (interrupt_strikes(context_of(L)) != lua_tointeger(L, lua_upvalueindex(3))) return 1;
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

static int guarded_xpcall(lua_State *L) {
  lua_KContext strikes = (lua_KContext)interrupt_strikes(context_of(L));
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 2);
  lua_pushinteger(L, strikes);
  lua_pushcclosure(L, handle_unless_interrupted, 3);
  lua_pushboolean(L, true);
  lua_replace(L, 2);
  lua_insert(L, 1);
  lua_pushvalue(L, 2);
  lua_copy(L, 3, 2);
  lua_replace(L, 3);
  int status = lua_pcallk(L, lua_gettop(L) - 3, LUA_MULTRET, 1, strikes, finish_xpcall);
  return finish_xpcall(L, status, strikes);
}

/* `load` catches the errors of a reader function. */
static int guarded_load(lua_State *L) {
  unsigned strikes = interrupt_strikes(context_of(L));
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  interrupt_pass_on(L, context_of(L), strikes);
  return lua_gettop(L);
}

bool guard_is_protected_call(lua_CFunction function) {
  return function == guarded_pcall || function == guarded_xpcall;
}

void guard_base_library(lua_State *L, Context *context) {
  static const luaL_Reg CALLS[] = {{"pcall", guarded_pcall}, {"xpcall", guarded_xpcall}, {0}};
  lua_pushlightuserdata(L, context);
  luaL_setfuncs(L, CALLS, 1);
  lua_pushlightuserdata(L, context);
  lua_getfield(L, -2, "load");
  lua_pushcclosure(L, guarded_load, 2);
  lua_setfield(L, -2, "load");
}

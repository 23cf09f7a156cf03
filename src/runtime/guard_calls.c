/* A worker's pcall, xpcall and load, which do not hold an interrupt back. */
#include "runtime/interrupt.h"

static Context *context_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

/* Everything from `first` up is a result, and the first of them is already `true`. */
static int finish_call(lua_State *L, int status, lua_KContext mark, int first) {
  if (status == LUA_OK || status == LUA_YIELD) return lua_gettop(L) - first + 1;
  interrupt_pass_on(L, context_of(L), (size_t)mark);
  lua_pushboolean(L, false);
  lua_insert(L, -2);
  return 2;
}

static int finish_pcall(lua_State *L, int status, lua_KContext mark) {
  return finish_call(L, status, mark, 1);
}

static int finish_xpcall(lua_State *L, int status, lua_KContext mark) {
  return finish_call(L, status, mark, 2);
}

static int guarded_pcall(lua_State *L) {
  lua_KContext mark = (lua_KContext)interrupt_mark(context_of(L));
  luaL_checkany(L, 1);
  lua_pushboolean(L, true);
  lua_insert(L, 1);
  int status = lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, mark, finish_pcall);
  return finish_pcall(L, status, mark);
}

static int has_struck_since(lua_State *L) {
  lua_pushboolean(L, interrupt_struck_since(context_of(L), (size_t)lua_tointeger(L, 1)));
  return 1;
}

/*
 * A handler called for the hook's error would run inside the hook, where nothing can stop it. The
 * wrapper is Lua for the sake of the tail call, which leaves the handler its usual stack levels.
 */
static void push_handler_wrapper(lua_State *L) {
  static const char SOURCE[] = "local struck = ... return function(handler, mark) "
                               "return function(err) if struck(mark) then return err end "
                               "return handler(err) end end";
  if (lua_isnil(L, lua_upvalueindex(2))) {
    if (luaL_loadbufferx(L, SOURCE, sizeof SOURCE - 1, "=xpcall", "t") != LUA_OK) lua_error(L);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, has_struck_since, 1);
    lua_call(L, 1, 1);
    lua_replace(L, lua_upvalueindex(2));
  }
  lua_pushvalue(L, lua_upvalueindex(2));
}

static int guarded_xpcall(lua_State *L) {
  lua_KContext mark = (lua_KContext)interrupt_mark(context_of(L));
  luaL_checktype(L, 2, LUA_TFUNCTION);
  push_handler_wrapper(L);
  lua_pushvalue(L, 2);
  lua_pushinteger(L, mark);
  lua_call(L, 2, 1);
  lua_pushboolean(L, true);
  lua_replace(L, 2);
  lua_insert(L, 1);
  lua_pushvalue(L, 2);
  lua_copy(L, 3, 2);
  lua_replace(L, 3);
  int status = lua_pcallk(L, lua_gettop(L) - 3, LUA_MULTRET, 1, mark, finish_xpcall);
  return finish_xpcall(L, status, mark);
}

/* `load` catches the errors of a reader function. */
static int guarded_load(lua_State *L) {
  size_t mark = interrupt_mark(context_of(L));
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  interrupt_pass_on(L, context_of(L), mark);
  return lua_gettop(L);
}

bool guard_is_protected_call(lua_CFunction function) {
  return function == guarded_pcall || function == guarded_xpcall;
}

void guard_base_library(lua_State *L, Context *context) {
  static const luaL_Reg CALLS[] = {{"pcall", guarded_pcall}, {"xpcall", guarded_xpcall}, {0}};
  lua_pushlightuserdata(L, context);
  lua_pushnil(L);
  luaL_setfuncs(L, CALLS, 2);
  lua_pushlightuserdata(L, context);
  lua_getfield(L, -2, "load");
  lua_pushcclosure(L, guarded_load, 2);
  lua_setfield(L, -2, "load");
}

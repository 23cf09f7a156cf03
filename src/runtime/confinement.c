#include "runtime/confinement.h"

/* package.searchers begins with those for package.preload and for Lua files. */
#define SEARCHERS_WITHOUT_C 2

static void remove_field(lua_State *L, const char *name) {
  lua_pushnil(L);
  lua_setfield(L, -2, name);
}

static void remove_c_loaders(lua_State *L) {
  remove_field(L, "loadlib");
  lua_getfield(L, -1, "searchers");
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > SEARCHERS_WITHOUT_C; i--) {
    lua_pushnil(L);
    lua_rawseti(L, -2, i);
  }
}

void confinement_apply(lua_State *L, State *state) {
  Context *context = state->context;
  int top = lua_gettop(L);
  context->is_confined = true;
  if (lua_getglobal(L, LUA_LOADLIBNAME) == LUA_TTABLE) remove_c_loaders(L);
  if (lua_getglobal(L, LUA_IOLIBNAME) == LUA_TNIL) {
    lua_pushglobaltable(L);
    remove_field(L, "dofile");
    remove_field(L, "loadfile");
  }
  lua_settop(L, top);
  if (!state->blueprint->memory_limit) return;
  if (!(state->memory.account = account_new())) raise_no_memory(L);
  context->pacing.account = state->memory.account;
  context->pacing.has_refused = &state->memory.has_refused;
}

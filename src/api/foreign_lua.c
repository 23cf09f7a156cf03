#include "api/foreign_lua.h"

#include "platform/memory.h"

#include <string.h>

/* A host may replace some of these, so it takes a majority, and none that is our Lua's. */
static const char *const WITNESSES[] = {"next", "rawequal", "rawlen", "select", "type"};
#define WITNESS_COUNT (sizeof WITNESSES / sizeof *WITNESSES)

/* Only reads, since another Lua's state is not ours to allocate in. */
static void find_witnesses(lua_State *L, lua_CFunction found[WITNESS_COUNT]) {
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_istable(L, -2) && lua_next(L, -2); lua_pop(L, 1))
    for (size_t i = 0; i < WITNESS_COUNT && lua_type(L, -2) == LUA_TSTRING; i++)
      if (strcmp(lua_tostring(L, -2), WITNESSES[i]) == 0) found[i] = lua_tocfunction(L, -1);
}

bool is_foreign_lua(lua_State *L) {
  lua_CFunction theirs[WITNESS_COUNT] = {0}, ours[WITNESS_COUNT] = {0};
  lua_State *pristine = compat_new_state(memory_resize_for_lua, NULL);
  if (!pristine) return false;
  lua_pushcfunction(pristine, luaopen_base);
  bool has_base = lua_pcall(pristine, 0, 0, 0) == LUA_OK;
  find_witnesses(pristine, ours);
  lua_close(pristine);
  int top = lua_gettop(L);
  find_witnesses(L, theirs);
  lua_settop(L, top);
  size_t strangers = 0;
  for (size_t i = 0; i < WITNESS_COUNT; i++) {
    if (theirs[i] == ours[i]) return false;
    strangers += theirs[i] != NULL;
  }
  return has_base && strangers > WITNESS_COUNT / 2;
}

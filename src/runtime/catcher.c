#include "runtime/catcher.h"

#include "platform/memory.h"

typedef struct {
  void (*function)(void *);
  void *argument;
  bool has_begun;
} CaughtCall;

static int call_caught(lua_State *L) {
  CaughtCall *call = lua_touserdata(L, 1);
  call->has_begun = true;
  call->function(call->argument);
  return 0;
}

/* Without memory for the state, the function runs unprotected. */
bool catcher_protect(Catcher *catcher, void (*function)(void *), void *argument) {
  CaughtCall call = {function, argument, false};
  lua_State *L = catcher ? catcher->spare : NULL;
  bool has_returned = false;
  if (L) catcher->spare = NULL;
  if (L || (L = compat_new_state(memory_resize_for_lua, NULL))) {
    lua_pushcfunction(L, call_caught);
    lua_pushlightuserdata(L, &call);
    has_returned = lua_pcall(L, 1, 0, 0) == LUA_OK;
    if (has_returned && catcher && !catcher->spare)
      catcher->spare = L;
    else
      lua_close(L);
  }
  if (!call.has_begun) function(argument);
  return has_returned || !call.has_begun;
}

void catcher_free(Catcher *catcher) {
  if (catcher->spare) lua_close(catcher->spare);
  catcher->spare = NULL;
}

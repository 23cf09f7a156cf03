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

static lua_State *take_spare_state(Catcher *catcher) {
  lua_State *L = NULL;
  for (int i = 0; catcher && !L && i < CATCHER_SPARES; i++)
    if (catcher->spares[i]) L = atomic_exchange(&catcher->spares[i], NULL);
  return L;
}

static bool keep_spare_state(Catcher *catcher, lua_State *L) {
  for (int i = 0; catcher && i < CATCHER_SPARES; i++) {
    lua_State *none = NULL;
    if (atomic_compare_exchange_strong(&catcher->spares[i], &none, L)) return true;
  }
  return false;
}

/* Without memory for the state, the function runs unprotected. */
bool catcher_protect(Catcher *catcher, void (*function)(void *), void *argument) {
  CaughtCall call = {function, argument, false};
  lua_State *L = take_spare_state(catcher);
  bool has_returned = false;
  if (L || (L = compat_new_state(memory_resize_for_lua, NULL))) {
    lua_pushcfunction(L, call_caught);
    lua_pushlightuserdata(L, &call);
    has_returned = lua_pcall(L, 1, 0, 0) == LUA_OK;
    if (!has_returned || !keep_spare_state(catcher, L)) lua_close(L);
  }
  if (!call.has_begun) function(argument);
  return has_returned || !call.has_begun;
}

void catcher_free(Catcher *catcher) {
  for (lua_State *L; (L = take_spare_state(catcher));) lua_close(L);
}

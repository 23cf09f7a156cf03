#include "context/lingering.h"

/* It is under its own address too, since a closing state must find every one (handle.h). */
static void file_lingering(lua_State *L, Context *context) {
  Lingering *lingering = lua_touserdata(L, -1);
  lua_getiuservalue(L, -1, 1);
  const char *bytes = lua_tostring(L, -1);
  lua_pop(L, 1);
  context_file_at(L, context, TABLE_LINGERING, lingering);
  context_file_at(L, context, TABLE_LINGERING, lingering->handle.object);
  if (bytes) context_file_at(L, context, TABLE_LINGERING, bytes);
}

/* If filing raises, the handle stays unused, so that its finalizer lets go without allocating. */
void lingering_file(lua_State *L, Context *context) {
  file_lingering(L, context);
  lingering_use(lua_touserdata(L, -1));
}

static int finalize_lingering(lua_State *L) {
  Context *context = context_find(L);
  Lingering *lingering = lua_touserdata(L, 1);
  if (lingering->is_used && lingering->handle.object && !context->is_closed) {
    lingering->is_used = false;
    lua_getmetatable(L, 1);
    lua_setmetatable(L, 1); /* so that it is finalized again */
    file_lingering(L, context);
  } else {
    object_release(lingering->handle.object);
    lingering->handle.object = NULL;
  }
  return 0;
}

Lingering *lingering_new(lua_State *L, Context *context) {
  static const char METATABLE_KEY = 0;
  context_check_open(L, context);
  luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
  Lingering *lingering = lua_newuserdatauv(L, sizeof *lingering, 1);
  *lingering = (Lingering){.is_used = false};
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &METATABLE_KEY) == LUA_TNIL) {
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalize_lingering);
    lua_setfield(L, -2, "__gc");
    lua_copy(L, -1, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &METATABLE_KEY);
  }
  lua_setmetatable(L, -2);
  pacing_before_handle(L, &context->pacing);
  return lingering;
}

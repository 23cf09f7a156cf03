#include "context/lingering.h"

static void file_lingering(lua_State *L, Context *context) {
  Lingering *lingering = lua_touserdata(L, -1);
  lua_getiuservalue(L, -1, 1);
  const char *bytes = lua_tostring(L, -1);
  lua_pop(L, 1);
  context_file_at(L, context, TABLE_LINGERING, lingering->handle.object);
  if (bytes) context_file_at(L, context, TABLE_LINGERING, bytes);
}

void *lingering_fill(lua_State *L, Context *context, void *object) {
  if (!object || !map_count_up(&context->lingering_counts, (uintptr_t)object)) {
    object_release(object);
    raise_no_memory(L);
  }
  ((Lingering *)lua_touserdata(L, -1))->handle.object = object;
  file_lingering(L, context);
  return object;
}

static int finalize_lingering(lua_State *L) {
  Context *context = context_find(L);
  Lingering *lingering = lua_touserdata(L, 1);
  if (!lingering->handle.object) return 0;
  if (lingering->is_used) {
    lingering->is_used = false;
    lua_getmetatable(L, 1);
    lua_setmetatable(L, 1); /* so that it is finalized again */
    file_lingering(L, context);
  } else {
    map_count_down(&context->lingering_counts, (uintptr_t)lingering->handle.object);
    object_release(lingering->handle.object);
    lingering->handle.object = NULL;
  }
  return 0;
}

void lingering_new(lua_State *L, Context *context) {
  static const char METATABLE_KEY = 0;
  context_check_open(L, context);
  luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
  Lingering *lingering = lua_newuserdatauv(L, sizeof *lingering, 1);
  *lingering = (Lingering){.is_used = true};
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &METATABLE_KEY) == LUA_TNIL) {
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalize_lingering);
    lua_setfield(L, -2, "__gc");
    lua_copy(L, -1, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &METATABLE_KEY);
  }
  lua_setmetatable(L, -2);
  /* A weak key outlasts finalization, so lingering_release_all finds every handle that exists. */
  lua_pushboolean(L, true);
  context_set(L, context, TABLE_LINGERERS, -2);
  pacing_before_handle(L, &context->pacing);
}

static void release_counted(MapEntry entry) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a Map's keys are numbers */
  while (entry.value-- > 0) object_release((void *)(uintptr_t)entry.key);
}

/*
 * The references are released by their counts, since a closing state finalizes no handle twice, and
 * frees such a handle unannounced if memory runs out.
 */
void lingering_release_all(lua_State *L, Context *context) {
  context_push(L, context, TABLE_LINGERERS);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    ((Lingering *)lua_touserdata(L, -2))->handle.object = NULL;
  lua_pop(L, 1);
  map_each(&context->lingering_counts, release_counted);
  map_clear(&context->lingering_counts);
}

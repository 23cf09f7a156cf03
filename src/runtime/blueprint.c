#include "runtime/blueprint.h"

#include "context/handle.h"
#include "transfer/modules.h"
#include "transfer/search.h"

void blueprint_drop_hooks(Blueprint *blueprint) {
  message_release(blueprint->hooks);
  message_release(blueprint->terminated);
  blueprint->hooks = blueprint->terminated = NULL;
}

static void blueprint_clear(Object *object) {
  Blueprint *blueprint = (Blueprint *)object;
  blueprint_drop_hooks(blueprint);
  message_release(blueprint->priority);
  map_clear(&blueprint->reported_places);
  catcher_free(&blueprint->catcher);
  object_release(blueprint->search);
  object_release(blueprint->embedding);
}

static const ObjectType BLUEPRINT = {KIND_OPAQUE, true, .clear = blueprint_clear};

Blueprint *blueprint_new(lua_State *L, Context *context, bool warns) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Blueprint *blueprint = handle_fill(L, box, object_new(&BLUEPRINT, sizeof *blueprint));
  blueprint->library = context->library;
  blueprint->embedding = object_retain(context->embedding);
  blueprint->libraries = ALL_LIBRARIES;
  blueprint->warns = warns;
  modules_rescan(L, context);
  search_invalidate(context);
  blueprint->search = object_retain(search_current(L, context, true));
  return blueprint;
}

void blueprint_apply(lua_State *L, Context *context, const Blueprint *blueprint) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, blueprint->library->open);
  lua_setfield(L, -2, MODULE_NAME);
  lua_pop(L, 1);
  search_adopt(L, context, blueprint->search);
  modules_watch(L, context);
}

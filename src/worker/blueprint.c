#include "worker/blueprint.h"

#include "platform/memory.h"
#include "state/handle.h"
#include "values/modules.h"
#include "values/search.h"

/* ---- Catcher ---- */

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

/* ---- Blueprint ---- */

Message *blueprint_share_hooks(Blueprint *blueprint) {
  mutex_lock(&blueprint->lock, LOCK_LEAF);
  Message *hooks = blueprint->hooks ? message_share(blueprint->hooks) : NULL;
  mutex_unlock(&blueprint->lock);
  return hooks;
}

void blueprint_drop_hooks(Blueprint *blueprint) {
  mutex_lock(&blueprint->lock, LOCK_LEAF);
  Message *hooks = blueprint->hooks;
  blueprint->hooks = NULL;
  mutex_unlock(&blueprint->lock);
  message_release(hooks);
  message_release(blueprint->terminated);
  blueprint->terminated = NULL;
}

static void blueprint_clear(Object *object) {
  Blueprint *blueprint = (Blueprint *)object;
  blueprint_drop_hooks(blueprint);
  message_release(blueprint->priority);
  map_clear(&blueprint->reported_places);
  catcher_free(&blueprint->catcher);
  account_close(blueprint->account);
  object_release(blueprint->reporter);
  object_release(blueprint->search);
  object_release(blueprint->embedding);
}

static const ObjectType BLUEPRINT = {KIND_OPAQUE, .survives_fork = true, .clear = blueprint_clear};

Blueprint *blueprint_new(lua_State *L, Context *context, bool warns) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Blueprint *blueprint = handle_fill(L, box, object_new(&BLUEPRINT, sizeof *blueprint));
  blueprint->library = context->library;
  blueprint->embedding = object_retain(context->embedding);
  blueprint->libraries = ALL_LIBRARIES;
  blueprint->seed = layout_seed_of(context->main_thread);
  blueprint->warns = warns;
  modules_rescan(L, context);
  search_invalidate(context);
  blueprint->search = object_retain(search_current(L, context, true));
  return blueprint;
}

Blueprint *blueprint_copy(const Blueprint *blueprint, const Message *hooks) {
  Blueprint *copy = object_new(&BLUEPRINT, sizeof *copy);
  if (!copy) return NULL;
  copy->library = blueprint->library;
  copy->embedding = object_retain(blueprint->embedding);
  copy->libraries = blueprint->libraries;
  copy->seed = blueprint->seed;
  copy->memory_limit = blueprint->memory_limit;
  copy->is_confined = blueprint->is_confined;
  copy->has_hooks = blueprint->has_hooks;
  copy->has_on_error = blueprint->has_on_error;
  copy->only_reports = true;
  copy->warns = blueprint->warns;
  copy->search = object_retain(blueprint->search);
  copy->hooks = message_share(hooks);
  return copy;
}

void blueprint_apply(lua_State *L, Context *context, const Blueprint *blueprint) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, blueprint->library->open);
  lua_setfield(L, -2, MODULE_NAME);
  lua_pop(L, 1);
  search_adopt(L, context, blueprint->search);
  modules_watch(L, context);
}

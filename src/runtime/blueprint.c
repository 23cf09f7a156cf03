#include "runtime/blueprint.h"

#include "transfer/decode.h"
#include "transfer/encode.h"
#include "transfer/error.h"
#include "transfer/handle.h"

static const char *const PATH_FIELDS[] = {"path", "cpath"};

void blueprint_drop_hooks(Blueprint *blueprint) {
  message_release(blueprint->hooks);
  message_release(blueprint->terminated);
  blueprint->hooks = blueprint->terminated = NULL;
}

static void blueprint_clear(Object *object) {
  Blueprint *blueprint = (Blueprint *)object;
  blueprint_drop_hooks(blueprint);
  message_release(blueprint->paths);
  message_release(blueprint->priority);
  for (size_t i = 0; i < blueprint->preload_count; i++) message_release(blueprint->preloads[i]);
  object_release(blueprint->embedding);
}

static const ObjectType BLUEPRINT = {KIND_OPAQUE, true, blueprint_clear};

/* Decodes the loader only when it is needed, since its upvalues may require other modules. */
static int load_inherited(lua_State *L) {
  int count = lua_gettop(L);
  decode(L, context_find(L), lua_touserdata(L, lua_upvalueindex(1)));
  lua_insert(L, 1);
  lua_pop(L, 1);
  lua_call(L, count, LUA_MULTRET);
  return lua_gettop(L);
}

static int encode_loader(lua_State *L) {
  Roots roots = {.noun = "loader", .loaded = lua_tostring(L, 1)};
  lua_pushlightuserdata(L, encode_message(L, context_find(L), 1, 2, &roots));
  return 1;
}

/* With a name and a loader on top. One that cannot cross is left out, as a C loader is. */
static Message *inherit_loader(lua_State *L, const Context *context) {
  if (lua_type(L, -2) != LUA_TSTRING || !lua_isfunction(L, -1)) return NULL;
  if (lua_tocfunction(L, -1) == load_inherited) {
    lua_getupvalue(L, -1, 1);
    return message_share(lua_touserdata(L, -1));
  }
  if (lua_iscfunction(L, -1)) return NULL;
  lua_pushcfunction(L, encode_loader);
  lua_pushvalue(L, -3);
  lua_pushvalue(L, -3);
  if (lua_pcall(L, 2, 1, 0) == LUA_OK) return lua_touserdata(L, -1);
  if (!error_is(L, context, -1, "transfer")) lua_error(L);
  return NULL;
}

static void inherit_paths(lua_State *L, Context *context, Blueprint *blueprint) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (lua_getfield(L, -1, LUA_LOADLIBNAME) != LUA_TTABLE) return;
  int package = lua_gettop(L);
  for (int i = 0; i < 2; i++) lua_getfield(L, package, PATH_FIELDS[i]);
  blueprint->paths = encode_message(L, context, package + 1, 2, &(Roots){.names = PATH_FIELDS});
}

Blueprint *blueprint_new(lua_State *L, Context *context) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  int preload = lua_gettop(L);
  size_t most = 0;
  for (lua_pushnil(L); lua_next(L, preload); lua_pop(L, 1)) most++;
  Blueprint *blueprint =
      handle_fill(L, box, object_new(&BLUEPRINT, sizeof *blueprint + most * sizeof(Message *)));
  blueprint->library = context->library;
  blueprint->embedding = object_retain(context->embedding);
  blueprint->libraries = ALL_LIBRARIES;
  for (lua_pushnil(L); blueprint->preload_count < most && lua_next(L, preload);
       lua_settop(L, preload + 1)) {
    Message *loader = inherit_loader(L, context);
    if (loader) blueprint->preloads[blueprint->preload_count++] = loader;
  }
  inherit_paths(L, context, blueprint);
  lua_settop(L, preload - 1);
  return blueprint;
}

void blueprint_apply(lua_State *L, const Blueprint *blueprint) {
  int top = lua_gettop(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, blueprint->library->open);
  lua_setfield(L, -2, MODULE_NAME);
  for (size_t i = 0; i < blueprint->preload_count; i++) {
    size_t length;
    const char *name = decode_text(blueprint->preloads[i], &length);
    lua_pushlstring(L, name, length);
    lua_pushlightuserdata(L, blueprint->preloads[i]);
    lua_pushcclosure(L, load_inherited, 1);
    lua_rawset(L, -3);
  }
  if (blueprint->paths && lua_getglobal(L, LUA_LOADLIBNAME) == LUA_TTABLE) {
    decode(L, context_find(L), blueprint->paths);
    for (int i = 1; i >= 0; i--) lua_setfield(L, top + 2, PATH_FIELDS[i]);
  }
  lua_settop(L, top);
}

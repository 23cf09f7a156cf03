#include "transfer/search.h"

#include "transfer/decode.h"
#include "transfer/encode.h"
#include "transfer/handle.h"
#include "transfer/owners.h"
#include "transfer/search_paths.h"
#include "transfer/search_settings.h"
#include "transfer/shape.h"

static void search_clear(Object *object) {
  Search *search = (Search *)object;
  message_release(search->paths);
  for (size_t i = 0; i < search->count; i++) {
    message_release(search->finders[i].function);
    message_release(search->finders[i].makers);
    object_release(search->finders[i].module);
  }
}

const ObjectType SEARCH_TYPE = {KIND_OPAQUE, true, search_clear};

/* Adds the function on top, unless it is a C function or the settings are full. */
static Finder *add_finder(lua_State *L, Context *context, Search *search, size_t most) {
  static const char *const NAME[] = {"searcher"};
  static const Roots ROOTS = {
      .names = NAME, .called = 1, .has_new_spares = true, .has_module_spares = true};
  const Finder *inherited = search_proxied_finder(L);
  if (search->count == most || (!inherited && (lua_iscfunction(L, -1) || !lua_topointer(L, -1))))
    return NULL;
  Message *function = inherited ? inherited->function : NULL;
  lua_pushvalue(L, -1);
  if (!inherited) function = parcel_message(encode_or_excuse(L, context, 1, &ROOTS));
  Finder *finder = &search->finders[search->count++];
  finder->function = message_share(function);
  if (inherited && inherited->makers) finder->makers = message_share(inherited->makers);
  lua_pop(L, 1);
  return finder;
}

/* A loader that cannot cross is left out, as a C loader is. */
static void add_loaders(lua_State *L, Context *context, Search *search, size_t most, int preload) {
  for (lua_pushnil(L); lua_next(L, preload); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING || !lua_isfunction(L, -1)) continue;
    Finder *finder = add_finder(L, context, search, most);
    size_t length;
    if (finder && decode_excuse(finder->function, &length)) {
      message_release(finder->function);
      search->count--;
    } else if (finder && !(finder->module = blob_new(lua_tostring(L, -2), lua_rawlen(L, -2)))) {
      raise_no_memory(L);
    }
  }
}

static bool exports_from(lua_State *L, const Context *context, int module, const void *chunk) {
  int top = lua_gettop(L);
  bool exports = false;
  if (!lua_istable(L, module) || !owners_is_module(L, context, module) ||
      shape_count(L, module, MOST_MODULE_FIELDS) > MOST_MODULE_FIELDS)
    return false;
  for (lua_pushnil(L); !exports && lua_next(L, module); lua_pop(L, 1))
    exports = shape_is_lua_function(L, -1) && shape_chunk_of(L, -1) == chunk &&
              owners_has(L, context, -1);
  lua_settop(L, top);
  return exports;
}

/*
 * The searcher on top may belong to an inner module of a compiler, which only the compiler's main
 * module sets up. So its makers are all the modules that export a function from its chunk.
 */
static Message *copy_makers(lua_State *L, Context *context) {
  const void *chunk = shape_chunk_of(L, -1);
  lua_newtable(L);
  int makers = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, makers + 1); lua_settop(L, makers + 2)) {
    if (lua_type(L, -2) != LUA_TSTRING || !exports_from(L, context, makers + 3, chunk)) continue;
    lua_pushvalue(L, makers + 2);
    shape_insert_sorted(L, makers);
  }
  Message *message = encode_message(L, context, makers, 1, &RESULT_ROOTS);
  lua_settop(L, makers - 1);
  return message;
}

/* Pushes a copy of the list of searchers. */
static void add_searchers(lua_State *L, Context *context, Search *search, size_t most, int list) {
  int place = 0;
  lua_newtable(L);
  for (lua_Integer i = 1; lua_istable(L, list) && lua_rawgeti(L, list, i); i++) {
    search->has_own_searchers |= !lua_iscfunction(L, -1);
    Finder *finder = add_finder(L, context, search, most);
    if (finder && shape_is_lua_function(L, -1)) finder->makers = copy_makers(L, context);
    if (finder)
      finder->place = place;
    else
      place++;
    lua_rawseti(L, -2, i);
  }
  if (lua_istable(L, list)) lua_pop(L, 1);
}

/* Replaces a list of paths with the fields to watch. */
static void make_watched(lua_State *L, const Context *context, int package) {
  int list = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_Integer length = (lua_Integer)lua_rawlen(L, list);
  for (lua_Integer i = 1; i <= length; i += 3) {
    lua_rawgeti(L, list, i);
    lua_rawget(L, list + 1);
    lua_rawseti(L, list, i);
  }
  lua_settop(L, list);
  if (!lua_istable(L, package) || !shape_has_field(L, package, "searchers")) return;
  lua_pushvalue(L, package);
  lua_rawseti(L, list, length + 1);
  lua_pushliteral(L, "searchers");
  lua_rawseti(L, list, length + 2);
  shape_push_field(L, package, "searchers");
  lua_rawseti(L, list, length + 3);
}

/* Adds to the list on top. The loader of a loaded module matters only if that is loaded anew. */
static void watch_loaders(lua_State *L, const Context *context, int preload) {
  int list = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, preload); lua_settop(L, list + 2)) {
    lua_pushvalue(L, -2);
    if (lua_rawget(L, list + 1) != LUA_TNIL || !shape_is_lua_function(L, list + 3)) continue;
    const int items[] = {preload, list + 2, list + 3};
    for (int i = 0; i < 3; i++) {
      lua_pushvalue(L, items[i]);
      lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
    }
  }
  lua_settop(L, list);
}

static void copy_settings(lua_State *L, Context *context) {
  static const Roots PATHS = {.noun = "search path"};
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  int package = lua_gettop(L) + 1;
  int searchers = package + 1;
  int preload = package + 2;
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  shape_push_field(L, -1, LUA_LOADLIBNAME);
  lua_replace(L, package);
  if (lua_istable(L, package)) shape_push_field(L, package, "searchers");
  lua_settop(L, searchers);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  size_t most = shape_count(L, preload, SIZE_MAX - 1) + lua_rawlen(L, searchers);
  Search *search =
      handle_fill(L, box, object_new(&SEARCH_TYPE, sizeof *search + most * sizeof(Finder)));
  add_searchers(L, context, search, most, searchers);
  search_paths_push(L, context, search->count > 0);
  search->paths = encode_message(L, context, lua_gettop(L), 1, &PATHS);
  make_watched(L, context, package);
  watch_loaders(L, context, preload);
  add_loaders(L, context, search, most, preload);
  search->modules_epoch = context->modules_epoch;
  context_push(L, context, TABLE_SEARCH);
  const int values[] = {
      [WATCHED] = preload + 2, [SEARCHERS] = searchers, [SEARCHERS_BEFORE] = preload + 1};
  object_release(context->search);
  context->search = NULL;
  for (int field = WATCHED; field <= SEARCHERS_BEFORE; field++) {
    lua_pushvalue(L, values[field]);
    lua_rawseti(L, -2, field);
  }
  context->search = box->object;
  context->has_new_settings = false;
  box->object = NULL;
  lua_settop(L, package - 2);
}

static bool has_same_fields(lua_State *L, int watched) {
  bool same = true;
  for (lua_Integer i = 1; same && lua_rawgeti(L, watched, i) == LUA_TTABLE; i += 3) {
    lua_rawgeti(L, watched, i + 1);
    lua_rawget(L, -2);
    lua_rawgeti(L, watched, i + 2);
    same = lua_rawequal(L, -1, -2);
    lua_pop(L, 3);
  }
  return same;
}

static bool has_same_items(lua_State *L, int list, int before) {
  lua_Integer length = (lua_Integer)lua_rawlen(L, before);
  bool same = (lua_Integer)lua_rawlen(L, list) == length;
  for (lua_Integer i = 1; same && i <= length; i++, lua_pop(L, 2)) {
    lua_rawgeti(L, list, i);
    lua_rawgeti(L, before, i);
    same = lua_rawequal(L, -1, -2);
  }
  return same;
}

static bool is_current(lua_State *L, const Context *context) {
  const Search *search = (Search *)context->search;
  if (!search || context->has_new_settings ||
      (search->has_own_searchers && search->modules_epoch != context->modules_epoch))
    return false;
  int top = lua_gettop(L);
  context_push(L, context, TABLE_SEARCH);
  for (int field = WATCHED; field <= SEARCHERS_BEFORE; field++) lua_rawgeti(L, top + 1, field);
  bool same = has_same_items(L, top + 1 + SEARCHERS, top + 1 + SEARCHERS_BEFORE) &&
              has_same_fields(L, top + 1 + WATCHED);
  lua_settop(L, top);
  return same;
}

Object *search_current(lua_State *L, Context *context, bool may_raise) {
  if (is_current(L, context)) return context->search;
  if (!may_raise) return NULL;
  copy_settings(L, context);
  return context->search;
}

#include "transfer/search.h"

#include "context/handle.h"
#include "transfer/decode.h"
#include "transfer/encode.h"
#include "transfer/owners.h"
#include "transfer/search_paths.h"
#include "transfer/search_settings.h"
#include "transfer/shape.h"
#include "transfer/watch.h"

static void search_clear(Object *object) {
  Search *search = (Search *)object;
  message_release(search->paths);
  for (size_t i = 0; i < search->count; i++) {
    message_release(search->finders[i].function);
    message_release(search->finders[i].makers);
    object_release(search->finders[i].module);
  }
}

INTERNAL_VARIABLE const ObjectType SEARCH_TYPE = {KIND_OPAQUE, true, .clear = search_clear};

/* Adds the function on top, unless it is a C function or the settings are full. */
static Finder *add_finder(lua_State *L, Context *context, Search *search, size_t most) {
  static const char *const NAME[] = {"searcher"};
  static const Roots ROOTS = {.names = NAME, .called = 1, .has_module_spares = true};
  const Finder *inherited = search_proxied_finder(L);
  if (search->count == most || (!inherited && (lua_iscfunction(L, -1) || !lua_topointer(L, -1))))
    return NULL;
  Message *function = inherited ? inherited->function : NULL;
  lua_pushvalue(L, -1);
  if (!inherited) function = message_in(encode_or_excuse(L, context, 1, &ROOTS));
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
      !owners_is_module_sized(L, module))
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

static void add_searchers(lua_State *L, Context *context, Search *search, size_t most, int list) {
  int place = 0;
  int top = lua_gettop(L);
  for (lua_Integer i = 1; lua_istable(L, list) && lua_rawgeti(L, list, i); i++, lua_pop(L, 1)) {
    search->has_own_searchers |= !lua_iscfunction(L, -1);
    Finder *finder = add_finder(L, context, search, most);
    if (finder && shape_is_lua_function(L, -1)) finder->makers = copy_makers(L, context);
    if (finder)
      finder->place = place;
    else
      place++;
  }
  lua_settop(L, top);
}

/* The stack indices of what the settings are copied from. Any but the first may be no table. */
typedef struct {
  int loaded, package, searchers, preload, paths;
} Sources;

static void watch_paths(lua_State *L, int watched, const Sources *sources) {
  for (lua_Integer i = 1; i <= (lua_Integer)lua_rawlen(L, sources->paths); i += 3) {
    lua_rawgeti(L, sources->paths, i);
    lua_rawget(L, sources->loaded);
    lua_rawgeti(L, sources->paths, i + 1);
    watch_add(L, watched, -2);
    lua_pop(L, 1);
  }
}

static void watch_searchers(lua_State *L, int watched, const Sources *sources) {
  if (!lua_istable(L, sources->searchers)) return;
  lua_pushliteral(L, "searchers");
  watch_add(L, watched, sources->package);
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, sources->searchers) + 1; i > 0; i--) {
    lua_pushinteger(L, i);
    watch_add(L, watched, sources->searchers);
  }
}

/* The loader of a loaded module matters only if that module is loaded anew. */
static void watch_loaders(lua_State *L, int watched, const Sources *sources) {
  int key = lua_gettop(L) + 1;
  for (lua_pushnil(L); lua_next(L, sources->preload); lua_settop(L, key)) {
    lua_pushvalue(L, key);
    if (lua_rawget(L, sources->loaded) != LUA_TNIL || !shape_is_lua_function(L, key + 1)) continue;
    lua_pushvalue(L, key);
    watch_add(L, watched, sources->preload);
  }
}

static Sources push_sources(lua_State *L, const Context *context) {
  int top = lua_gettop(L);
  Sources sources = {top + 1, top + 2, top + 3, top + 4, top + 5};
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (shape_push_field(L, -1, LUA_LOADLIBNAME) == LUA_TTABLE) shape_push_field(L, -1, "searchers");
  lua_settop(L, sources.searchers);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  return sources;
}

static void copy_settings(lua_State *L, Context *context) {
  static const Roots PATHS = {.noun = "search path"};
  int top = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Sources sources = push_sources(L, context);
  size_t most = shape_count(L, sources.preload, SIZE_MAX - 1) + lua_rawlen(L, sources.searchers);
  Search *search =
      handle_fill(L, box, object_new(&SEARCH_TYPE, sizeof *search + most * sizeof(Finder)));
  add_searchers(L, context, search, most, sources.searchers);
  search_paths_push(L, context, search->count > 0);
  search->paths = encode_message(L, context, sources.paths, 1, &PATHS);
  add_loaders(L, context, search, most, sources.preload);
  search->modules_epoch = context->modules_epoch;
  context_push_writable(L, context, TABLE_SEARCH);
  lua_newtable(L);
  int watched = lua_gettop(L);
  watch_paths(L, watched, &sources);
  watch_searchers(L, watched, &sources);
  watch_loaders(L, watched, &sources);
  watch_finish(L);
  lua_rawseti(L, -2, WATCH_LIST);
  box->object = NULL;
  credit_replace(&context->search, search);
  context->has_new_settings = false;
  lua_settop(L, top);
}

static bool is_search_current(lua_State *L, const Context *context) {
  const Search *search = context->search.object;
  if (!search || context->has_new_settings ||
      (search->has_own_searchers && search->modules_epoch != context->modules_epoch))
    return false;
  context_push(L, context, TABLE_SEARCH);
  lua_rawgeti(L, -1, WATCH_LIST);
  bool is_same = watch_is_unchanged(L);
  lua_pop(L, 2);
  return is_same;
}

void search_invalidate(Context *context) {
  const Search *search = context->search.object;
  context->has_new_settings |= search && search->count > 0;
}

Object *search_current(lua_State *L, Context *context, bool may_raise) {
  STACK_MARK(L);
  if (!is_search_current(L, context)) {
    ASSERT_PUSHED(L, 0);
    if (!may_raise) return NULL;
    copy_settings(L, context);
  }
  ASSERT_PUSHED(L, 0);
  return context->search.object;
}

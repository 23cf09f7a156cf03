#include "transfer/search.h"

#include "transfer/decode.h"
#include "transfer/encode.h"
#include "transfer/handle.h"
#include "transfer/search_paths.h"
#include "transfer/shape.h"

#include <string.h>

/* In TABLE_SEARCH. */
enum {
  WATCHED = 1, /* a list of a table, a key and the value for each field that must stay the same */
  SEARCHERS,   /* package.searchers, and a copy of that list as it was */
  SEARCHERS_BEFORE,
  PATH_HISTORY /* see search_paths_adopt */
};

/* A searcher or a loader. If it could not be copied, the message holds nil and the reason. */
typedef struct {
  Message *function;
  Blob *module; /* of a loader; NULL for a searcher */
  int place;    /* of a searcher: how many C searchers come before it */
} Finder;

/* Immutable once it has been filled. */
typedef struct {
  Object object;
  Message *paths;
  bool has_own_searchers; /* which may have changed inside whenever a module has been loaded */
  unsigned modules_epoch;
  size_t count;
  Finder finders[];
} Search;

/* The upvalues of a C function that stands for a finder from another state. */
enum { OWNER_BOX = 1, FINDER, DECODED, PROXY_UPVALUES = DECODED };

static void search_clear(Object *object) {
  Search *search = (Search *)object;
  message_release(search->paths);
  for (size_t i = 0; i < search->count; i++) {
    message_release(search->finders[i].function);
    object_release(search->finders[i].module);
  }
}

const ObjectType SEARCH_TYPE = {KIND_OPAQUE, true, search_clear};

static void adopt_paths(lua_State *L, Context *context, const Search *search) {
  context_push(L, context, TABLE_SEARCH);
  if (lua_rawgeti(L, -1, PATH_HISTORY) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawseti(L, -3, PATH_HISTORY);
  }
  int history = lua_gettop(L);
  decode(L, context, search->paths);
  search_paths_adopt(L, context, history);
  lua_settop(L, history - 2);
}

static const Search *proxied_search(lua_State *L) {
  return handle_object(L, lua_upvalueindex(OWNER_BOX));
}

/* Takes a finder, and returns its function or nil and the reason. */
static int decode_finder(lua_State *L) {
  return decode(L, context_find(L), ((const Finder *)lua_touserdata(L, 1))->function);
}

static int load_by_proxy(lua_State *L) {
  int count = lua_gettop(L);
  proxied_search(L);
  lua_pushcfunction(L, decode_finder);
  lua_pushvalue(L, lua_upvalueindex(FINDER));
  lua_call(L, 1, 1);
  lua_insert(L, 1);
  lua_call(L, count, LUA_MULTRET);
  return lua_gettop(L);
}

static int return_upvalue(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

/* Decoding a searcher may load modules. DECODED is false meanwhile, so that it is left out. */
static bool decode_searcher(lua_State *L, Context *context, const char *module) {
  const Search *search = proxied_search(L);
  const char *outer = context->sought_module;
  size_t strikes = context->strikes;
  lua_pushboolean(L, false);
  lua_replace(L, lua_upvalueindex(DECODED));
  lua_pushcfunction(L, decode_finder);
  lua_pushvalue(L, lua_upvalueindex(FINDER));
  context->sought_module = module;
  int status = lua_pcall(L, 1, 2, 0);
  context->sought_module = outer;
  lua_pushnil(L);
  lua_replace(L, lua_upvalueindex(DECODED));
  if (status != LUA_OK && context_must_raise(L, context, status, strikes)) lua_error(L);
  if (status != LUA_OK || lua_isnil(L, -2)) return false;
  lua_copy(L, -2, lua_upvalueindex(DECODED));
  adopt_paths(L, context, search);
  return true;
}

static int search_by_proxy(lua_State *L) {
  Context *context = context_find(L);
  const char *module = luaL_checkstring(L, 1);
  if (lua_isboolean(L, lua_upvalueindex(DECODED))) return 0;
  if (lua_isnil(L, lua_upvalueindex(DECODED))) {
    if (!decode_searcher(L, context, module)) {
      lua_pushfstring(L,
                      "a searcher of the submitter's is missing here (add it in "
                      "threadFactory.init instead): %s",
                      luaL_tolstring(L, -1, NULL));
      return 1;
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
    if (shape_push_field(L, -1, module) != LUA_TNIL && lua_toboolean(L, -1)) {
      lua_pushcclosure(L, return_upvalue, 1); /* the searcher itself needed that module */
      return 1;
    }
  }
  lua_settop(L, 1);
  lua_pushvalue(L, lua_upvalueindex(DECODED));
  lua_insert(L, 1);
  lua_call(L, 1, LUA_MULTRET);
  return lua_gettop(L);
}

/* The finder that the function on top stands for, or NULL. */
static const Finder *proxied_finder(lua_State *L) {
  lua_CFunction function = lua_tocfunction(L, -1);
  if (function != load_by_proxy && function != search_by_proxy) return NULL;
  lua_getupvalue(L, -1, OWNER_BOX);
  lua_getupvalue(L, -2, FINDER);
  const Finder *finder = ((Handle *)lua_touserdata(L, -2))->object ? lua_touserdata(L, -1) : NULL;
  lua_pop(L, 2);
  return finder;
}

/* Adds the function on top, unless it is a C function or the settings are full. */
static Finder *add_finder(lua_State *L, Context *context, Search *search, size_t most) {
  static const char *const NAME[] = {"searcher"};
  static const Roots ROOTS = {.names = NAME, .has_new_spares = true, .has_module_spares = true};
  const Finder *inherited = proxied_finder(L);
  if (search->count == most || (!inherited && (lua_iscfunction(L, -1) || !lua_topointer(L, -1))))
    return NULL;
  Message *function = inherited ? inherited->function : NULL;
  lua_pushvalue(L, -1);
  if (!inherited) function = parcel_message(encode_or_excuse(L, context, 1, &ROOTS));
  Finder *finder = &search->finders[search->count++];
  finder->function = message_share(function);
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

/* Pushes a copy of the list of searchers. */
static void add_searchers(lua_State *L, Context *context, Search *search, size_t most, int list) {
  int place = 0;
  lua_newtable(L);
  for (lua_Integer i = 1; lua_istable(L, list) && lua_rawgeti(L, list, i); i++) {
    search->has_own_searchers |= !lua_iscfunction(L, -1);
    Finder *finder = add_finder(L, context, search, most);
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
  if (!lua_istable(L, package)) return;
  lua_pushvalue(L, package);
  lua_rawseti(L, list, length + 1);
  lua_pushliteral(L, "searchers");
  lua_rawseti(L, list, length + 2);
  shape_push_field(L, package, "searchers");
  lua_rawseti(L, list, length + 3);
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

static void push_proxy(lua_State *L, int box, const Finder *finder) {
  lua_pushvalue(L, box);
  lua_pushlightuserdata(L, (void *)finder);
  lua_pushnil(L);
  lua_pushcclosure(L, finder->module ? load_by_proxy : search_by_proxy, PROXY_UPVALUES);
}

/* A loader that this state has added itself stays. */
static void replace_loaders(lua_State *L, const Search *search, int box) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  int preload = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, preload); lua_pop(L, 1)) {
    if (!proxied_finder(L)) continue;
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_rawset(L, preload);
  }
  for (const Finder *finder = search->finders; finder < search->finders + search->count; finder++) {
    if (!finder->module || shape_has_field(L, preload, finder->module->bytes)) continue;
    lua_pushlstring(L, finder->module->bytes, finder->module->size);
    push_proxy(L, box, finder);
    lua_rawset(L, preload);
  }
  lua_pop(L, 1);
}

/* Searchers come first among the finders, in order. This state's own searchers stay. */
static void replace_searchers(lua_State *L, const Context *context, const Search *search, int box) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (shape_push_field(L, -1, LUA_LOADLIBNAME) != LUA_TTABLE ||
      shape_push_field(L, -1, "searchers") != LUA_TTABLE)
    return;
  int list = lua_gettop(L);
  lua_Integer length = (lua_Integer)lua_rawlen(L, list);
  lua_Integer count = 0;
  const Finder *finder = search->finders;
  int place = 0;
  lua_newtable(L);
  for (lua_Integer i = 1; i <= length + 1; i++) {
    for (; finder < search->finders + search->count && !finder->module &&
           (finder->place <= place || i > length);
         finder++) {
      push_proxy(L, box, finder);
      lua_rawseti(L, list + 1, ++count);
    }
    if (lua_rawgeti(L, list, i) != LUA_TNIL && !proxied_finder(L)) {
      place += lua_iscfunction(L, -1);
      lua_rawseti(L, list + 1, ++count);
    }
    lua_settop(L, list + 1);
  }
  for (lua_Integer i = 1; i <= count || i <= length; i++) {
    lua_rawgeti(L, list + 1, i);
    lua_rawseti(L, list, i);
  }
}

/* A worker passes on the finders that it has received as they are, its loaders in any order. */
static bool has_same_finders(const Search *one, const Search *other) {
  if (!one || one->count != other->count) return !one && other->count == 0;
  uint64_t difference = 0;
  for (size_t i = 0; i < one->count; i++)
    difference += digest_bytes(0, &one->finders[i].function, sizeof(Message *)) -
                  digest_bytes(0, &other->finders[i].function, sizeof(Message *));
  return difference == 0;
}

void search_adopt(lua_State *L, Context *context, Object *object) {
  const Search *search = (Search *)object;
  if (object == context->search) return;
  int top = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  adopt_paths(L, context, search);
  if (!has_same_finders((Search *)context->adopted_search, search)) {
    handle_new(L, context, KIND_OPAQUE)->object = object_retain(object);
    replace_loaders(L, search, top + 1);
    replace_searchers(L, context, search, top + 1);
    search_invalidate(context);
  }
  lua_settop(L, top);
  object_release(context->adopted_search);
  context->adopted_search = object_retain(object);
}

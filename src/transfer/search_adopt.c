/* Gives a worker's state the settings of another state, with a proxy for each finder. */
#include "context/handle.h"
#include "transfer/decode.h"
#include "transfer/modules.h"
#include "transfer/search.h"
#include "transfer/search_paths.h"
#include "transfer/search_settings.h"
#include "transfer/shape.h"

/* The upvalues of a C function that stands for a finder from another state. */
enum { OWNER_BOX = 1, FINDER, DECODED, PROXY_UPVALUES = DECODED };

/* Most workers get only one set of paths, so the history starts only when the second comes. */
static void adopt_paths(lua_State *L, Context *context, const Search *search) {
  const Search *earlier = context->adopted_search.object;
  int top = lua_gettop(L);
  if (earlier) context_push_writable(L, context, TABLE_SEARCH);
  if (earlier && lua_rawgeti(L, top + 1, PATH_HISTORY) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    decode(L, context, earlier->paths);
    search_paths_start_history(L, top + 2);
    lua_rawseti(L, top + 1, PATH_HISTORY);
  }
  decode(L, context, search->paths);
  search_paths_adopt(L, context, earlier ? top + 2 : 0);
  lua_settop(L, top);
}

static const Search *proxied_search(lua_State *L) {
  return handle_object(L, lua_upvalueindex(OWNER_BOX));
}

/* Takes a finder, and returns its function or nil and the reason. A maker may fail to load. */
static int decode_finder(lua_State *L) {
  const Finder *finder = lua_touserdata(L, 1);
  Context *context = context_find(L);
  if (decode(L, context, finder->makers))
    for (lua_Integer i = 1; lua_rawgeti(L, 2, i) != LUA_TNIL; i++, lua_settop(L, 2))
      modules_require(L, context, lua_tostring(L, -1));
  return decode(L, context, finder->function);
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
  size_t deliveries = context->deliveries;
  lua_pushboolean(L, false);
  lua_replace(L, lua_upvalueindex(DECODED));
  lua_pushcfunction(L, decode_finder);
  lua_pushvalue(L, lua_upvalueindex(FINDER));
  context->sought_module = module;
  int status = compat_pcall(L, 1, 2, 0);
  context->sought_module = outer;
  lua_pushnil(L);
  lua_replace(L, lua_upvalueindex(DECODED));
  if (status != LUA_OK && context_must_raise(L, context, status, deliveries)) lua_error(L);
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

const Finder *search_proxied_finder(lua_State *L) {
  lua_CFunction function = lua_tocfunction(L, -1);
  if (function != load_by_proxy && function != search_by_proxy) return NULL;
  lua_getupvalue(L, -1, OWNER_BOX);
  lua_getupvalue(L, -2, FINDER);
  const Finder *finder = ((Handle *)lua_touserdata(L, -2))->object ? lua_touserdata(L, -1) : NULL;
  lua_pop(L, 2);
  return finder;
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
    if (!search_proxied_finder(L)) continue;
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
    if (lua_rawgeti(L, list, i) != LUA_TNIL && !search_proxied_finder(L)) {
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
  if (object == context->search.object) return;
  int top = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  adopt_paths(L, context, search);
  if (!context->is_confined && !has_same_finders(context->adopted_search.object, search)) {
    handle_push_box(L, context, object);
    replace_loaders(L, search, top + 1);
    replace_searchers(L, context, search, top + 1);
    context->has_new_settings = true;
  }
  lua_settop(L, top);
  credit_replace(&context->adopted_search, object_retain(object));
}

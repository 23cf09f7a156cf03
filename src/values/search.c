#include "values/search.h"

#include <stdbool.h>
#include <string.h>

#include "base/message.h"
#include "lua_compat.h"
#include "state/handle.h"
#include "values/decode.h"
#include "values/encode.h"
#include "values/modules.h"
#include "values/owners.h"
#include "values/shape.h"

/* ---- Search paths ---- */

/*
 * Search paths: package.path, package.cpath, and those of Lua searchers, such as fennel.path. A
 * list of paths is three strings for each path: the module, the field and the templates.
 */

/* What the history has for one path, beside `true` for each template that is this state's own. */
enum { RECEIVED = 1, MERGED };

/* With a key and its value on top. */
static bool is_path(lua_State *L, bool is_in_package) {
  if (lua_type(L, -2) != LUA_TSTRING || lua_type(L, -1) != LUA_TSTRING) return false;
  size_t length;
  const char *key = lua_tolstring(L, -2, &length);
  const char *value = lua_tostring(L, -1);
  return length >= strlen("path") && strcmp(key + length - strlen("path"), "path") == 0 &&
         (is_in_package || strstr(value, "?.") || strstr(value, "?/") || strstr(value, "?\\"));
}

/* With a module's name and the module on top. */
static void add_paths(lua_State *L, int list) {
  int module = lua_gettop(L);
  bool is_package = strcmp(lua_tostring(L, module - 1), LUA_LOADLIBNAME) == 0;
  for (lua_pushnil(L); lua_next(L, module); lua_pop(L, 1)) {
    if (!is_path(L, is_package)) continue;
    const int texts[] = {module - 1, module + 1, module + 2};
    for (int i = 0; i < 3; i++) {
      lua_pushvalue(L, texts[i]);
      lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
    }
  }
}

/* Pushes a list of the package library's paths, and with `all_modules` those of any module too. */
static void search_paths_push(lua_State *L, const Context *context, bool all_modules) {
  STACK_MARK(L);
  lua_createtable(L, 6, 0);
  int list = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, list + 1); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING || !lua_istable(L, -1)) continue;
    if (strcmp(lua_tostring(L, -2), LUA_LOADLIBNAME) == 0 ||
        (all_modules && owners_is_module(L, context, -1) && owners_is_module_sized(L, -1)))
      add_paths(L, list);
  }
  lua_settop(L, list);
  ASSERT_PUSHED(L, 1);
}

/* Pushes the next template of a path, and steps past it. False at the end. */
static bool push_template(lua_State *L, const char **path) {
  *path += strspn(*path, LUA_PATH_SEP);
  size_t length = strcspn(*path, LUA_PATH_SEP);
  if (length) lua_pushlstring(L, *path, length);
  *path += length;
  return length > 0;
}

static bool has_template(lua_State *L, const char *path, int template) {
  bool found = false;
  for (; !found && push_template(L, &path); lua_pop(L, 1)) found = lua_rawequal(L, -1, template);
  return found;
}

/* Whether this state added the template on top itself, now or earlier. */
static bool is_own(lua_State *L, int record) {
  int template = lua_gettop(L);
  lua_pushvalue(L, template);
  bool own = lua_rawget(L, record) != LUA_TNIL;
  lua_rawgeti(L, record, MERGED);
  if (!own && !has_template(L, lua_tostring(L, -1), template)) {
    lua_pushvalue(L, template);
    lua_pushboolean(L, true);
    lua_rawset(L, record);
    own = true;
  }
  lua_settop(L, template);
  return own;
}

/* Pushes the received path, with this state's own templates before it or after it, as they were. */
static void push_merged(lua_State *L, int record, const char *present, const char *received) {
  lua_pushliteral(L, "");
  int before = lua_gettop(L);
  int after = before + 1;
  int side = before;
  lua_pushliteral(L, "");
  for (; push_template(L, &present); lua_settop(L, after)) {
    if (!is_own(L, record)) {
      side = after;
    } else if (!has_template(L, received, after + 1)) {
      lua_pushfstring(L, side == before ? "%s%s" LUA_PATH_SEP : "%s" LUA_PATH_SEP "%s",
                      lua_tostring(L, side), lua_tostring(L, after + 1));
      lua_replace(L, side);
    }
  }
  lua_pushstring(L, received);
  lua_insert(L, after);
  lua_concat(L, 3);
}

/* Pushes a key and the history's record, which is made if need be. False if it was made. */
static bool push_record(lua_State *L, int history, int received) {
  return luaL_getsubtable(
      L, history,
      lua_pushfstring(L, "%s %s", lua_tostring(L, received - 2), lua_tostring(L, received - 1)));
}

/* Pops the merged path, which lies above the record. */
static void keep_in_record(lua_State *L, int record, int received) {
  lua_rawseti(L, record, MERGED);
  lua_pushvalue(L, received);
  lua_rawseti(L, record, RECEIVED);
}

/* With a module's name, a field and the received path on top. */
static void adopt_path(lua_State *L, const Context *context, int history) {
  int received = lua_gettop(L);
  int module = received + 2;
  int record = received + 4;
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (shape_push_field(L, -1, lua_tostring(L, received - 2)) != LUA_TTABLE) return;
  bool is_known = history && push_record(L, history, received);
  if (is_known && lua_rawgeti(L, record, RECEIVED) && lua_rawequal(L, -1, received)) return;
  if (is_known && shape_push_field(L, module, lua_tostring(L, received - 1)) == LUA_TSTRING)
    push_merged(L, record, lua_tostring(L, -1), lua_tostring(L, received));
  else
    lua_pushvalue(L, received);
  lua_pushvalue(L, received - 1);
  lua_pushvalue(L, -2);
  lua_rawset(L, module);
  if (history) keep_in_record(L, record, received);
}

/* Pushes the three strings of the path at that place in the list. False past the end. */
static bool push_path(lua_State *L, int list, lua_Integer place) {
  lua_settop(L, list);
  for (int i = 0; i < 3; i++) lua_rawgeti(L, list, place + i);
  return !lua_isnil(L, -1);
}

/*
 * Pops a list from another state, and sets those paths in the modules that are loaded here. The
 * templates that this state added itself stay. The table at `history` remembers which those are; a
 * new state has added none, and may give 0.
 */
static void search_paths_adopt(lua_State *L, const Context *context, int history) {
  int list = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (lua_Integer place = 1; push_path(L, list, place); place += 3)
    adopt_path(L, context, history);
  lua_settop(L, list - 1);
}

/*
 * Pops the list that was adopted with no history, and enters it in the empty table at `history`. A
 * new state had loaded no module but the package library.
 */
static void search_paths_start_history(lua_State *L, int history) {
  int list = lua_gettop(L);
  int received = list + 3;
  for (lua_Integer place = 1; push_path(L, list, place); place += 3) {
    if (strcmp(lua_tostring(L, list + 1), LUA_LOADLIBNAME) != 0) continue;
    push_record(L, history, received);
    lua_pushvalue(L, received);
    keep_in_record(L, received + 2, received);
  }
  lua_settop(L, list - 1);
}

/* ---- Search settings ---- */

/* In TABLE_SEARCH. */
enum {
  WATCH_LIST = 1, /* for the settings that this state has copied; see search.h */
  PATH_HISTORY    /* see search_paths_adopt */
};

/* A searcher or a loader. If it could not be copied, the message holds nil and the reason. */
typedef struct {
  Message *function;
  Message *makers; /* of a searcher: a list of the modules to load before it is decoded */
  Blob *module;    /* of a loader; NULL for a searcher */
  int place;       /* of a searcher: how many C searchers come before it */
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

/* ---- Watch ---- */

/* A list of table entries, which tells quickly whether any of them has got another value. */

/* A list has a table, a key and a value for each entry, and at 0 an array of Entry. */

enum { TABLE = 1, KEY, VALUE, FIELDS = VALUE };

typedef struct {
  const void *value; /* which the list keeps alive, so that no other can take its address */
  lua_Integer index; /* the key, or 0 if that is a string */
  bool has_new_table;
} Entry;

/*
 * Pops a key, and adds that entry of the table to the list, which starts as an empty table. The
 * entry's value must be nil, a string, a table or a function.
 */
static void watch_add(lua_State *L, int list, int table) {
  lua_Integer length = (lua_Integer)lua_rawlen(L, list);
  lua_pushvalue(L, table);
  lua_pushvalue(L, -2);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_pushboolean(L, false); /* `false` has no address either, and leaves no hole in the list */
  }
  lua_rawseti(L, list, length + VALUE);
  lua_rawseti(L, list, length + TABLE);
  lua_rawseti(L, list, length + KEY);
}

/* For the list on top, after the last entry has been added. */
static void watch_finish(lua_State *L) {
  int list = lua_gettop(L);
  size_t count = lua_rawlen(L, list) / FIELDS;
  Entry *entries = lua_newuserdatauv(L, count * sizeof *entries, 0);
  lua_rawseti(L, list, 0);
  const void *last_table = NULL;
  for (size_t i = 0; i < count; i++, lua_settop(L, list)) {
    for (int field = TABLE; field <= VALUE; field++)
      lua_rawgeti(L, list, (lua_Integer)i * FIELDS + field);
    entries[i] = (Entry){lua_topointer(L, list + VALUE),
                         lua_isinteger(L, list + KEY) ? lua_tointeger(L, list + KEY) : 0,
                         lua_topointer(L, list + TABLE) != last_table};
    last_table = lua_topointer(L, list + TABLE);
  }
}

/*
 * For the finished list on top. Never raises. Values are left on the stack for a while, since
 * popping each would cost a third of the time.
 */
static bool watch_is_unchanged(lua_State *L) {
  enum { MOST_LEFT = 8 };
  int list = lua_gettop(L);
  int table = list + 1;
  lua_rawgeti(L, list, 0);
  const Entry *entries = lua_touserdata(L, -1);
  lua_Integer count = (lua_Integer)(lua_rawlen(L, -1) / sizeof *entries);
  bool is_same = true;
  for (lua_Integer i = 0; is_same && i < count; i++) {
    if (entries[i].has_new_table) {
      lua_settop(L, list);
      lua_rawgeti(L, list, i * FIELDS + TABLE);
    } else if (i % MOST_LEFT == 0) {
      lua_settop(L, table);
    }
    if (entries[i].index) {
      lua_rawgeti(L, table, entries[i].index);
    } else {
      lua_rawgeti(L, list, i * FIELDS + KEY);
      lua_rawget(L, table);
    }
    is_same = lua_topointer(L, -1) == entries[i].value;
  }
  lua_settop(L, list);
  return is_same;
}

/* ---- Copying the settings ---- */

static void search_clear(Object *object) {
  Search *search = (Search *)object;
  message_release(search->paths);
  for (size_t i = 0; i < search->count; i++) {
    message_release(search->finders[i].function);
    message_release(search->finders[i].makers);
    object_release(search->finders[i].module);
  }
}

INTERNAL_VARIABLE const ObjectType SEARCH_TYPE = {KIND_OPAQUE, .survives_fork = true,
                                                  .clear = search_clear};

static const Finder *search_proxied_finder(lua_State *L);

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
  search->modules_epoch = transfer_of(context)->modules_epoch;
  context_push_writable(L, context, TABLE_SEARCH);
  lua_newtable(L);
  int watched = lua_gettop(L);
  watch_paths(L, watched, &sources);
  watch_searchers(L, watched, &sources);
  watch_loaders(L, watched, &sources);
  watch_finish(L);
  lua_rawseti(L, -2, WATCH_LIST);
  box->object = NULL;
  credit_replace(&transfer_of(context)->search, search);
  transfer_of(context)->has_new_settings = false;
  lua_settop(L, top);
}

static bool is_search_current(lua_State *L, const Context *context) {
  const Search *search = transfer_of(context)->search.object;
  if (!search || transfer_of(context)->has_new_settings ||
      (search->has_own_searchers && search->modules_epoch != transfer_of(context)->modules_epoch))
    return false;
  context_push(L, context, TABLE_SEARCH);
  lua_rawgeti(L, -1, WATCH_LIST);
  bool is_same = watch_is_unchanged(L);
  lua_pop(L, 2);
  return is_same;
}

void search_invalidate(Context *context) {
  const Search *search = transfer_of(context)->search.object;
  transfer_of(context)->has_new_settings |= search && search->count > 0;
}

Object *search_current(lua_State *L, Context *context, bool may_raise) {
  STACK_MARK(L);
  if (!is_search_current(L, context)) {
    ASSERT_PUSHED(L, 0);
    if (!may_raise) return NULL;
    copy_settings(L, context);
  }
  ASSERT_PUSHED(L, 0);
  return transfer_of(context)->search.object;
}

/* ---- Adopting the settings ---- */

/* A worker's state gets the settings of another state, with a proxy for each finder. */

/* The upvalues of a C function that stands for a finder from another state. */
enum { OWNER_BOX = 1, FINDER, DECODED, PROXY_UPVALUES = DECODED };

/* Most workers get only one set of paths, so the history starts only when the second comes. */
static void adopt_paths(lua_State *L, Context *context, const Search *search) {
  const Search *earlier = transfer_of(context)->adopted_search.object;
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
  const char *outer = transfer_of(context)->sought_module;
  size_t deliveries = context->deliveries;
  lua_pushboolean(L, false);
  lua_replace(L, lua_upvalueindex(DECODED));
  lua_pushcfunction(L, decode_finder);
  lua_pushvalue(L, lua_upvalueindex(FINDER));
  transfer_of(context)->sought_module = module;
  int status = compat_pcall(L, 1, 2, 0);
  transfer_of(context)->sought_module = outer;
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

/* The finder from another state that the function on top stands for, or NULL. */
static const Finder *search_proxied_finder(lua_State *L) {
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
  if (object == transfer_of(context)->search.object) return;
  int top = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  adopt_paths(L, context, search);
  if (!context->is_confined &&
      !has_same_finders(transfer_of(context)->adopted_search.object, search)) {
    handle_push_box(L, context, object);
    replace_loaders(L, search, top + 1);
    replace_searchers(L, context, search, top + 1);
    transfer_of(context)->has_new_settings = true;
  }
  lua_settop(L, top);
  credit_replace(&transfer_of(context)->adopted_search, object_retain(object));
}

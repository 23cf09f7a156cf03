#include "values/owners_walk.h"

#include <stdlib.h>
#include <string.h>

#include "state/handle.h"
#include "values/baseline.h"
#include "values/shape.h"

/* ---- The walk ---- */

/* Fills the index of owners.h, by a breadth-first walk from the modules that have just loaded. */

/* These bound the time and memory that a module of data costs. docs/modules.md states them. */
#define CODE_BUDGET 32768
#define DATA_BUDGET 8192
#define MOST_NAMESPACES 256 /* in a module with more fields, its plain tables count as data */
#define LONGEST_PATH 1024
#define MOST_DETOURS 3

typedef struct {
  const char *bytes;
  size_t length;
  lua_Integer position;
} Path;

static int compare_paths(const void *left, const void *right) {
  const Path *a = left;
  const Path *b = right;
  int order = memcmp(a->bytes, b->bytes, a->length < b->length ? a->length : b->length);
  return order ? order : (a->length > b->length) - (a->length < b->length);
}

/* Sorts a list of strings from `first` to `last`. */
static void sort_paths(lua_State *L, int list, lua_Integer first, lua_Integer last) {
  if (last <= first) return;
  size_t count = (size_t)(last - first + 1);
  Path *paths = lua_newuserdatauv(L, count * sizeof *paths, 0);
  lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, list, first + (lua_Integer)i);
    paths[i].bytes = lua_tolstring(L, -1, &paths[i].length);
    paths[i].position = (lua_Integer)i + 1;
    lua_rawseti(L, -2, paths[i].position);
  }
  qsort(paths, count, sizeof *paths, compare_paths);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -1, paths[i].position);
    lua_rawseti(L, list, first + (lua_Integer)i);
  }
  lua_pop(L, 2);
}

/* True for package.loaded and package.preload. */
static bool is_watched(const Walk *walk, int table) {
  if (!lua_getmetatable(walk->L, table)) return false;
  bool watched = lua_topointer(walk->L, -1) == transfer_of(walk->context)->loaded_watcher;
  lua_pop(walk->L, 1);
  return watched;
}

/* Values that every state has, or that cross in a way of their own, are never a module's. */
static bool can_be_owned(const Walk *walk, int index) {
  lua_State *L = walk->L;
  int type = lua_type(L, index);
  if (type == LUA_TUSERDATA) return handle_kind(L, walk->context, index) == KIND_COUNT;
  if (type != LUA_TTABLE) return type == LUA_TFUNCTION;
  const void *address = lua_topointer(L, index);
  if (address == walk->context->globals || address == walk->context->error_metatable_address ||
      lua_rawequal(L, index, LUA_REGISTRYINDEX) || is_watched(walk, index))
    return false;
  bool is_builtin = context_get(L, walk->context, TABLE_KNOWN, index) == LUA_TSTRING;
  lua_pop(L, 1);
  return !is_builtin;
}

/* Pushes the path of one step from the holder whose path is at the index. */
static void push_step(lua_State *L, int path, PathStep kind, const char *key) {
  lua_pushvalue(L, path);
  lua_pushfstring(L, "%c%c%s", '\0', kind, key);
  lua_concat(L, 2);
}

/* Records that the value on top, which stays there, is one step from the path at that index. */
static void walk_add_edge(Walk *walk, int path, PathStep kind, const char *key, Rank rank) {
  lua_State *L = walk->L;
  if (lua_rawlen(L, path) + strlen(key) > LONGEST_PATH || !can_be_owned(walk, -1)) return;
  push_step(L, path, kind, key);
  lua_pushvalue(L, -1);
  lua_rawseti(L, walk->queues + (int)rank, ++walk->tails[rank]);
  lua_pushvalue(L, -2);
  lua_rawset(L, walk->members);
}

static void add_numbered_edge(Walk *walk, int path, PathStep kind, lua_Integer number) {
  const char *digits = lua_pushfstring(walk->L, "%I", number);
  lua_pushvalue(walk->L, -2);
  walk_add_edge(walk, path, kind, digits, RANK_POSITION);
  lua_pop(walk->L, 2);
}

/* NULL unless the key is a string without a zero byte. */
static const char *walk_field_name(lua_State *L, int key) {
  if (lua_type(L, key) != LUA_TSTRING) return NULL;
  const char *name = lua_tostring(L, key);
  return strlen(name) == lua_rawlen(L, key) ? name : NULL;
}

/* With a key and its value on top. `module` is the holder's name if the holder is a module. */
static void add_entry(Walk *walk, int path, const char *module, Rank rank) {
  lua_State *L = walk->L;
  const char *name = walk_field_name(L, -2);
  if (name) {
    bool is_code = !lua_istable(L, -1) || shape_is_special_key(L, -2) ||
                   (module && (walk->has_few_fields || !shape_is_plain_data(L, -1)));
    if (module && owners_is_defined_by(L, -1, module))
      rank = RANK_DEFINED;
    else if (!is_code && rank < RANK_DATA)
      rank = RANK_DATA;
    walk_add_edge(walk, path, BY_FIELD, name, rank);
  } else if (lua_isinteger(L, -2)) {
    add_numbered_edge(walk, path, BY_ITEM, lua_tointeger(L, -2));
  } else if (lua_isboolean(L, -2) || lua_type(L, -2) == LUA_TNUMBER) {
    add_numbered_edge(walk, path, BY_OTHER, (lua_Integer)digest_value(L, -2));
  }
}

static bool is_scalar(lua_State *L, int index) {
  return lua_isstring(L, index) || lua_isboolean(L, index);
}

/* A key can be named only by a scalar value that tells the key from the table's other such keys. */
static void add_keys(Walk *walk, int path, int table) {
  lua_State *L = walk->L;
  lua_newtable(L);
  int keys = lua_gettop(L); /* a value's digest -> its key, or false if there are several */
  for (lua_pushnil(L); lua_next(L, table); lua_settop(L, keys + 1)) {
    if (!shape_is_reference(lua_type(L, -2)) || !is_scalar(L, -1)) continue;
    lua_Integer digest = (lua_Integer)digest_value(L, -1);
    lua_rawgeti(L, keys, digest) == LUA_TNIL ? lua_pushvalue(L, keys + 1)
                                             : lua_pushboolean(L, false);
    lua_rawseti(L, keys, digest);
  }
  for (lua_pushnil(L); lua_next(L, keys); lua_pop(L, 1))
    add_numbered_edge(walk, path, BY_KEY, lua_tointeger(L, -2));
  lua_pop(L, 1);
}

static void add_entries(Walk *walk, int path, int table, const char *module, Rank rank) {
  lua_State *L = walk->L;
  bool has_reference_key = false;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    has_reference_key |= shape_is_reference(lua_type(L, -2));
    if (shape_is_reference(lua_type(L, -1))) add_entry(walk, path, module, rank);
  }
  if (has_reference_key) add_keys(walk, path, table);
}

/* An environment is left out, since tools such as test runners change it. */
static size_t add_upvalues(Walk *walk, int path, int function, Rank rank) {
  lua_State *L = walk->L;
  const char *name;
  int count = 0;
  while ((name = lua_getupvalue(L, function, count + 1))) {
    int value = lua_gettop(L);
    count++;
    if (shape_is_reference(lua_type(L, value)) && strcmp(name, "_ENV") != 0) {
      if (name[0] == '\0' || name[0] == '(') name = lua_pushfstring(L, "%d", count);
      lua_pushvalue(L, value);
      walk_add_edge(walk, path, BY_UPVALUE, name, rank);
    }
    lua_settop(L, value - 1);
  }
  return (size_t)count;
}

/* Adds the edges from a value that has just got its path. Returns how many entries that took. */
static size_t add_edges(Walk *walk, int path, int value, const char *module, Rank rank) {
  lua_State *L = walk->L;
  if (lua_isfunction(L, value)) return add_upvalues(walk, path, value, rank);
  size_t most = module ? MOST_MODULE_FIELDS : MOST_TABLE_ENTRIES;
  unsigned weakness = shape_weakness(L, value);
  size_t count = lua_istable(L, value) && !weakness ? shape_count(L, value, most) : 0;
  walk->has_few_fields = count <= MOST_NAMESPACES;
  if (count > 0 && count <= most) add_entries(walk, path, value, module, rank);
  if (weakness & WEAK_KEYS) {
    lua_pushboolean(L, true);
    context_set(L, walk->context, TABLE_REGISTRIES, value);
    transfer_of(walk->context)->has_registries = true;
  }
  if (!lua_getmetatable(L, value)) return count;
  bool is_instance = !module && lua_istable(L, value) && !shape_has_field(L, value, "__index");
  walk_add_edge(walk, path, BY_METATABLE, "", is_instance && rank < RANK_DATA ? RANK_DATA : rank);
  lua_pop(L, 1);
  return count;
}

static void set_owner(const Walk *walk, int path, int value) {
  transfer_note_name(walk->L, walk->context, value);
  lua_pushvalue(walk->L, value);
  lua_pushvalue(walk->L, path);
  lua_rawset(walk->L, walk->owners);
}

/* Pushes the table that one of the context's tables has for the value, made if need be. */
static void walk_push_subtable(const Walk *walk, ContextTable table, int value) {
  lua_State *L = walk->L;
  if (context_get(L, walk->context, table, value) != LUA_TNIL) return;
  lua_newtable(L);
  lua_copy(L, -1, -2);
  context_set(L, walk->context, table, value);
}

static void meet_again(const Walk *walk, int path, int value) {
  lua_State *L = walk->L;
  if (owners_is_module(L, walk->context, value)) {
    lua_pushvalue(L, value);
    lua_pushboolean(L, true);
    lua_rawset(L, walk->met);
  } else {
    walk_push_subtable(walk, TABLE_DETOURS, value);
    lua_pushvalue(L, path);
    if (lua_rawlen(L, -2) < MOST_DETOURS) lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
}

/* Follows the edge whose path is on top. */
static void follow(Walk *walk, Rank rank) {
  lua_State *L = walk->L;
  int path = lua_gettop(L);
  int value = path + 1;
  const char *module = lua_tostring(L, path);
  lua_pushvalue(L, path);
  if (lua_rawget(L, walk->members) == LUA_TNIL) return;
  if (owners_has(L, walk->context, value)) {
    meet_again(walk, path, value);
    return;
  }
  lua_getfield(L, walk->spent, module);
  lua_Integer spent = lua_tointeger(L, -1);
  if (spent > CODE_BUDGET) return;
  set_owner(walk, path, value);
  baseline_add(L, walk->context, path, value);
  spent +=
      1 + (lua_Integer)add_edges(walk, path, value, NULL, rank < RANK_CODE ? RANK_CODE : rank) *
              (rank >= RANK_DATA ? CODE_BUDGET / DATA_BUDGET : 1);
  lua_pushinteger(L, spent);
  lua_setfield(L, walk->spent, module);
}

/* Each queue is taken a generation at a time, sorted. Edges never lead to a lower rank. */
static void drain(Walk *walk) {
  lua_State *L = walk->L;
  int top = lua_gettop(L);
  for (Rank rank = 0; rank < RANK_COUNT; rank++) {
    int queue = walk->queues + (int)rank;
    while (walk->heads[rank] < walk->tails[rank]) {
      if (walk->heads[rank] == walk->sorted[rank]) {
        sort_paths(L, queue, walk->heads[rank] + 1, walk->tails[rank]);
        walk->sorted[rank] = walk->tails[rank];
      }
      lua_rawgeti(L, queue, ++walk->heads[rank]);
      follow(walk, rank);
      lua_settop(L, top);
    }
  }
}

static void enter_module(Walk *walk, int name, int value) {
  lua_State *L = walk->L;
  bool has_value = !lua_isboolean(L, value); /* a module that returned nothing may own globals */
  if (has_value && !can_be_owned(walk, value)) return;
  baseline_add_module(L, walk->context, name, value, walk->is_early);
  if (has_value && !owners_is_module(L, walk->context, value)) set_owner(walk, name, value);
  lua_pushvalue(L, name);
  lua_pushvalue(L, value);
  lua_rawset(L, walk->members);
}

/* The functions of the standard libraries have built-in names. */
static void open_module(Walk *walk, int name, int value) {
  lua_State *L = walk->L;
  if (!owners_push_path(L, walk->context, value) || owners_is_standard(lua_tostring(L, -1))) return;
  add_edges(walk, lua_gettop(L), value, lua_tostring(L, name), RANK_CODE);
}

static void for_each_module(Walk *walk, int names, void (*act)(Walk *, int name, int value)) {
  lua_State *L = walk->L;
  int top = lua_gettop(L);
  for (lua_Integer i = 1; lua_rawgeti(L, names, i) != LUA_TNIL; i++, lua_settop(L, top)) {
    lua_pushvalue(L, -1);
    lua_rawget(L, walk->modules);
    act(walk, top + 1, top + 2);
  }
  lua_settop(L, top);
}

static void walk_find_side_effects(Walk *walk, int name, int value);

void owners_add_modules(lua_State *L, Context *context, bool are_early) {
  int modules = lua_gettop(L);
  int names = modules + 1;
  Walk walk = {L,
               context,
               .is_early = are_early,
               .modules = modules,
               .owners = names + 1,
               .members = names + 2,
               .spent = names + 3,
               .met = names + 4,
               .queues = names + 5};
  lua_Integer count = 0;
  luaL_checkstack(L, 3 * LUA_MINSTACK, NULL);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, modules); lua_rawseti(L, names, ++count)) lua_copy(L, -2, -1);
  sort_paths(L, names, 1, count);
  walk.is_batch = count > 1;
  context_push_writable(L, context, TABLE_OWNERS);
  context_push_writable(L, context, TABLE_MEMBERS);
  while (lua_gettop(L) < walk.queues + RANK_COUNT - 1) lua_newtable(L);
  for_each_module(&walk, names, enter_module);
  for_each_module(&walk, names, open_module);
  drain(&walk);
  for_each_module(&walk, names, walk_find_side_effects);
  drain(&walk);
  lua_settop(L, modules - 1);
}

/* ---- What a module has put elsewhere ---- */

/* A module may put values in other modules, in the globals and in the registry. */

#define LONGEST_CHUNK_NAME 255
#define MOST_WATCHED_ENTRIES 32 /* a larger global table is looked at only once */

/*
 * The name of a Lua function's chunk as a module's: "x.a.b" for "@x/a/b.lua" or "@x/a/b/init.lua".
 */
typedef struct {
  char text[LONGEST_CHUNK_NAME + 1]; /* the end of a longer name; empty if there is none */
} ChunkName;

static void read_chunk_name(lua_State *L, int function, ChunkName *name) {
  static const char INIT[] = ".init";
  lua_Debug info;
  name->text[0] = '\0';
  if (!shape_is_lua_function(L, function)) return;
  lua_pushvalue(L, function);
  lua_getinfo(L, ">S", &info);
  if (info.source[0] != '@' && info.source[0] != '=') return;
  const char *extension = info.source[0] == '@' ? strrchr(info.source, '.') : NULL;
  const char *end = extension ? extension : info.source + info.srclen;
  size_t length = (size_t)(end - info.source) - 1;
  if (length > LONGEST_CHUNK_NAME) length = LONGEST_CHUNK_NAME;
  memcpy(name->text, end - length, length);
  name->text[length] = '\0';
  for (char *slash = name->text; (slash = strpbrk(slash, "/\\"));) *slash = '.';
  if (length > strlen(INIT) && strcmp(name->text + length - strlen(INIT), INIT) == 0)
    name->text[length - strlen(INIT)] = '\0';
}

/* "a.b" after "x.a.b", and NULL after "b". */
static const char *next_suffix(const char *name) {
  const char *dot = strchr(name, '.');
  return dot ? dot + 1 : NULL;
}

bool owners_is_defined_by(lua_State *L, int function, const char *module) {
  ChunkName name;
  read_chunk_name(L, function, &name);
  const char *suffix = name.text;
  while (suffix && strcmp(suffix, module) != 0) suffix = next_suffix(suffix);
  return suffix != NULL;
}

bool owners_is_module_code(lua_State *L, const Context *context, int function) {
  ChunkName name;
  read_chunk_name(L, function, &name);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  const char *suffix = name.text;
  while (suffix && !shape_has_field(L, -1, suffix)) suffix = next_suffix(suffix);
  lua_pop(L, 1);
  return suffix != NULL;
}

/* As owners_is_defined_by, for a function or for any function in a table. */
static bool is_made_by(lua_State *L, int index, const char *module) {
  if (!lua_istable(L, index)) return owners_is_defined_by(L, index, module);
  if (shape_count(L, index, MOST_TABLE_ENTRIES) > MOST_TABLE_ENTRIES) return false;
  int top = lua_gettop(L);
  bool found = false;
  for (lua_pushnil(L); !found && lua_next(L, index); lua_pop(L, 1))
    found = owners_is_defined_by(L, -1, module);
  lua_settop(L, top);
  return found;
}

/* "url" for "socket" and "socket.url"; NULL unless the first is an ancestor of the second. */
static const char *key_in_parent(const char *parent, const char *module) {
  size_t length = strlen(parent);
  return strncmp(parent, module, length) == 0 && module[length] == '.' ? module + length + 1 : NULL;
}

static void add_extension(const Walk *walk, int extended, const char *module) {
  walk_push_subtable(walk, TABLE_EXTENSIONS, extended);
  lua_pushboolean(walk->L, true);
  lua_setfield(walk->L, -2, module);
  lua_pop(walk->L, 1);
}

/* Looks in the module on top for what the new module, whose value is at the index, put there. */
static void find_additions(Walk *walk, const char *module, int value) {
  lua_State *L = walk->L;
  int other = lua_gettop(L);
  int path = other + 1;
  if (!lua_istable(L, other) || lua_rawequal(L, other, value) ||
      !owners_is_module(L, walk->context, other) || !owners_is_module_sized(L, other))
    return;
  owners_push_path(L, walk->context, other);
  const char *own_key = key_in_parent(lua_tostring(L, path), module);
  for (lua_pushnil(L); lua_next(L, other); lua_settop(L, path + 1)) {
    int field = lua_gettop(L);
    const char *key = walk_field_name(L, -2);
    if (!key || !shape_is_reference(lua_type(L, field))) continue;
    owners_push_original(L, walk->context, other, BY_FIELD, key);
    bool is_new = !lua_rawequal(L, -1, field);
    bool is_addition =
        own_key && (strcmp(key, own_key) == 0 || (is_new && lua_iscfunction(L, field)));
    lua_settop(L, field);
    if (!is_new && !walk->is_batch) continue;
    if (!is_addition && !lua_rawequal(L, field, value) && !is_made_by(L, field, module)) continue;
    add_extension(walk, other, module);
    if (!is_new) continue;
    walk_add_edge(walk, path, BY_FIELD, key, RANK_CODE);
    baseline_accept_place(L, walk->context, other, path + 1);
  }
  lua_settop(L, other);
}

/* Where the order of loading is unknown, a module's functions tell which others added to it. */
static void find_extensions(const Walk *walk, const char *module, int value) {
  lua_State *L = walk->L;
  if (!lua_istable(L, value) || !owners_is_module(L, walk->context, value) ||
      !owners_is_module_sized(L, value))
    return;
  int key = lua_gettop(L) + 1;
  for (lua_pushnil(L); lua_next(L, value); lua_settop(L, key)) {
    ChunkName name;
    read_chunk_name(L, key + 1, &name);
    if (!name.text[0] || !owners_push_path(L, walk->context, key + 1) ||
        strcmp(lua_tostring(L, -1), module) != 0)
      continue;
    const char *maker = name.text;
    while (maker && !shape_has_field(L, walk->modules, maker)) maker = next_suffix(maker);
    if (maker && strcmp(maker, module) != 0) add_extension(walk, value, maker);
  }
}

/* For the global table on top. A class may be half made while its module requires another. */
static bool is_new_or_growing(const Walk *walk) {
  lua_State *L = walk->L;
  lua_Integer size = (lua_Integer)shape_count(L, -1, MOST_WATCHED_ENTRIES);
  bool is_same =
      context_get(L, walk->context, TABLE_GLOBALS, -1) != LUA_TNIL && lua_tointeger(L, -1) == size;
  lua_pop(L, 1);
  lua_pushinteger(L, size);
  context_set(L, walk->context, TABLE_GLOBALS, -2);
  return !is_same;
}

static void find_globals(Walk *walk, int name) {
  lua_State *L = walk->L;
  lua_pushglobaltable(L);
  int globals = lua_gettop(L);
  if (shape_count(L, globals, MOST_TABLE_ENTRIES) > MOST_TABLE_ENTRIES) return;
  for (lua_pushnil(L); lua_next(L, globals); lua_pop(L, 1)) {
    const char *key = walk_field_name(L, -2);
    bool is_candidate = lua_istable(L, -1) || shape_is_lua_function(L, -1);
    if (key && is_candidate && !owners_has(L, walk->context, -1) &&
        (walk->is_batch || lua_isfunction(L, -1) || is_new_or_growing(walk)) &&
        is_made_by(L, globals + 2, lua_tostring(L, name)))
      walk_add_edge(walk, name, BY_GLOBAL, key, RANK_CODE);
  }
}

static bool has_c_function(lua_State *L, int module) {
  int top = lua_gettop(L);
  bool has = lua_iscfunction(L, module);
  if (owners_is_module_sized(L, module))
    for (lua_pushnil(L); !has && lua_next(L, module); lua_pop(L, 1)) has = lua_iscfunction(L, -1);
  lua_settop(L, top);
  return has;
}

/*
 * A C module keeps its metatables in the registry, where luaL_newmetatable has named them. Where
 * the order of loading is unknown, a metatable is given to the module that its name starts with.
 */
static void find_metatables(Walk *walk, int name, int value) {
  lua_State *L = walk->L;
  if (!has_c_function(L, value)) return;
  int key = lua_gettop(L) + 1;
  for (lua_pushnil(L); lua_next(L, LUA_REGISTRYINDEX); lua_settop(L, key)) {
    const char *type = walk_field_name(L, key);
    if (!type || !lua_istable(L, -1) || strcmp(type, LUA_FILEHANDLE) == 0 ||
        !shape_has_field(L, -1, "__name") || owners_has(L, walk->context, -1))
      continue;
    bool is_new = context_get(L, walk->context, TABLE_GLOBALS, key + 1) == LUA_TNIL;
    lua_pop(L, 1);
    lua_pushinteger(L, 0);
    context_set(L, walk->context, TABLE_GLOBALS, key + 1);
    if (walk->is_batch ? strncmp(type, lua_tostring(L, name), lua_rawlen(L, name)) == 0 : is_new)
      walk_add_edge(walk, name, BY_REGISTRY, type, RANK_CODE);
  }
}

/*
 * For a new module, whose name and value are at those indices. May leave values on the stack. A
 * module may add to its ancestors, to the modules that it holds, and to the globals. If it returned
 * nothing, then adding to some module may be all that it did.
 */
static void walk_find_side_effects(Walk *walk, int name, int value) {
  lua_State *L = walk->L;
  const char *module = lua_tostring(L, name);
  if (owners_is_standard(module)) return;
  lua_rawgeti(L, LUA_REGISTRYINDEX, walk->context->loaded);
  int loaded = lua_gettop(L);
  for (const char *dot = strchr(module, '.'); dot; dot = strchr(dot + 1, '.'), lua_pop(L, 1)) {
    lua_pushlstring(L, module, (size_t)(dot - module));
    lua_rawget(L, loaded);
    find_additions(walk, module, value);
  }
  find_metatables(walk, name, value);
  if (walk->is_batch) {
    find_extensions(walk, module, value);
    find_globals(walk, name);
    return;
  }
  bool returned_nothing = !shape_is_reference(lua_type(L, value));
  returned_nothing ? context_push_modules(L, walk->context) : lua_pushvalue(L, walk->met);
  for (lua_pushnil(L); lua_next(L, loaded + 1); lua_pop(L, 2)) {
    lua_pushvalue(L, returned_nothing ? -1 : -2);
    find_additions(walk, module, value);
  }
  find_globals(walk, name);
}

/* Finds what a module has put elsewhere: in other modules, in the globals and in the registry. */
#include "transfer/baseline.h"
#include "transfer/owners_walk.h"
#include "transfer/shape.h"

#include <string.h>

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
 * A module may add to its ancestors, to the modules that it holds, and to the globals. If it
 * returned nothing, then adding to some module may be all that it did.
 */
void walk_find_side_effects(Walk *walk, int name, int value) {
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

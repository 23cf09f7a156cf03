#include "transfer/uses.h"

#include "transfer/builtin.h"
#include "transfer/chunk.h"
#include "transfer/code.h"
#include "transfer/shape.h"

#include <string.h>

typedef struct {
  lua_State *L;
  int uses, places; /* stack indices; the latter is from a name's identity to its flags' place */
} Collector;

unsigned uses_flags_of_global(const char *name) {
  if (!builtin_is_global(name)) return 0;
  bool opens = strcmp(name, "load") == 0 || strcmp(name, "loadfile") == 0 ||
               strcmp(name, "dofile") == 0 || strcmp(name, LUA_GNAME) == 0;
  return NAME_IS_STANDARD | (opens ? NAME_OPENS_GLOBALS : 0) |
         (strcmp(name, "require") == 0 ? NAME_IS_REQUIRE : 0) |
         standard_named(name) << NAME_LIBRARY_SHIFT;
}

static void add_flags(lua_State *L, int list, lua_Integer place, unsigned flags) {
  lua_rawgeti(L, list, place);
  lua_pushinteger(L, lua_tointeger(L, -1) | flags);
  lua_rawseti(L, list, place);
  lua_pop(L, 1);
}

/* Adds a name to the list on top, or adds the flags to those that the name has there. */
static void add_name(const Collector *collector, ChunkString key, unsigned flags,
                     ChunkString detail) {
  lua_State *L = collector->L;
  int list = lua_gettop(L);
  lua_pushlstring(L, key.bytes, key.length);
  detail.bytes ? (void)lua_pushlstring(L, detail.bytes, detail.length) : lua_pushboolean(L, false);
  lua_pushfstring(L, "%p %d %s %s", lua_topointer(L, list),
                  (int)(flags & (NAME_IS_INDIRECT | NAME_IS_ARGUMENT)), lua_tostring(L, list + 1),
                  detail.bytes ? lua_tostring(L, list + 2) : "");
  lua_pushvalue(L, -1);
  lua_rawget(L, collector->places);
  lua_Integer first = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (!first) {
    first = (lua_Integer)lua_rawlen(L, list) + 1;
    lua_pushinteger(L, first);
    lua_rawset(L, collector->places);
    lua_rawseti(L, list, first + NAME_DETAIL);
    lua_rawseti(L, list, first + NAME_KEY);
  }
  add_flags(L, list, first + NAME_FLAGS, flags);
  lua_settop(L, list);
}

static unsigned flags_of_key(lua_State *L, ChunkString key) {
  unsigned flags = uses_flags_of_global(lua_pushlstring(L, key.bytes, key.length));
  lua_pop(L, 1);
  return flags;
}

static bool is_globals_key(ChunkString key) {
  return key.length == strlen(LUA_GNAME) && memcmp(key.bytes, LUA_GNAME, key.length) == 0;
}

static void add_key(const Collector *collector, const UpvalueUse *use) {
  unsigned flags = flags_of_key(collector->L, use->key);
  ChunkString detail = name_library(flags)       ? use->field
                       : flags & NAME_IS_REQUIRE ? use->argument
                                                 : (ChunkString){0};
  if (is_globals_key(use->key) && use->field.bytes) {
    unsigned way = use->writes_field ? NAME_IS_WRITTEN : NAME_IS_READ;
    add_name(collector, use->field, flags_of_key(collector->L, use->field) | way | NAME_IS_INDIRECT,
             (ChunkString){0});
    flags &= ~NAME_OPENS_GLOBALS;
  } else if (is_globals_key(use->key) && use->indexes_value) {
    flags |= NAME_INDEXES_GLOBALS;
  }
  flags |= use->kind == USE_READ ? NAME_IS_READ : NAME_IS_WRITTEN;
  add_name(collector, use->key, flags | (use->writes_parameter ? NAME_GETS_PARAMETER : 0), detail);
}

static void collect_use(void *argument, const UpvalueUse *use) {
  const Collector *collector = argument;
  lua_State *L = collector->L;
  if (lua_rawgeti(L, collector->uses, use->upvalue) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawseti(L, collector->uses, use->upvalue);
  }
  if (!use->upvalue) {
    Standard standard = use->kind == USE_METHOD ? STANDARD_STRING : STANDARD_STRING_METATABLE;
    add_name(collector, (ChunkString){"", 0}, standard << NAME_LIBRARY_SHIFT, use->key);
  } else if (use->key.bytes) {
    add_key(collector, use);
  } else {
    add_flags(L, lua_gettop(L), 0,
              use->kind == USE_ASSIGN ? UPVALUE_IS_ASSIGNED
              : use->kind == USE_READ ? UPVALUE_IS_INDEXED
                                      : UPVALUE_IS_PASSED_ON);
    if (use->argument.bytes) add_name(collector, use->argument, NAME_IS_ARGUMENT, (ChunkString){0});
  }
  lua_pop(L, 1);
}

static void push_uses_of_code(lua_State *L, const char *code, size_t size) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  lua_newtable(L);
  Collector collector = {L, lua_gettop(L) - 1, lua_gettop(L)};
  chunk_visit_uses(L, code, size, collect_use, &collector);
  lua_pop(L, 1);
}

void uses_push_of_function(lua_State *L, Context *context) {
  const char *code = code_push_dump(L, context);
  push_uses_of_code(L, code, lua_rawlen(L, -1));
  lua_replace(L, -2);
}

/* Scanning may run finalizers that use the cache, so the entry is looked up again after it. */
bool uses_push(lua_State *L, Context *context, const Blob *code, bool may_raise) {
  CodeEntry *entry = code_entry_of(context, code);
  if (entry && entry->uses) return lua_rawgeti(L, LUA_REGISTRYINDEX, entry->uses);
  if (!may_raise) return false;
  push_uses_of_code(L, code->bytes, code->size);
  entry = code_entry_of(context, code);
  if (!entry || entry->uses) return true;
  entry->uses_nothing = shape_is_empty(L, -1);
  lua_pushvalue(L, -1);
  entry->uses = luaL_ref(L, LUA_REGISTRYINDEX);
  return true;
}

unsigned uses_push_list(lua_State *L, int uses, int upvalue) {
  if (lua_rawgeti(L, uses, upvalue) == LUA_TNIL) return 0;
  lua_rawgeti(L, -1, 0);
  unsigned usage = (unsigned)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return usage;
}

bool uses_next(lua_State *L, int list, NameUse *name) {
  lua_Integer first = name->next + 1;
  lua_settop(L, list);
  if (lua_isnil(L, list) || lua_rawgeti(L, list, first + NAME_FLAGS) == LUA_TNIL) {
    lua_settop(L, list);
    return false;
  }
  *name = (NameUse){name->next + NAME_FIELDS, list + 1, list + 2, (unsigned)lua_tointeger(L, -1)};
  lua_pop(L, 1);
  lua_rawgeti(L, list, first + NAME_KEY);
  lua_rawgeti(L, list, first + NAME_DETAIL);
  return true;
}

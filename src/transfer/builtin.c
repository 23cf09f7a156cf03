#include "transfer/builtin.h"

#include "context/error.h"
#include "context/handle.h"
#include "transfer/modules.h"
#include "transfer/owners.h"

#include <stdio.h>
#include <string.h>

#define LONGEST_NAME 32

typedef struct {
  lua_CFunction function;
  char module[LONGEST_NAME], field[LONGEST_NAME]; /* empty until the function is found */
} Query;

bool builtin_is_global(const char *name) {
  static const char *const NAMES[] = {
      "_G",       "_VERSION", "assert",   "collectgarbage", "dofile",  "error",  "getmetatable",
      "ipairs",   "load",     "loadfile", "next",           "pairs",   "pcall",  "print",
      "rawequal", "rawget",   "rawlen",   "rawset",         "require", "select", "setmetatable",
      "tonumber", "tostring", "type",     "warn",           "xpcall",  NULL};
  const char *const *global = NAMES;
  while (*global && strcmp(*global, name) != 0) global++;
  return *global || owners_is_standard(name);
}

static void remember(lua_State *L, Context *context, int value) {
  context_note_name(L, context, value);
  context_set(L, context, TABLE_KNOWN, value);
}

void builtin_name(lua_State *L, Context *context, const char *name, size_t length) {
  lua_pushlstring(L, name, length);
  remember(L, context, lua_gettop(L) - 1);
}

static const StandIn *find_stand_in(const Context *context, lua_CFunction function) {
  for (int i = 0; function && i < MOST_STAND_INS; i++)
    if (context->stand_ins[i].function == function) return &context->stand_ins[i];
  return NULL;
}

bool builtin_is_stand_in(const Context *context, lua_CFunction function) {
  return find_stand_in(context, function) != NULL;
}

/* Of several names for one function, the first in the alphabet is taken. */
static int search_standard_libraries(lua_State *L) {
  Query *query = lua_touserdata(L, 1);
  luaL_openlibs(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      if (lua_tocfunction(L, -1) != query->function) continue;
      if (query->field[0] && strcmp(query->field, lua_tostring(L, -2)) < 0) continue;
      snprintf(query->module, sizeof query->module, "%s", lua_tostring(L, -4));
      snprintf(query->field, sizeof query->field, "%s", lua_tostring(L, -2));
    }
  }
  return 0;
}

/* A new state is asked, since the program may have changed this state's libraries. */
static bool push_standard_name(lua_State *L, lua_CFunction function) {
  Query query = {.function = function};
  lua_State *pristine = compat_new_state(memory_resize_for_lua, NULL);
  if (!pristine) raise_no_memory(L);
  lua_pushcfunction(pristine, search_standard_libraries);
  lua_pushlightuserdata(pristine, &query);
  int status = lua_pcall(pristine, 1, 0, 0);
  lua_close(pristine);
  if (status != LUA_OK) raise_no_memory(L);
  if (query.field[0]) lua_pushfstring(L, "%s%c%s", query.module, '\0', query.field);
  return query.field[0];
}

/* Pops a table. If the value at the index is in that table, pushes the value's name. */
static bool push_member_name(lua_State *L, int value, const char *module) {
  int table = lua_gettop(L);
  bool found = false;
  if (lua_istable(L, table))
    for (lua_pushnil(L); !found && lua_next(L, table); lua_pop(L, 1))
      found = lua_rawequal(L, -1, value) && lua_type(L, -2) == LUA_TSTRING;
  if (found) lua_pushfstring(L, "%s%c%s", module, '\0', lua_tostring(L, -1));
  lua_copy(L, -1, table);
  lua_settop(L, table - !found);
  return found;
}

static bool push_library_name(lua_State *L, Context *context, int function) {
  for (Kind kind = 0; kind < KIND_COUNT; kind++) {
    if (!context->metatables[kind]) continue;
    handle_push_methods(L, context, kind);
    if (push_member_name(L, function, handle_type_name(kind))) return true;
  }
  lua_pushcfunction(L, context->library->open);
  lua_call(L, 0, 1);
  if (push_member_name(L, function, MODULE_NAME)) return true;
  lua_getfield(L, LUA_REGISTRYINDEX, INTERNAL_MODULE_NAME);
  return push_member_name(L, function, INTERNAL_MODULE_NAME);
}

static bool push_file_name(lua_State *L, int index) {
  const luaL_Stream *stream = luaL_testudata(L, index, LUA_FILEHANDLE);
  const FILE *file = stream && stream->closef ? stream->f : NULL;
  const char *field = file == stdin    ? "stdin"
                      : file == stdout ? "stdout"
                      : file == stderr ? "stderr"
                                       : NULL;
  if (field) lua_pushfstring(L, "%s%c%s", LUA_IOLIBNAME, '\0', field);
  return field != NULL;
}

bool builtin_push_name(lua_State *L, Context *context) {
  int value = lua_gettop(L);
  lua_CFunction function = lua_tocfunction(L, value);
  const StandIn *stand_in = find_stand_in(context, function);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (stand_in && stand_in->module)
    lua_pushfstring(L, "%s%c%s", stand_in->module, '\0', stand_in->field);
  else if (function ? !push_standard_name(L, function) && !push_library_name(L, context, value)
                    : !push_file_name(L, value))
    return false;
  lua_pushvalue(L, -1);
  remember(L, context, value);
  return true;
}

static bool push_if_methods(lua_State *L, Context *context, const char *module) {
  Kind kind = 0;
  while (kind < KIND_COUNT && strcmp(handle_type_name(kind), module) != 0) kind++;
  if (kind < KIND_COUNT) handle_push_methods(L, context, kind);
  return kind < KIND_COUNT;
}

/* With the reason on top. */
static void refuse(lua_State *L, Context *context, const char *module) {
  lua_pushfstring(L, "module '%s'", module);
  lua_insert(L, -2);
  error_raise_transfer(L, context);
}

void builtin_resolve(lua_State *L, Context *context, const char *name, size_t length) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (lua_getfield(L, -1, name) == LUA_TNIL) {
    lua_pop(L, 1);
    if (!push_if_methods(L, context, name) && modules_require(L, context, name) != MODULE_LOADED)
      refuse(L, context, name);
  }
  size_t module_length = strlen(name);
  int depth = 1;
  if (module_length < length) {
    const char *field = name + module_length + 1;
    if (!lua_istable(L, -1) || lua_getfield(L, -1, field) == LUA_TNIL) {
      lua_pushfstring(L, "in the receiving state it has no '%s' (see threadFactory.libs)", field);
      refuse(L, context, name);
    }
    depth++;
  }
  lua_copy(L, -1, -1 - depth);
  lua_pop(L, depth);
}

#include "transfer/names.h"

#include "transfer/error.h"
#include "transfer/handle.h"

#include <string.h>

static const char *const STANDARD_MODULES[] = {"string", "table", "math",  "coroutine", "io",
                                               "os",     "utf8",  "debug", "package",   NULL};

static const char *const BASE_FUNCTIONS[] = {
    "assert",   "collectgarbage", "dofile",  "error",  "getmetatable", "ipairs",   "load",
    "loadfile", "next",           "pairs",   "pcall",  "print",        "rawequal", "rawget",
    "rawlen",   "rawset",         "require", "select", "setmetatable", "tonumber", "tostring",
    "type",     "warn",           "xpcall",  NULL};

static void push_loaded(lua_State *L, const Context *context) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
}

static uint64_t fingerprint(lua_State *L, const Context *context) {
  uint64_t sum = 0;
  push_loaded(L, context);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) sum += (uintptr_t)lua_topointer(L, -1);
  lua_pop(L, 1);
  return sum | 1;
}

bool names_are_fresh(lua_State *L, const Context *context) {
  return context->modules_fingerprint == fingerprint(L, context);
}

/* Else a module that is loaded anew could take its forerunner's address, and pass for it. */
static void keep_modules_alive(lua_State *L, Context *context, int loaded) {
  context_reset(L, context, TABLE_MODULES);
  context_push(L, context, TABLE_MODULES);
  int kept = lua_gettop(L);
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, loaded);) lua_rawseti(L, kept, ++count);
  lua_pop(L, 1);
}

static void fill_table_filter(lua_State *L, Context *context, int known) {
  memset(context->named_tables, 0, sizeof context->named_tables);
  for (lua_pushnil(L); lua_next(L, known); lua_pop(L, 1)) {
    unsigned bit = names_filter_bit(lua_topointer(L, -2));
    if (lua_istable(L, -2)) context->named_tables[bit / 64] |= (uint64_t)1 << bit % 64;
  }
}

/* Names the value on top, unless it has a name already. */
static void add_name(lua_State *L, int known, const char *module, const char *field) {
  lua_pushvalue(L, -1);
  if (lua_rawget(L, known) == LUA_TNIL) {
    lua_pushvalue(L, -2);
    if (field)
      lua_pushfstring(L, "%s%c%s", module, '\0', field);
    else
      lua_pushstring(L, module);
    lua_rawset(L, known);
  }
  lua_pop(L, 1);
}

static bool has_raw_field(lua_State *L, const char *field) {
  lua_pushstring(L, field);
  bool has = lua_rawget(L, -2) != LUA_TNIL;
  lua_pop(L, 1);
  return has;
}

/* A table of plain data in a module is not a class, and is copied like any other. */
static bool is_class(lua_State *L) {
  static const char *const SIGNS[] = {"__index",    "__name",   "__tostring", "__call",  "__eq",
                                      "__lt",       "__add",    "__len",      "__close", "__gc",
                                      "__newindex", "__concat", NULL};
  if (!lua_istable(L, -1)) return false;
  for (const char *const *sign = SIGNS; *sign; sign++)
    if (has_raw_field(L, *sign)) return true;
  return false;
}

/* Where only C functions count, the rest are the script's own. */
static void add_members(lua_State *L, int known, const char *module, bool only_c) {
  if (!lua_istable(L, -1)) return;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING) continue;
    if (only_c ? lua_iscfunction(L, -1) : lua_isfunction(L, -1) || is_class(L))
      add_name(L, known, module, lua_tostring(L, -2));
  }
}

static bool is_standard(const char *module) {
  for (const char *const *name = STANDARD_MODULES; *name; name++)
    if (strcmp(*name, module) == 0) return true;
  return false;
}

static void add_standard_names(lua_State *L, int known, int loaded) {
  for (const char *const *module = STANDARD_MODULES; *module; module++) {
    if (lua_getfield(L, loaded, *module) == LUA_TTABLE) add_name(L, known, *module, NULL);
    add_members(L, known, *module, true);
    lua_pop(L, 1);
  }
  lua_pushglobaltable(L);
  for (const char *const *field = BASE_FUNCTIONS; *field; field++) {
    lua_pushstring(L, *field);
    lua_rawget(L, -2);
    if (lua_iscfunction(L, -1)) add_name(L, known, LUA_GNAME, *field);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

static void add_module_names(lua_State *L, const Context *context, int known, bool members) {
  int loaded = known + 1;
  for (lua_pushnil(L); lua_next(L, loaded); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING || lua_topointer(L, -1) == context->globals) continue;
    const char *module = lua_tostring(L, -2);
    if (members && !is_standard(module)) add_members(L, known, module, false);
    if (!members && (lua_istable(L, -1) || lua_isfunction(L, -1))) add_name(L, known, module, NULL);
  }
}

/* The methods of a handle go by the name of its type, as if that were a module. */
static void add_method_names(lua_State *L, Context *context, int known) {
  for (Kind kind = 0; kind < KIND_COUNT; kind++) {
    if (!context->metatables[kind]) continue;
    handle_push_methods(L, context, kind);
    add_members(L, known, handle_type_name(kind), true);
    lua_pop(L, 1);
  }
}

static bool push_if_methods(lua_State *L, Context *context, const char *module) {
  Kind kind = 0;
  while (kind < KIND_COUNT && strcmp(handle_type_name(kind), module) != 0) kind++;
  if (kind < KIND_COUNT) handle_push_methods(L, context, kind);
  return kind < KIND_COUNT;
}

/* A value with several names keeps the first, so those that every state has come first. */
void names_gather(lua_State *L, Context *context) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  context->modules_fingerprint = 0;
  context_reset(L, context, TABLE_KNOWN);
  context_push(L, context, TABLE_KNOWN);
  int known = lua_gettop(L);
  push_loaded(L, context);
  keep_modules_alive(L, context, known + 1);
  add_standard_names(L, known, known + 1);
  if (context->names_methods) add_method_names(L, context, known);
  add_module_names(L, context, known, false);
  add_module_names(L, context, known, true);
  lua_pushglobaltable(L);
  add_members(L, known, LUA_GNAME, true);
  context_push(L, context, TABLE_KNOWN);
  fill_table_filter(L, context, lua_gettop(L));
  /* A finalizer that gathered them meanwhile has replaced the table. */
  if (lua_rawequal(L, -1, known)) context->modules_fingerprint = fingerprint(L, context);
  lua_settop(L, known - 1);
}

static void refuse(lua_State *L, Context *context, const char *module, const char *reason) {
  lua_pushfstring(L, "module '%s'", module);
  lua_pushstring(L, reason);
  error_raise_transfer(L, context);
}

static void require_module(lua_State *L, Context *context, const char *module) {
  if (strcmp(module, MODULE_NAME) == 0 || strcmp(module, INTERNAL_MODULE_NAME) == 0) {
    luaL_requiref(L, MODULE_NAME, context->library->open, false);
    push_loaded(L, context);
    lua_getfield(L, -1, module);
    lua_replace(L, -3);
    lua_pop(L, 1);
    return;
  }
  if (lua_getglobal(L, "require") != LUA_TFUNCTION)
    refuse(L, context, module, "the receiving state has neither that module nor 'require'");
  lua_pushstring(L, module);
  int status = lua_pcall(L, 1, 1, 0);
  if (status == LUA_ERRMEM) lua_error(L);
  if (status != LUA_OK) refuse(L, context, module, luaL_tolstring(L, -1, NULL));
}

void names_resolve(lua_State *L, Context *context, const char *name, size_t length) {
  push_loaded(L, context);
  if (lua_getfield(L, -1, name) == LUA_TNIL) {
    lua_pop(L, 1);
    if (!push_if_methods(L, context, name)) require_module(L, context, name);
  }
  size_t module_length = strlen(name);
  int depth = 1;
  if (module_length < length) {
    const char *field = name + module_length + 1;
    if (!lua_istable(L, -1) || lua_getfield(L, -1, field) == LUA_TNIL)
      refuse(L, context, name,
             lua_pushfstring(L,
                             "in the receiving state it has no '%s' (a module's functions and "
                             "classes go by name, without the sender's changes)",
                             field));
    depth++;
  }
  lua_copy(L, -1, -1 - depth);
  lua_pop(L, depth);
}

#include "context/context.h"

#include <stdio.h>
#include <string.h>

static const char CONTEXT_KEY = 0;

typedef enum { STRONG, BY_KEYS, BY_VALUES, BY_BOTH, WEAKNESS_COUNT } Weakness;

static const char *const MODES[WEAKNESS_COUNT] = {NULL, "k", "v", "kv"};

static const Weakness WEAKNESSES[TABLE_COUNT] = {
    [TABLE_KNOWN] = BY_KEYS,       [TABLE_CLASSES] = BY_KEYS,      [TABLE_HANDLES] = BY_VALUES,
    [TABLE_FUTURES] = BY_VALUES,   [TABLE_ERRORS] = BY_BOTH,       [TABLE_OWNERS] = BY_KEYS,
    [TABLE_MEMBERS] = BY_VALUES,   [TABLE_DETOURS] = BY_KEYS,      [TABLE_EXTENSIONS] = BY_KEYS,
    [TABLE_REGISTRIES] = BY_KEYS,  [TABLE_RESOLVED] = BY_VALUES,   [TABLE_ORIGINS] = BY_BOTH,
    [TABLE_ARRIVALS] = BY_KEYS,    [TABLE_CLAIMED] = BY_KEYS,      [TABLE_DEPARTURES] = BY_KEYS,
    [TABLE_GLOBALS] = BY_KEYS,     [TABLE_DEFINITIONS] = BY_KEYS,  [TABLE_PROXIES] = BY_VALUES,
    [TABLE_LINGERING] = BY_VALUES, [TABLE_PROTOTYPES] = BY_VALUES, [TABLE_LINGERERS] = BY_KEYS,
    [TABLE_BASELINES] = BY_KEYS,   [TABLE_KEPT] = BY_KEYS};

/* lua_error knows this very string, and raises it as a memory error. */
_Noreturn int raise_no_memory(lua_State *L) {
  lua_pushliteral(L, "not enough memory");
  lua_error(L);
  UNREACHABLE();
}

void embedding_report(const Embedding *embedding, const char *text) {
  if (embedding && embedding->report)
    embedding->report(text, embedding->argument);
  else
    fprintf(stderr, "%s\n", text);
}

Context *context_find(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &CONTEXT_KEY);
  Context *context = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return context;
}

static void push_with_weakness(lua_State *L, Weakness weakness) {
  const char *const *mode = &MODES[weakness];
  lua_newtable(L);
  if (!*mode) return;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, mode) == LUA_TNIL) {
    lua_createtable(L, 0, 1);
    lua_replace(L, -2);
    lua_pushstring(L, *mode);
    lua_setfield(L, -2, "__mode");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, mode);
  }
  lua_setmetatable(L, -2);
}

static void push_context_table(lua_State *L, ContextTable table) {
  push_with_weakness(L, WEAKNESSES[table]);
}

int context_new_weak_table(lua_State *L) {
  push_with_weakness(L, BY_KEYS);
  return luaL_ref(L, LUA_REGISTRYINDEX);
}

void context_push_writable(lua_State *L, Context *context, ContextTable table) {
  if (context->tables[table] == context->empty_table) {
    push_context_table(L, table);
    if (context->tables[table] == context->empty_table) /* unless a finalizer has just made it */
      context->tables[table] = luaL_ref(L, LUA_REGISTRYINDEX);
    else
      lua_pop(L, 1);
  }
  context_push(L, context, table);
}

void context_set(lua_State *L, Context *context, ContextTable table, int key) {
  key = lua_absindex(L, key);
  context_push_writable(L, context, table);
  lua_pushvalue(L, key);
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 2);
}

void context_file_at(lua_State *L, Context *context, ContextTable table, const void *address) {
  context_push_writable(L, context, table);
  lua_pushvalue(L, -2);
  lua_rawsetp(L, -2, address);
  lua_pop(L, 1);
}

void context_note_name(lua_State *L, Context *context, int index) {
  const void *address = lua_topointer(L, index);
  if (context->is_closed || context_may_name(context, address)) return;
  if (!map_add(&context->named_addresses, (uintptr_t)address, 1)) raise_no_memory(L);
}

/* The stock interpreter's answer to Ctrl-C is an error that ends in these words. */
static bool is_ctrl_c(lua_State *L) {
  static const char WORDS[] = "interrupted!";
  size_t length = 0;
  const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &length) : "";
  return length >= sizeof WORDS - 1 && strcmp(text + length - (sizeof WORDS - 1), WORDS) == 0;
}

bool context_must_raise(lua_State *L, const Context *context, int status, size_t deliveries) {
  return status == LUA_ERRMEM || context->deliveries != deliveries ||
         (context->is_host && is_ctrl_c(L));
}

bool context_try(lua_State *L, const Context *context, int arguments, int results) {
  size_t deliveries = context->deliveries;
  int status = compat_pcall(L, arguments, results, 0);
  if (status != LUA_OK && context_must_raise(L, context, status, deliveries)) lua_error(L);
  return status == LUA_OK;
}

void context_push_modules(lua_State *L, const Context *context) {
  lua_newtable(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, -5)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
}

void context_reset(lua_State *L, Context *context, ContextTable table) {
  if (context->tables[table] == context->empty_table) return;
  push_context_table(L, table);
  lua_rawseti(L, LUA_REGISTRYINDEX, context->tables[table]);
}

void context_install(lua_State *L, Context *context) {
  lua_newtable(L);
  context->empty_table = luaL_ref(L, LUA_REGISTRYINDEX);
  for (int table = TABLE_MODULES; table < TABLE_COUNT; table++)
    context->tables[table] = context->empty_table;
  for (int table = 0; table < TABLE_MODULES; table++) {
    push_context_table(L, table);
    context->tables[table] = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  context->loaded = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  context->main_thread = lua_tothread(L, -1);
  lua_pushglobaltable(L);
  context->globals = lua_topointer(L, -1);
  lua_pop(L, 2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &CONTEXT_KEY);
}

PoolGroup *context_group(lua_State *L, Context *context) {
  context_check_open(L, context);
  if (!context->group || object_is_stale(context->group)) context->group = group_new();
  if (!context->group) raise_no_memory(L);
  return context->group;
}

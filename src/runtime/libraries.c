#include "runtime/libraries.h"

#include "platform/shared_library.h"
#include "runtime/commands.h"
#include "runtime/files.h"
#include "runtime/interrupt.h"
#include "runtime/stand_in.h"
#include "transfer/loading.h"
#include "transfer/modules.h"
#include "transfer/prelude.h"

#include <stdio.h>

INTERNAL_VARIABLE const char *const LIBRARY_NAMES[] = {
    "base", "package", "coroutine", "table", "io", "os", "string", "math", "utf8", "debug", NULL};

static int print_whole_line(lua_State *L) {
  const Embedding *embedding = state_of(L)->blueprint->embedding;
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, NULL);
    luaL_addvalue(&line);
  }
  bool is_redirected = embedding && embedding->print;
  if (!is_redirected) luaL_addchar(&line, '\n');
  luaL_pushresult(&line);
  size_t length;
  const char *text = lua_tolstring(L, -1, &length);
  if (is_redirected)
    embedding->print(text, length, embedding->argument);
  else if (fwrite(text, 1, length, stdout) == length)
    fflush(stdout);
  return 0;
}

/* Modules read a global with `rawget` in order to get past a strict guard. */
static int rawget_with_prelude(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checkany(L, 2);
  lua_settop(L, 2);
  lua_pushvalue(L, 2);
  if (lua_rawget(L, 1) != LUA_TNIL) return 1;
  lua_pushglobaltable(L);
  lua_rawequal(L, 1, -1) ? prelude_push_for_load(L, state_of(L)->context) : lua_pop(L, 1);
  return 1;
}

static void adjust_base(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {{"print", print_whole_line, STOCK_UNUSED},
                                          {"rawget", rawget_with_prelude, STOCK_UNUSED},
                                          {0}};
  stand_in_install(L, state, LUA_GNAME, FUNCTIONS);
  guard_base_library(L, state);
}

/* The __newindex of the registry's table from each C module's path to its handle. */
static int keep_module_loaded(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) shared_library_keep(lua_tostring(L, 2), lua_touserdata(L, 3));
  lua_rawset(L, 1);
  return 0;
}

/* Whether this call of `require` has to load a module, and no other call is loading one. */
static bool starts_outermost_load(lua_State *L, const Context *context) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_getfield(L, -1, lua_tostring(L, 1));
  bool is_loaded = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return !is_loaded && !modules_task_is_loading(L, context);
}

static int require_with_settings(lua_State *L) {
  Context *context = state_of(L)->context;
  luaL_checkstring(L, 1);
  if (context->is_closed || !starts_outermost_load(L, context))
    return stand_in_call_stock(L, STOCK_REQUIRE);
  loading_begin(L, context, 1);
  int count = stand_in_call_stock(L, STOCK_REQUIRE);
  lua_pushnil(L); /* so that this call no longer looks like one that is loading */
  lua_replace(L, 2);
  loading_end(L, context);
  return count;
}

/* The standard `require` finds the package library, which is on top, in its upvalue. */
static void replace_require(lua_State *L, State *state) {
  static const Replacement REQUIRE[] = {{"require", require_with_settings, STOCK_REQUIRE}, {0}};
  lua_pushglobaltable(L);
  stand_in_install(L, state, LUA_GNAME, REQUIRE);
  lua_pushvalue(L, -2);
  lua_pushcclosure(L, require_with_settings, 1);
  lua_setfield(L, -2, "require");
  lua_pop(L, 1);
}

/* A C module may have left threads or destructors behind, so its code is never unloaded. */
static void adjust_package(lua_State *L, State *state) {
  replace_require(L, state);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, "_CLIBS");
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, keep_module_loaded);
  lua_setfield(L, -2, "__newindex");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

static int refuse_exit(lua_State *L) {
  return luaL_error(L, "os.exit is not allowed in a task: it would end the whole process");
}

/* Asking for the locale that is set already changes nothing, and is allowed. */
static int query_locale(lua_State *L) {
  const char *wanted = luaL_optstring(L, 1, NULL);
  lua_settop(L, 2);
  lua_pushvalue(L, 1);
  lua_pushnil(L);
  lua_replace(L, 1);
  stand_in_call_stock(L, STOCK_SETLOCALE);
  if (!wanted || lua_rawequal(L, -1, -2)) return 1;
  return luaL_error(L, "os.setlocale may only query in a task: all threads share the locale");
}

static void adjust_os(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {{"exit", refuse_exit, STOCK_UNUSED},
                                          {"setlocale", query_locale, STOCK_SETLOCALE},
                                          {"execute", commands_execute, STOCK_UNUSED},
                                          {0}};
  stand_in_install(L, state, LUA_OSLIBNAME, FUNCTIONS);
}

/*
 * Lua's own seed is the time and an address, which states made in turn often share. In a simulation
 * it depends only on the simulation's seed, and on which pool, worker and state this is.
 */
static void adjust_math(lua_State *L, State *state) {
  static _Atomic uint64_t states_made;
  const Worker *worker = state->runtime->worker;
  const Simulation *simulation = group_of(worker->pool)->simulation;
  uint64_t which = member_of(worker->pool)->number << 44 ^ (uint64_t)worker->number << 22 ^
                   state->runtime->states_made;
  lua_getfield(L, -1, "randomseed");
  lua_pushinteger(L, (lua_Integer)(simulation ? simulation_seed(simulation)
                                              : (uint64_t)clock_real() ^ (uintptr_t)L << 20));
  lua_pushinteger(L, (lua_Integer)(simulation ? which : ++states_made));
  lua_call(L, 2, 0);
}

static const struct {
  lua_CFunction open;
  void (*adjust)(lua_State *L, State *state);
} LIBRARIES[] = {{luaopen_base, adjust_base},
                 {luaopen_package, adjust_package},
                 {luaopen_coroutine, guard_coroutine_library},
                 {luaopen_table, NULL},
                 {luaopen_io, files_adjust_library},
                 {luaopen_os, adjust_os},
                 {luaopen_string, NULL},
                 {luaopen_math, adjust_math},
                 {luaopen_utf8, NULL},
                 {luaopen_debug, guard_debug_library}};

void libraries_open(lua_State *L, State *state) {
  for (unsigned i = 0; LIBRARY_NAMES[i]; i++) {
    if (i > 0 && !(state->blueprint->libraries >> i & 1)) continue;
    luaL_requiref(L, i == 0 ? LUA_GNAME : LIBRARY_NAMES[i], LIBRARIES[i].open, true);
    if (LIBRARIES[i].adjust) LIBRARIES[i].adjust(L, state);
    lua_pop(L, 1);
  }
}

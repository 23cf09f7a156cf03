#include "runtime/libraries.h"

#include "runtime/interrupt.h"

#include <stdio.h>

const char *const LIBRARY_NAMES[] = {"base",   "package", "coroutine", "table", "io", "os",
                                     "string", "math",    "utf8",      "debug", NULL};

static int print_whole_line(lua_State *L) {
  const Embedding *embedding = ((Context *)lua_touserdata(L, lua_upvalueindex(1)))->embedding;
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

static void adjust_base(lua_State *L, State *state) {
  lua_pushlightuserdata(L, state->context);
  lua_pushcclosure(L, print_whole_line, 1);
  lua_setfield(L, -2, "print");
  guard_base_library(L, state->context);
}

/* A C module may have left threads or destructors behind, so its code is never unloaded. */
static void adjust_package(lua_State *L, State *state) {
  (void)state;
  if (lua_getfield(L, LUA_REGISTRYINDEX, "_CLIBS") == LUA_TTABLE) {
    lua_pushnil(L);
    lua_setmetatable(L, -2);
  }
  lua_pop(L, 1);
}

static int refuse_exit(lua_State *L) {
  return luaL_error(L, "os.exit is not allowed in a task: it would end the whole process");
}

static int query_locale(lua_State *L) {
  if (!lua_isnoneornil(L, 1))
    return luaL_error(L, "os.setlocale may only query in a task: all threads share the locale");
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, 1);
  return 1;
}

static void adjust_os(lua_State *L, State *state) {
  (void)state;
  lua_pushcfunction(L, refuse_exit);
  lua_setfield(L, -2, "exit");
  lua_getfield(L, -1, "setlocale");
  lua_pushcclosure(L, query_locale, 1);
  lua_setfield(L, -2, "setlocale");
}

/* Lua's own seed is the time and an address, which states made in turn often share. */
static void adjust_math(lua_State *L, State *state) {
  static _Atomic lua_Integer states_made;
  (void)state;
  lua_getfield(L, -1, "randomseed");
  lua_pushinteger(L, (lua_Integer)((uint64_t)clock_now() ^ (uintptr_t)L << 20));
  lua_pushinteger(L, ++states_made);
  lua_call(L, 2, 0);
}

static const struct {
  lua_CFunction open;
  void (*adjust)(lua_State *L, State *state);
} LIBRARIES[] = {{luaopen_base, adjust_base},
                 {luaopen_package, adjust_package},
                 {luaopen_coroutine, guard_coroutine_library},
                 {luaopen_table, NULL},
                 {luaopen_io, NULL},
                 {luaopen_os, adjust_os},
                 {luaopen_string, NULL},
                 {luaopen_math, adjust_math},
                 {luaopen_utf8, NULL},
                 {luaopen_debug, NULL}};

/* So that a task can return one of these functions, and a module that holds one is recognised. */
static void note_stand_ins(lua_State *L, Context *context) {
  static const char *const NAMES[][2] = {
      {LUA_GNAME, "print"},      {LUA_GNAME, "pcall"},          {LUA_GNAME, "xpcall"},
      {LUA_GNAME, "load"},       {LUA_OSLIBNAME, "exit"},       {LUA_OSLIBNAME, "setlocale"},
      {LUA_COLIBNAME, "resume"}, {LUA_COLIBNAME, "wrap"},       {LUA_COLIBNAME, "close"},
      {LUA_COLIBNAME, "yield"},  {LUA_COLIBNAME, "isyieldable"}};
  _Static_assert(sizeof NAMES / sizeof *NAMES <= MOST_STAND_INS, "room for each stand-in");
  int top = lua_gettop(L);
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++, lua_settop(L, top)) {
    if (lua_getglobal(L, NAMES[i][0]) != LUA_TTABLE) continue;
    lua_getfield(L, -1, NAMES[i][1]);
    context->stand_ins[i] = (StandIn){lua_tocfunction(L, -1), NAMES[i][0], NAMES[i][1]};
  }
}

void libraries_open(lua_State *L, State *state) {
  for (unsigned i = 0; LIBRARY_NAMES[i]; i++) {
    if (i > 0 && !(state->blueprint->libraries >> i & 1)) continue;
    luaL_requiref(L, i == 0 ? LUA_GNAME : LIBRARY_NAMES[i], LIBRARIES[i].open, true);
    if (LIBRARIES[i].adjust) LIBRARIES[i].adjust(L, state);
    lua_pop(L, 1);
  }
  note_stand_ins(L, state->context);
}

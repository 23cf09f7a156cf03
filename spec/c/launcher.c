/*
 * launcher [-lMODULE] SCRIPT [ARGUMENT...]: runs a script as lua5.4 does, with the library linked
 * in. On the web, which has no shared libraries, the specs' other C modules are linked in too.
 */
#include "executors.h"
#include "lua_compat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __EMSCRIPTEN__

int luaopen_lfs(lua_State *L), luaopen_lpeg(lua_State *L), luaopen_spec_native(lua_State *L),
    luaopen_executors_lab_simulator(lua_State *L);

static void preload_modules(lua_State *L, void *unused) {
  static const luaL_Reg LINKED[] = {{"lfs", luaopen_lfs},
                                    {"lpeg", luaopen_lpeg},
                                    {"spec_native", luaopen_spec_native},
                                    {"executors.lab.simulator", luaopen_executors_lab_simulator},
                                    {0}};
  (void)unused;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, LINKED, 0);
  lua_pop(L, 1);
}

static void preload(lua_State *L) {
  executors_host_options options = {.size = sizeof options, .open_state = preload_modules};
  executors_attach(L, &options);
  preload_modules(L, NULL);
}

#else

static void preload(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, luaopen_executors);
  lua_setfield(L, -2, "executors");
}

#endif

static int run_script(lua_State *L) {
  char **argv = lua_touserdata(L, 1);
  int count = 0;
  luaL_openlibs(L);
  lua_gc(L, LUA_GCGEN, 0, 0);
  preload(L);
  if (strncmp(argv[1], "-l", 2) == 0 && argv[2]) {
    lua_getglobal(L, "require");
    lua_pushstring(L, *++argv + 2);
    lua_call(L, 1, 0);
  }
  lua_newtable(L);
  for (int i = 0; argv[i]; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i - 1);
  }
  lua_setglobal(L, "arg");
  if (luaL_loadfile(L, argv[1]) != LUA_OK) return lua_error(L);
  for (; argv[count + 2]; count++) {
    luaL_checkstack(L, 1, "too many arguments");
    lua_pushstring(L, argv[count + 2]);
  }
  lua_call(L, count, 0);
  return 0;
}

int main(int argc, char **argv) {
  executors_process_options options = {.size = sizeof options};
  if (getenv("LAUNCHER_NO_SIGNAL")) options.interrupt_signal = EXECUTORS_NO_SIGNAL;
  options.manual = getenv("LAUNCHER_MANUAL") != NULL;
  if (argc < 2 || executors_configure(&options) != EXECUTORS_OK) return 2;
  lua_State *L = luaL_newstate();
  lua_pushcfunction(L, run_script);
  lua_pushlightuserdata(L, argv);
  int status = lua_pcall(L, 1, 0, 0);
  if (status != LUA_OK) fprintf(stderr, "%s: %s\n", argv[0], luaL_tolstring(L, -1, NULL));
  lua_close(L);
  return status != LUA_OK;
}

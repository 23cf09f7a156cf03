/* launcher SCRIPT [ARGUMENT...]: runs a script as lua5.4 does, with the library linked in. */
#include "executors.h"
#include "lua_compat.h"

#include <stdio.h>
#include <stdlib.h>

static int run_script(lua_State *L) {
  char **argv = lua_touserdata(L, 1);
  int count = 0;
  luaL_openlibs(L);
  lua_gc(L, LUA_GCGEN, 0, 0);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, luaopen_executors);
  lua_setfield(L, -2, "executors");
  lua_newtable(L);
  for (int i = 0; argv[i]; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i - 1);
  }
  lua_setglobal(L, "arg");
  if (luaL_loadfile(L, argv[1]) != LUA_OK) return lua_error(L);
  for (; argv[count + 2]; count++) lua_pushstring(L, argv[count + 2]);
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

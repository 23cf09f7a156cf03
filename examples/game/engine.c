/* Opens Lua with the library in it. */
#include "game.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void engine_check(executors_status status) {
  if (status == EXECUTORS_OK) return;
  fprintf(stderr, "%s: %s\n", executors_status_name(status), executors_last_error());
  exit(EXIT_FAILURE);
}

double engine_now(void) {
  return (double)SDL_GetPerformanceCounter() / (double)SDL_GetPerformanceFrequency();
}

/* Terrain can wait, so waking its worker must not take the core from the frame. */
static void on_thread_start(const char *name, void *unused) {
  (void)unused;
  if (strstr(name, "terrain")) SDL_SetThreadPriority(SDL_THREAD_PRIORITY_LOW);
}

/* Workers inherit package.path. */
static void find_scripts_beside_program(lua_State *L) {
  char *directory = SDL_GetBasePath();
  lua_getglobal(L, "package");
  lua_pushfstring(L, "%s?.lua", directory ? directory : "./");
  lua_setfield(L, -2, "path");
  lua_pop(L, 1);
  SDL_free(directory);
}

lua_State *engine_open(void) {
  executors_host_options options = {.size = sizeof options, .thread_start = on_thread_start};
  lua_State *L = luaL_newstate();
  if (!L) exit(EXIT_FAILURE);
  luaL_openlibs(L);
  find_scripts_beside_program(L);
  engine_check(executors_attach(L, &options));
  return L;
}

/* Opens Lua with the library in it. */
#include "game.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

void engine_check(executors_status status) {
  if (status == EXECUTORS_OK) return;
  fprintf(stderr, "%s: %s\n", executors_status_name(status), executors_last_error());
  exit(EXIT_FAILURE);
}

double engine_now(void) {
  return (double)SDL_GetPerformanceCounter() / (double)SDL_GetPerformanceFrequency();
}

static executors_pool *jobs;

executors_pool *engine_pool(void) { return jobs; }

/* Waking a worker must not take the core from the frame. */
static void lower_priority(const char *name, void *unused) {
  (void)name, (void)unused;
  SDL_SetThreadPriority(SDL_THREAD_PRIORITY_LOW);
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

/* With no threads every pool is manual, and executors_poll runs its tasks. */
lua_State *engine_open(int threads) {
  executors_process_options process = {.size = sizeof process, .manual = threads == 0};
  executors_host_options callbacks = {.size = sizeof callbacks, .thread_start = lower_priority};
  executors_pool_options options = {.size = sizeof options,
                                    .threads = SDL_max(threads, 1),
                                    .queue = EXECUTORS_PRIORITY,
                                    .name = "jobs",
                                    .callbacks = &callbacks};
  engine_check(executors_configure(&process));
  lua_State *L = luaL_newstate();
  if (!L) exit(EXIT_FAILURE);
  luaL_openlibs(L);
  find_scripts_beside_program(L);
  engine_check(executors_attach(L, NULL));
  engine_check(executors_pool_new(L, &options, &jobs));
  return L;
}

void engine_close(lua_State *L) {
  executors_pool_release(jobs);
  lua_close(L);
}

/*
 * Runs the mods in turn on one confined worker. The last one shows that the worker survived. This
 * keeps a careless mod from harming the game. It is no security sandbox: a hostile mod can still
 * ship bytecode that corrupts the process, or stall its worker in one long call.
 */
#include "game.h"

#include <stdio.h>

typedef struct {
  const char *name;
  executors_status expected, status;
} Mod;

static Mod mods[] = {{"mods.spinner", EXECUTORS_TIME_LIMIT, EXECUTORS_PENDING},
                     {"mods.hoarder", EXECUTORS_MEMORY_LIMIT, EXECUTORS_PENDING},
                     {"mods.snooper", EXECUTORS_FAILED, EXECUTORS_PENDING},
                     {"mods.greeter", EXECUTORS_OK, EXECUTORS_PENDING}};

static void note_ending(lua_State *L, executors_future *future, void *mod) {
  (void)L;
  ((Mod *)mod)->status = executors_future_status(future);
}

static void start(lua_State *L, executors_pool *pool, Mod *mod) {
  executors_task_options options = {.size = sizeof options, .name = mod->name, .time_limit = 1};
  executors_future *future;
  lua_getglobal(L, "require");
  lua_pushstring(L, mod->name);
  engine_check(executors_submit_lua(L, pool, 1, &options, &future));
  engine_check(executors_on_complete(L, future, note_ending, mod));
  executors_future_release(future);
}

void mods_start(lua_State *L) {
  static const char *const LIBS[] = {"package", "string", "table", "math", NULL};
  executors_pool_options options = {.size = sizeof options,
                                    .kind = EXECUTORS_SINGLE,
                                    .name = "mods",
                                    .memory_limit = 8 << 20,
                                    .libs = LIBS,
                                    .confined = true};
  executors_pool *pool;
  engine_check(executors_pool_new(L, &options, &pool));
  for (size_t i = 0; i < SDL_arraysize(mods); i++) start(L, pool, &mods[i]);
  executors_pool_release(pool);
}

bool mods_are_done(void) {
  for (size_t i = 0; i < SDL_arraysize(mods); i++)
    if (mods[i].status == EXECUTORS_PENDING) return false;
  return true;
}

bool mods_report(void) {
  bool as_expected = true;
  for (size_t i = 0; i < SDL_arraysize(mods); i++) {
    printf("%s: %s\n", mods[i].name, executors_status_name(mods[i].status));
    as_expected &= mods[i].status == mods[i].expected;
  }
  return as_expected;
}

/*
 * A worker's debug.sethook and debug.gethook, which neither remove nor show the interrupt's hook.
 */
#include "runtime/debug_hook.h"
#include "runtime/interrupt.h"
#include "runtime/stand_in.h"

#include <string.h>

static const struct {
  char letter;
  int mask;
} EVENTS[] = {{'c', LUA_MASKCALL}, {'r', LUA_MASKRET}, {'l', LUA_MASKLINE}};

#define EVENT_COUNT (sizeof EVENTS / sizeof *EVENTS)

/* The first argument if it is a coroutine, else the running one. */
static void push_coroutine(lua_State *L) {
  if (lua_isthread(L, 1))
    lua_pushvalue(L, 1);
  else
    lua_pushthread(L);
}

static int guarded_sethook(lua_State *L) {
  int function = 1 + lua_isthread(L, 1), mask = 0, count = 0;
  if (!lua_isnoneornil(L, function)) {
    const char *letters = luaL_checkstring(L, function + 1);
    luaL_checktype(L, function, LUA_TFUNCTION);
    count = (int)luaL_optinteger(L, function + 2, 0);
    mask = count > 0 ? LUA_MASKCOUNT : 0;
    for (size_t i = 0; i < EVENT_COUNT; i++)
      if (strchr(letters, EVENTS[i].letter)) mask |= EVENTS[i].mask;
  }
  lua_settop(L, function);
  push_coroutine(L);
  lua_insert(L, -2);
  debug_hook_set(L, mask, count);
  Job *job = state_of(L)->context->job;
  if (job) job_switch(job, job->running); /* asks again for an interrupt that is on its way */
  return 0;
}

static int guarded_gethook(lua_State *L) {
  push_coroutine(L);
  DebugHook hook = debug_hook_get(L);
  if (!hook.function) return 1;
  if (lua_isnil(L, -1)) lua_pushliteral(L, "external hook");
  char letters[EVENT_COUNT];
  size_t length = 0;
  for (size_t i = 0; i < EVENT_COUNT; i++)
    if (hook.mask & EVENTS[i].mask) letters[length++] = EVENTS[i].letter;
  lua_pushlstring(L, letters, length);
  lua_pushinteger(L, hook.count);
  return 3;
}

void guard_debug_library(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {
      {"sethook", guarded_sethook, STOCK_UNUSED}, {"gethook", guarded_gethook, STOCK_UNUSED}, {0}};
  stand_in_install(L, state, LUA_DBLIBNAME, FUNCTIONS);
}

/* An engine's plugin that links the library. Each function returns 0 for success. */
#include <executors.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int plugin_open(int signal_number);
EXPORTED int plugin_work(void);
EXPORTED int plugin_close(void);

static lua_State *L;
static int opened_since_loading;

/* Returns how often this copy of the plugin had been opened before, or -1. */
int plugin_open(int signal_number) {
  executors_process_options options = {.size = sizeof options, .interrupt_signal = signal_number};
  if (signal_number && executors_configure(&options) != EXECUTORS_OK) return -1;
  L = luaL_newstate();
  luaL_openlibs(L);
  if (executors_attach(L, NULL) == EXECUTORS_OK) return opened_since_loading++;
  fprintf(stderr, "%s\n", executors_last_error());
  lua_close(L);
  return -1;
}

/* The loop allocates, because ThreadSanitizer delivers signals only in calls that it knows. */
int plugin_work(void) {
  static const char SCRIPT[] =
      "local E = require 'executors' "
      "Pool = Pool or E.newWorkStealingPool(2) "
      "local started = E.newCountDownLatch(1) "
      "local scope <close> = Pool:scope() "
      "local loop = scope:submit(function() "
      "  started:countDown() while true do local _ = ('x'):rep(5000) end end) "
      "started:await() assert(loop:cancel(true)) "
      "assert(Pool:submit(string.rep, 'ab', 2):get() == 'abab') E.delay(0):get()";
  if (luaL_dostring(L, SCRIPT) == LUA_OK) return 0;
  fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
  return 1;
}

int plugin_close(void) {
  lua_close(L);
  return 0;
}

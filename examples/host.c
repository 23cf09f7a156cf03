/*
 * A host that runs C and Lua tasks in one pool. It is valid C99 and C++.
 * cc examples/host.c $(pkg-config --cflags --libs executors) -o host
 */
#include <executors.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
#include <lua.hpp>
#else
#include <lauxlib.h>
#include <lualib.h>
#endif

static void check(executors_status status) {
  if (status == EXECUTORS_OK) return;
  fprintf(stderr, "%s: %s\n", executors_status_name(status), executors_last_error());
  exit(EXIT_FAILURE);
}

static int square(void *number) {
  *(int *)number *= *(int *)number;
  return 0;
}

static executors_future *submit_script(lua_State *L, executors_pool *pool, const char *source) {
  executors_future *future;
  if (luaL_loadstring(L, source) != LUA_OK) exit(EXIT_FAILURE);
  check(executors_submit_lua(L, pool, 0, NULL, &future));
  return future;
}

int main(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  check(executors_attach(L, NULL));

  executors_pool_options options;
  memset(&options, 0, sizeof options);
  options.size = sizeof options;
  options.threads = 2;
  executors_pool *pool;
  check(executors_pool_new(L, &options, &pool));

  int number = 12;
  executors_future *squared;
  executors_future *endless = submit_script(L, pool, "while true do end");
  executors_future *broken = submit_script(L, pool, "error('a bug in a script')");
  executors_future *summed =
      submit_script(L, pool, "local sum = 0 for i = 1, 100 do sum = sum + i end return sum");
  check(executors_submit(pool, square, &number, NULL, &squared));

  check(executors_wait(squared, EXECUTORS_FOREVER));
  check(executors_get(L, summed, EXECUTORS_FOREVER, NULL));
  int sum = (int)lua_tointeger(L, -1);
  printf("C says %d, Lua says %d\n", number, sum);

  int failed = executors_get(L, broken, EXECUTORS_FOREVER, NULL) == EXECUTORS_FAILED;
  printf("one task failed alone: %s\n", executors_last_error());
  int cancelled = executors_cancel(endless, 1);

  executors_future_release(squared);
  executors_future_release(summed);
  executors_future_release(broken);
  executors_future_release(endless);
  executors_pool_release(pool);
  lua_close(L); /* joins the workers */
  return number == 144 && sum == 5050 && failed && cancelled ? EXIT_SUCCESS : EXIT_FAILURE;
}

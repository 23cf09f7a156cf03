/*
 * The module spec_plugin, which leaves the address of its code behind, as a thread or a hook would.
 */
#include <lua.h>

static int count_calls(void) {
  static int calls;
  return ++calls;
}

/* The module is that address, as a string. */
int luaopen_spec_plugin(lua_State *L) {
  int (*function)(void) = count_calls;
  lua_pushlstring(L, (const char *)&function, sizeof function);
  return 1;
}

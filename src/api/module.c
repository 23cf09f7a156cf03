#include "binding/binding.h"

__attribute__((visibility("default"))) int luaopen_executors(lua_State *L) {
  return module_open(L);
}

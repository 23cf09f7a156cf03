#include "binding/tracing.h"

#include "binding/binding.h"
#include "observe/trace.h"

#include <string.h>

int tracing_start(lua_State *L) {
  context_check_unconfined(L, context_of(L), "trace");
  luaL_argcheck(L, lua_isnoneornil(L, 1), 1, "it takes none; the path goes to stopTrace");
  TraceResult result = trace_start();
  if (result == TRACE_ALREADY_ON)
    return luaL_error(L, "a trace is already running; call stopTrace first");
  if (result == TRACE_NO_MEMORY) return luaL_error(L, "not enough memory");
  return 0;
}

int tracing_stop(lua_State *L) {
  size_t length;
  context_check_unconfined(L, context_of(L), "trace");
  luaL_checktype(L, 1, LUA_TSTRING);
  const char *path = lua_tolstring(L, 1, &length);
  luaL_argcheck(L, strlen(path) == length, 1, "the path contains a zero byte");
  TraceCounts counts;
  TraceResult result = trace_stop(path, &counts);
  if (result == TRACE_NOT_ON) return luaL_error(L, "no trace is running; call startTrace first");
  if (result == TRACE_CANNOT_WRITE) {
    luaL_fileresult(L, 0, path);
    return luaL_error(L, "cannot write the trace, which keeps running: %s", lua_tostring(L, -2));
  }
  lua_pushinteger(L, (lua_Integer)counts.events);
  lua_pushinteger(L, (lua_Integer)counts.dropped);
  return 2;
}

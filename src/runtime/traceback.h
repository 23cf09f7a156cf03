/* The traceback of a coroutine of any Lua state, which must not be running on another thread. */
#ifndef RUNTIME_TRACEBACK_H
#define RUNTIME_TRACEBACK_H

#include "lua_compat.h"

#define TRACEBACK_SIZE 8192

/* Unlike luaL_traceback it changes no state, allocates nothing and cannot raise. */
INTERNAL void traceback_write(lua_State *coroutine, char text[TRACEBACK_SIZE]);

#endif

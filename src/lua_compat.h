/* The only file that includes Lua's headers. */
#ifndef LUA_COMPAT_H
#define LUA_COMPAT_H

#include "platform/assertion.h"

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

#if LUA_VERSION_NUM != 504
#error "executors needs Lua 5.4"
#endif

/* STACK_MARK notes the stack's height, and ASSERT_PUSHED checks how much it has grown since. */
#define STACK_MARK(L) const int marked_top = ASSERTS ? lua_gettop(L) : 0
#define ASSERT_PUSHED(L, count) ASSERT(lua_gettop(L) == marked_top + (count))

#endif

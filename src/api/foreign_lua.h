/*
 * A shared library is bound to the first Lua that it meets. A second plugin that brings a Lua of
 * its own would have its states driven by the first plugin's, and that is refused.
 */
#ifndef API_FOREIGN_LUA_H
#define API_FOREIGN_LUA_H

#include "lua_compat.h"
#include "platform/compiler.h"

/* True only if L has a base library, from another Lua. Needs 4 free slots, and never raises. */
INTERNAL bool is_foreign_lua(lua_State *L);

#endif

/* A Traffic (traffic.h) for Lua, which sends its tasks to real pools. Any state. */
#ifndef LAB_CLIENTS_H
#define LAB_CLIENTS_H

#include "lua_compat.h"
#include "platform/compiler.h"

/* clients(plan, tally, most demands) -> the clients, or nil if there are more demands */
INTERNAL int clients_new(lua_State *L);

#endif

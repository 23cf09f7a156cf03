/* Futures that no task ends: promises and timers. */
#ifndef LUA_API_PROMISE_H
#define LUA_API_PROMISE_H

#include "lua_api/arguments.h"

/* Gives the future the values from index 2 on as its results. False if it was done already. */
INTERNAL bool promise_succeed(lua_State *L, Context *context, Future *future);

/*
 * For a function of the module: calls the stack's values, and leaves only a future of the outcome.
 */
INTERNAL int push_future_of_call(lua_State *L);

/* Pushes the handle of a new future that succeeds after that long. */
INTERNAL Future *push_delay(lua_State *L, Context *context, Nanos duration);

#endif

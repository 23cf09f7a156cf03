/* The functions that show what tasks do: dumps, traces and simulations. */
#ifndef LUA_API_DIAGNOSTICS_H
#define LUA_API_DIAGNOSTICS_H

#include "lua_api/arguments.h"
#include "lua_compat.h"
#include "scheduler/task.h"

/* ---- Tracing ---- */

/* Executors.startTrace and Executors.stopTrace. Any state. */

INTERNAL int tracing_start(lua_State *L);

/* stopTrace(path) returns how many events it wrote, and how many were dropped. */
INTERNAL int tracing_stop(lua_State *L);

/* ---- Simulate ---- */

/* Executors.simulate: a function, and every pool that it makes, in virtual time. */

INTERNAL int simulate_call(lua_State *L);

/* See Library.abandon_calls. With no coroutine, the state is closing. */
INTERNAL void simulate_abandon(Context *context, lua_State *waiting);

#endif

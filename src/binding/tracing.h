/* Executors.startTrace and Executors.stopTrace. Any state. */
#ifndef BINDING_TRACING_H
#define BINDING_TRACING_H

#include "lua_compat.h"

INTERNAL int tracing_start(lua_State *L);

/* stopTrace(path) returns how many events it wrote, and how many were dropped. */
INTERNAL int tracing_stop(lua_State *L);

#endif

/* Executors.simulate: a function, and every pool that it makes, in virtual time. */
#ifndef BINDING_SIMULATE_H
#define BINDING_SIMULATE_H

#include "binding/binding.h"

INTERNAL int simulate_call(lua_State *L);

/* See Library.switch_point and Library.abandon_calls. */
INTERNAL void simulate_switch_point(lua_State *L, Context *context);
INTERNAL void simulate_abandon(Context *context, lua_State *waiting);

#endif

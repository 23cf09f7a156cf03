/*
 * Rejection handlers and priority functions. The state that gave one keeps the original in its
 * pool handle; any other decodes a copy, and keeps that in the same place.
 */
#ifndef BINDING_POLICY_H
#define BINDING_POLICY_H

#include "binding/arguments.h"
#include "runtime/blueprint.h"
#include "scheduler/tuning.h"

/* In the order of Rejection; ends with NULL. */
INTERNAL_ARRAYS(const char *const REJECTION_NAMES[]);

/*
 * Replaces a handler's name or function with two values, which must stay while `settings` is used.
 */
INTERNAL void policy_read_handler(Options options, Context *context, Settings *settings);

/* Gives those two values, at `index`, to the pool handle at `pool`. */
INTERNAL void policy_keep_handler(lua_State *L, int pool, int index);

/* Raises for a handler that a confined pool cannot have. */
INTERNAL void policy_check_handler(lua_State *L, const Blueprint *blueprint,
                                   const Settings *settings);

/* False, with nothing pushed, if the pool's handler is not a function. */
INTERNAL bool policy_push_handler(lua_State *L, Context *context, Pool *pool);

/* Calls the pool's priority function, which must exist, with `count` values from `first`. */
INTERNAL double policy_priority(lua_State *L, Context *context, Pool *pool, int first, int count);

/* Reads the options that `configure` takes too, and returns the SET_ flags of those present. */
INTERNAL unsigned policy_read_sizing(Options options, const Context *context, Sizing *sizing);

#endif

/*
 * An early baseline (baseline.h) may hold settings that the host cannot tell from the module's own
 * values. Only a fresh load shows them, and the workers make such loads anyway. So the host
 * describes the baseline once, and each worker that loads the module makes its own instance match.
 */
#ifndef VALUES_EARLY_H
#define VALUES_EARLY_H

#include "values/transfer.h"

/* In a host's state: pushes a table from each name of each early module to a boxed description. */
INTERNAL void early_push_descriptions(lua_State *L, Context *context);

/* In a worker's state: pops such a table, and applies what is new for the modules loaded here. */
INTERNAL void early_apply(lua_State *L, Context *context);

/*
 * Takes what early_apply has set out of the modules, or puts it back. A script usually loads all
 * its modules before it sets any up, so an early module must not see those values while it loads.
 */
INTERNAL void early_set_aside(lua_State *L, Context *context, bool is_aside);

/* After `open_state`: the modules that the host has loaded in this worker stay as they are. */
INTERNAL void early_exempt_loaded(lua_State *L, const Context *context);

#endif

/*
 * A confined state, for mods, keeps to its pool's `libs` and to its memory limit. It loads no C
 * module, inherits no searcher, and reads no file without `io`, except through `require`. Its
 * buffers and the values that it hands over count against the limit (base/account.h). The calls
 * that reach beyond its pool refuse it themselves, with context_check_unconfined.
 */
#ifndef RUNTIME_CONFINEMENT_H
#define RUNTIME_CONFINEMENT_H

#include "runtime/job.h"

/* For a new state, once its libraries are open. */
INTERNAL void confinement_apply(lua_State *L, State *state);

#endif

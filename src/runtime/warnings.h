/*
 * A worker state's warnings, from `warn` and from errors in finalizers. They are switched on and
 * off as in the stock interpreter, and each is reported whole, so that workers do not mix theirs.
 */
#ifndef RUNTIME_WARNINGS_H
#define RUNTIME_WARNINGS_H

#include "runtime/job.h"

/* After lua_newstate, and after lua_close. */
INTERNAL void warnings_open(State *state);
INTERNAL void warnings_close(State *state);

/* Whether warnings are on in that state, be it a host's or a worker's. */
INTERNAL bool warnings_are_on(const Context *context);

#endif

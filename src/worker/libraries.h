/* The standard libraries of a worker's state. */
#ifndef WORKER_LIBRARIES_H
#define WORKER_LIBRARIES_H

#include "worker/job.h"

/* ---- Opening the libraries ---- */

/* The standard libraries are changed where they would affect the whole process. */

/* Ends with NULL. The first, "base", is always opened. */
INTERNAL_ARRAYS(const char *const LIBRARY_NAMES[]);

INTERNAL void libraries_open(lua_State *L, State *state);

/* ---- Confinement ---- */

/*
 * A confined state, for mods, keeps to its pool's `libs` and to its memory limit. It loads no C
 * module, inherits no searcher, and reads no file without `io`, except through `require`. Its
 * buffers and the values that it hands over count against the limit (base/footprint.h). The calls
 * that reach beyond its pool refuse it themselves, with context_check_unconfined.
 */

/* For a new state, once its libraries are open. */
INTERNAL void confinement_apply(lua_State *L, State *state);

/* ---- Warnings ---- */

/*
 * A worker state's warnings, from `warn` and from errors in finalizers. They are switched on and
 * off as in the stock interpreter, and each is reported whole, so that workers do not mix theirs.
 */

/* After lua_newstate, and after lua_close. */
INTERNAL void warnings_open(State *state);
INTERNAL void warnings_close(State *state);

/* Whether warnings are on in that state, be it a host's or a worker's. */
INTERNAL bool warnings_are_on(const Context *context);

#endif

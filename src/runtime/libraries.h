/* The standard libraries of a worker state, changed where the process is shared. */
#ifndef RUNTIME_LIBRARIES_H
#define RUNTIME_LIBRARIES_H

#include "runtime/job.h"

/* Ends with NULL. The first, "base", is always opened. */
INTERNAL_ARRAYS(const char *const LIBRARY_NAMES[]);

INTERNAL void libraries_open(lua_State *L, State *state);

#endif

/* The error for a simulation in which every thread waits for ever. */
#ifndef RUNTIME_STALEMATE_H
#define RUNTIME_STALEMATE_H

#include "runtime/job.h"

/* Where the simulating state's registry keeps that error, so that no pcall can hide it. */
INTERNAL const char STALEMATE_KEY;

/*
 * Before a sleep: raises an error of kind "deadlock" if the simulation has woken its root for that.
 */
INTERNAL void stalemate_check(lua_State *L, Context *context);

#endif

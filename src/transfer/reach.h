/*
 * Finds out what the functions of a module can reach: the upvalues that they assign, the globals
 * and library functions that they name, and the other modules that they hold or require. The
 * answers go into the module's baseline, when a task first reaches that module.
 */
#ifndef TRANSFER_REACH_H
#define TRANSFER_REACH_H

#include "transfer/baseline.h"

/* Brings the fields of the baseline at the absolute index up to date. */
INTERNAL void reach_survey(lua_State *L, Context *context, int baseline);

/*
 * Replaces the registered metatable on top with a surveyed baseline that has no holders. A worker
 * keeps such a class from task to task, so its methods reach what a module's functions would.
 */
INTERNAL void reach_survey_class(lua_State *L, Context *context);

/* Whether a function of the baseline's module is running in this state. */
INTERNAL bool reach_is_running(lua_State *L, const Context *context, const Baseline *baseline);

#endif

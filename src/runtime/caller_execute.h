/*
 * os.execute for a task that the stock interpreter's own thread runs. The standard function would
 * make the whole process ignore Ctrl-C, so for the length of the task another takes its place.
 */
#ifndef RUNTIME_CALLER_EXECUTE_H
#define RUNTIME_CALLER_EXECUTE_H

#include "context/context.h"

/* Pushes CALLER_EXECUTE_SLOTS values. May raise, and has then replaced nothing. */
INTERNAL void caller_execute_install(lua_State *L, Context *context);

#define CALLER_EXECUTE_SLOTS 3

/* Pops those values. Never raises. */
INTERNAL void caller_execute_remove(lua_State *L);

#endif

/*
 * What a worker does around a task's outermost `require`. The new modules load as the script's did,
 * what they change counts as part of a fresh load, and they then get the script's settings.
 */
#ifndef TRANSFER_LOADING_H
#define TRANSFER_LOADING_H

#include "context/context.h"

/* `name` is the absolute index of the module's name. */
INTERNAL void loading_begin(lua_State *L, Context *context, int name);
INTERNAL void loading_end(lua_State *L, Context *context);

/*
 * After an error has been caught in `coroutine`, which is L or has died: ends the load that the
 * error has cut short, if there is one. The modules that had loaded by then are still there.
 */
INTERNAL void loading_end_if_failed(lua_State *L, Context *context, const lua_State *coroutine);

#endif

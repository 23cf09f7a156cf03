/* Making a worker find modules where the script finds them. */
#ifndef VALUES_SEARCH_H
#define VALUES_SEARCH_H

#include "values/transfer.h"

/*
 * How a state finds modules: its search paths, its Lua searchers and its Lua preload entries. A
 * message whose receiver may have to load a module ends with the sender's settings, which a worker
 * adopts beside its own. Searchers and loaders are decoded only when they are called.
 */

/*
 * This state's settings, which the state keeps alive until the next search_current. Without
 * `may_raise`, NULL if the settings have to be copied first.
 */
INTERNAL Object *search_current(lua_State *L, Context *context, bool may_raise);

/* Has the settings copied anew, to catch changes inside their searchers and loaders. */
INTERNAL void search_invalidate(Context *context);

/* Gives a worker's state the settings of another state. */
INTERNAL void search_adopt(lua_State *L, Context *context, Object *search);

INTERNAL const ObjectType SEARCH_TYPE;

/* Adopts the settings that the message ends with, if there are any and this is a worker's state. */
static inline void search_adopt_from(lua_State *L, Context *context, const Message *message) {
  Object *last = message->object_count ? message->objects[message->object_count - 1] : NULL;
  if (last && last != transfer_of(context)->adopted_search.object && last->type == &SEARCH_TYPE &&
      !context->is_host)
    search_adopt(L, context, last);
}

#endif

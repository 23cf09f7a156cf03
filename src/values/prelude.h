/* Making a module load in a worker as it did in the script. */
#ifndef VALUES_PRELUDE_H
#define VALUES_PRELUDE_H

#include "values/transfer.h"

/* ---- Prelude ---- */

/*
 * What a worker needs so that its modules load as the script's did: the script's globals, and the
 * descriptions of early.h. No bytecode shows which globals a module reads while it loads, since its
 * main chunk is gone by then. So the host keeps one shared copy of all its small globals, and a
 * worker decodes a global from that copy when a loading module misses the global.
 *
 * At other times a copied table may be out of date. A task that misses such a global gets an error,
 * as it does for a global that could not cross.
 */

/* A global with more entries, nested tables included, is no part of the prelude. */
#define MOST_PRELUDE_ENTRIES 2000

/*
 * The prelude for a message from this state, which the state keeps alive until the next call. A
 * worker passes on the last that it got, or NULL. Without `may_raise`, a host may give NULL too.
 */
INTERNAL Object *prelude_current(lua_State *L, Context *context, bool may_raise);

/* In a worker's state, before the message is decoded: adopts the prelude among its attachments. */
INTERNAL void prelude_adopt_from(lua_State *L, Context *context, const Message *message);

/* For a hook or a supplier: adopts the prelude, and decodes the message with lasting changes. */
INTERNAL int prelude_decode(lua_State *L, Context *context, const Message *message);

/* With the globals and a missing key at 1 and 2: pushes what a loading module gets, or nil. */
INTERNAL void prelude_push_for_load(lua_State *L, Context *context);

/* ---- Loading ---- */

/*
 * What a worker does around a task's outermost `require`. The new modules load as the script's did,
 * what they change counts as part of a fresh load, and they then get the script's settings.
 */

/* `name` is the absolute index of the module's name. */
INTERNAL void loading_begin(lua_State *L, Context *context, int name);
INTERNAL void loading_end(lua_State *L, Context *context);

/*
 * After an error has been caught in `coroutine`, which is L or has died: ends the load that the
 * error has cut short, if there is one. The modules that had loaded by then are still there.
 */
INTERNAL void loading_end_if_failed(lua_State *L, Context *context, const lua_State *coroutine);

#endif

/*
 * Applies a sender's changes (place.h) in a worker's state, and takes them back.
 *
 * A task's changes are in force only while that task runs, so tasks that take turns in one state do
 * not see each other's. The changes of a queue's item join those of the task that takes the item.
 * The changes that come with a hook or a thread local are lasting: they are in force whenever the
 * running task has no change of the same name. A place that the worker has changed itself is never
 * overwritten.
 *
 *   TABLE_LASTING    a change's name -> the lasting change
 *   TABLE_APPLIED    a change's name -> a record of how to take the change back
 *   TABLE_KEPT       a holder -> the set of the keys that `init` or `open_state` has set
 *   TABLE_NOTICES    the name of an option that has not arrived -> a text for onError
 */
#ifndef VALUES_OVERLAY_H
#define VALUES_OVERLAY_H

#include "values/place.h"

/* Pops a list of changes, and applies them: for the running task, or with NULL as lasting. */
INTERNAL void overlay_add(lua_State *L, Context *context, Arriving *task);

/* For a task that has ended. Never raises. */
INTERNAL void overlay_forget(lua_State *L, const Arriving *task);

/* After transfer_of(context)->arriving has changed. False when out of memory. Never raises. */
INTERNAL bool overlay_switch(Context *context);

/* After modules have loaded: applies the changes that were waiting for them. */
INTERNAL void overlay_end_load(lua_State *L, Context *context);

/* After `init`: whatever differs from a fresh load now stays this worker's own. */
INTERNAL void overlay_keep_own(lua_State *L, Context *context);

/* Whether `init` or `open_state` has set the place. The indices are absolute. Never raises. */
INTERNAL bool overlay_is_kept(lua_State *L, const Context *context, int holder, int key);

/* Pushes the change of that name that is in force, or nil. Returns the type. Never raises. */
INTERNAL int overlay_push_change(lua_State *L, const Context *context, int name);

/* Whether the value at the absolute index belongs to a module that is in use in the sender. */
INTERNAL bool overlay_module_stays(lua_State *L, const Context *context, int value);

/* Raises the "transfer" error of the refused change at the absolute index. */
INTERNAL int overlay_raise(lua_State *L, Context *context, int change);

/* Raises that error if the value at the index stands for a default file that could not cross. */
INTERNAL void overlay_check_file(lua_State *L, int index);

/* Notes for onError that what the script has set at `place` does not arrive, and why. */
INTERNAL void overlay_note_missing(lua_State *L, Context *context, const char *place,
                                   const char *reason);

#endif

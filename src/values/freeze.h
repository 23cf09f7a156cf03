/*
 * Between Lua's tables and frozen tables (shared_objects/frozen.h). Both directions take any depth.
 */
#ifndef VALUES_FREEZE_H
#define VALUES_FREEZE_H

#include "state/proxy.h"

/* Pushes the proxy of a frozen copy of the table at the absolute index, or raises "transfer". */
INTERNAL void freeze_push(lua_State *L, Context *context, int table);

/* Pushes an ordinary deep copy. The caller keeps the table alive meanwhile. */
INTERNAL void thaw_push(lua_State *L, Context *context, const FrozenTable *table);

#endif

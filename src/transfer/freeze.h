/* Between Lua's tables and frozen tables (shared/frozen.h). Both directions take any depth. */
#ifndef TRANSFER_FREEZE_H
#define TRANSFER_FREEZE_H

#include "context/proxy.h"

/* Pushes the proxy of a frozen copy of the table at the absolute index, or raises "transfer". */
INTERNAL void freeze_push(lua_State *L, Context *context, int table);

/* Pushes an ordinary deep copy. The caller keeps the table alive meanwhile. */
INTERNAL void thaw_push(lua_State *L, Context *context, const FrozenTable *table);

#endif

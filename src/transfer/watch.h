/* A list of table entries, which tells quickly whether any of them has got another value. */
#ifndef TRANSFER_WATCH_H
#define TRANSFER_WATCH_H

#include "lua_compat.h"

#include <stdbool.h>

/*
 * Pops a key, and adds that entry of the table to the list, which starts as an empty table. The
 * entry's value must be nil, a string, a table or a function.
 */
INTERNAL void watch_add(lua_State *L, int list, int table);

/* For the list on top, after the last entry has been added. */
INTERNAL void watch_finish(lua_State *L);

/* For the finished list on top. Never raises. */
INTERNAL bool watch_is_unchanged(lua_State *L);

#endif

/*
 * Modules, and the functions and classes directly in them, cross by name. A name is the module's,
 * and for a member then a zero byte and the field. TABLE_KNOWN leads from a value to its name.
 */
#ifndef TRANSFER_NAMES_H
#define TRANSFER_NAMES_H

#include "transfer/context.h"

/* Whether package.loaded is as it was when the names were last gathered. Never raises. */
bool names_are_fresh(lua_State *L, const Context *context);
void names_gather(lua_State *L, Context *context);
void names_forget(lua_State *L, Context *context);

/* Pushes this state's value of that name, which ends in a zero byte; or raises "transfer". */
void names_resolve(lua_State *L, Context *context, const char *name, size_t length);

#endif

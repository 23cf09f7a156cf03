/*
 * Values that every state has: the standard functions and files, and this library's modules,
 * functions and methods. A built-in name is a module's name, and for a member then a zero byte and
 * the field. The methods of a handle go by the name of the handle's type, as if that were a module.
 */
#ifndef TRANSFER_BUILTIN_H
#define TRANSFER_BUILTIN_H

#include "context/context.h"

/* Gives the value on top, which stays there, that name. */
INTERNAL void builtin_name(lua_State *L, Context *context, const char *name, size_t length);

/*
 * If the C function or userdata on top is built in, pushes its name, keeps the name in TABLE_KNOWN
 * and returns true. A function is recognised wherever the program may have moved it.
 */
INTERNAL bool builtin_push_name(lua_State *L, Context *context);

INTERNAL bool builtin_is_stand_in(const Context *context, lua_CFunction function);

/* Whether this is the name of a global in a new Lua state. */
INTERNAL bool builtin_is_global(const char *name);

/* Pushes this state's value of that name, which ends in a zero byte; or raises "transfer". */
INTERNAL void builtin_resolve(lua_State *L, Context *context, const char *name, size_t length);

#endif

/* The library's error objects: tables with `kind` and `message`, and a shared metatable. */
#ifndef STATE_ERROR_H
#define STATE_ERROR_H

#include "state/context.h"

INTERNAL void error_push_metatable(lua_State *L, Context *context);

/* Replaces the message on top with an error. */
INTERNAL void error_make(lua_State *L, Context *context, const char *kind);

/* Gives the error on top the `location` of the user's line that has called the library. */
INTERNAL void error_locate(lua_State *L);

/* Pops an error, and appends it to the list `suppressed` of the error at the index. */
INTERNAL void error_suppress(lua_State *L, int error);

/* The format is lua_pushfstring's. */
INTERNAL int error_raise(lua_State *L, Context *context, const char *kind, const char *format, ...);

/* Pushes the message of a "transfer" error from a path and a reason at those indices. */
INTERNAL void error_push_transfer_text(lua_State *L, int path, int reason);

/* Pushes, or raises, a "transfer" error from a path and, on top, a reason. */
INTERNAL void error_push_transfer(lua_State *L, Context *context);
INTERNAL int error_raise_transfer(lua_State *L, Context *context);

/* With `kind` NULL, whether the value is any error of the library's. */
INTERNAL bool error_is(lua_State *L, const Context *context, int index, const char *kind);

/* Pushes a number that stands for the error on top in every state. */
INTERNAL void error_push_identity(lua_State *L, Context *context);

/* Replaces the copy on top with the error of that identity, if this state has it. */
INTERNAL void error_adopt(lua_State *L, Context *context, lua_Integer identity);

#endif

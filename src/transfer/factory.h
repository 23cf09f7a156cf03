/*
 * Lua's API makes a new closure only by loading its code again, which costs microseconds, and a
 * closure that is reused shares its upvalues with whatever an earlier task left behind. So a dumped
 * function is loaded once, nested in a two-instruction function that makes closures of it.
 */
#ifndef TRANSFER_FACTORY_H
#define TRANSFER_FACTORY_H

#include "base/message.h"
#include "context/context.h"
#include "lua_compat.h"

/* Pushes a function that returns a new closure of the code (chunk.h), whose upvalues the caller
 * must set. */
INTERNAL void factory_push(lua_State *L, Context *context, Blob *code);

/*
 * Whether Lua's compiler wrote those two instructions for `return function() ... end`, at the end
 * of a dumped function whose one parameter the inner function uses.
 */
INTERNAL bool factory_matches(const char *dump, size_t size);

#endif

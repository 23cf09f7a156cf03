/*
 * A function's own _ENV crosses with only the names that the function uses. Where the environment
 * has an __index function, the sender asks that function for each name, and the receiver gets a
 * projection in its place: a table with the values that were found, and a rule for each name that
 * was not. A rule is `true` for a name that falls back on the globals, or the text of the error
 * that asking for the name raised. A name with neither a value nor a rule is nil.
 */
#ifndef TRANSFER_ENVIRONMENT_H
#define TRANSFER_ENVIRONMENT_H

#include "context/context.h"

/* The key of a rule that sends the writes of the names that fall back to the globals too. */
enum { RULE_FOR_WRITES = 1 };

INTERNAL void environment_push_projection(lua_State *L);

/* If the table at the index is a projection, pushes its rules and returns true. */
INTERNAL bool environment_push_rules(lua_State *L, int index);

#endif

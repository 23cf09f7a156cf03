/*
 * A pattern describes a value that a module owns, so that another state can tell whether its own
 * value at the same path is the same. The two may differ because the module's file has changed, or
 * because the program changed the module before this library was loaded.
 *
 *   a function   in one of the module's fields: its code, and that of the functions and classes in
 *                its upvalues. The constants in those upvalues count too, unless the function has
 *                state, which stays in each Lua state
 *   a class      the methods that its module gave it, its name, its parents and its metatable
 *   an object    any other table or Lua function: all its contents or upvalues
 *   a userdata   the name of its type, and its size
 */
#ifndef VALUES_PATTERN_H
#define VALUES_PATTERN_H

#include "values/transfer.h"

/* An object with more entries than this, those of its nested tables included, has no pattern. */
#define MOST_OBJECT_ENTRIES 4096

/* Pushes the pattern of the value on top as a string and returns true, or pushes nothing. */
INTERNAL bool pattern_push(lua_State *L, Context *context);

/* Whether the value on top matches. If it `is_strict`, constants always count. */
INTERNAL bool pattern_matches(lua_State *L, Context *context, const char *pattern, size_t size,
                              bool is_strict);

/* Whether the value at the index is an object in the sense above, and so can stop matching. */
INTERNAL bool pattern_is_of_object(lua_State *L, const Context *context, int index);

/* A digest of the object on top, which changes when the object's contents do. */
INTERNAL uint64_t pattern_digest_object(lua_State *L, Context *context);

#endif

/* What kind of thing a Lua value is, and digests of values. None of this runs a metamethod. */
#ifndef VALUES_SHAPE_H
#define VALUES_SHAPE_H

#include "base/map.h"
#include "lua_compat.h"
#include "state/context.h"

#include <stdbool.h>
#include <stdint.h>

/* A table, a function or a full userdata: a value with an identity, which a module can own. */
static inline bool shape_is_reference(int type) {
  return type == LUA_TTABLE || type == LUA_TFUNCTION || type == LUA_TUSERDATA;
}

static inline bool shape_is_lua_function(lua_State *L, int index) {
  return lua_isfunction(L, index) && !lua_iscfunction(L, index);
}

/* Whether the value is a string that starts with two underscores. Never raises. */
INTERNAL bool shape_is_special_key(lua_State *L, int index);

/* Pushes `table[key]`, read raw, and returns its type. */
INTERNAL int shape_push_field(lua_State *L, int table, const char *key);

INTERNAL bool shape_has_field(lua_State *L, int table, const char *key);
INTERNAL bool shape_has_metatable(lua_State *L, int index);
INTERNAL bool shape_is_empty(lua_State *L, int table);

/* The number of the table's entries; or, at less cost, `most` + 1 if there are more. */
INTERNAL size_t shape_count(lua_State *L, int table, size_t most);

/*
 * Whether a copy can keep its items up to `length` in its list part. If not, the original is so
 * sparse that its items are in its hash part, where the copy's items then belong too.
 */
static inline bool shape_fits_list(lua_Unsigned length, size_t entries) {
  return length <= INT_MAX && length <= (1U << 24) + 4 * (lua_Unsigned)entries;
}

/*
 * For the new table on top, whose list part has room for exactly `length` items: makes `#` give
 * that length once the last item is set, whichever other items stay nil.
 */
INTERNAL void shape_fix_length(lua_State *L, lua_Integer length);

/* Whether the key is a string that could follow a dot. */
INTERNAL bool shape_is_name(lua_State *L, int key);

/* Pushes a key as a step of a path for people, such as `.name` or `[1]`. */
INTERNAL void shape_push_step(lua_State *L, int key);

/*
 * A class is a table that has a metamethod, or that keeps such a table under a key with two leading
 * underscores, as libraries do whose classes and instance metatables are apart.
 */
INTERNAL bool shape_is_class(lua_State *L, int table);

/* Plain data is a table with contents that is not a class and has no metatable. */
INTERNAL bool shape_is_plain_data(lua_State *L, int table);

/* What a metatable makes weak, and what is weak in a table. */
INTERNAL unsigned shape_weak_mode(lua_State *L, int metatable);
INTERNAL unsigned shape_weakness(lua_State *L, int table);

/* Pops a string into its place in the list at the absolute index, which is sorted by bytes. */
INTERNAL void shape_insert_sorted(lua_State *L, int list);

/* The same pointer for all the Lua functions of one chunk. */
INTERNAL const void *shape_chunk_of(lua_State *L, int function);

/*
 * A scalar is digested by its value, which gives the same digest in every state; anything else by
 * its address.
 */
INTERNAL uint64_t digest_value(lua_State *L, int index);

/* Digests a table's entries and metatable, or a function's upvalues, each by digest_value. */
INTERNAL uint64_t digest_contents(lua_State *L, int index);

/* Digests a Lua function's code, whatever name its chunk was loaded under. */
INTERNAL uint64_t digest_code(lua_State *L, int function);

/* Pops a value onto the end of the list at the absolute index. */
static inline void shape_append(lua_State *L, int list) {
  lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
}

#endif

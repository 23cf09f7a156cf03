/*
 * All that the library reads or writes in Lua's private structures, since Lua's API does not offer
 * it. Each place is found by an experiment. Where that fails, each function says what happens
 * instead.
 */
#ifndef STATE_LUA_INTERNALS_H
#define STATE_LUA_INTERNALS_H

#include "lua_compat.h"

#include <stdbool.h>
#include <stdint.h>

/* Byte offsets, or 0 if unknown. */
typedef struct {
  size_t allow_hooks; /* in a coroutine: the flag that is clear while a hook runs */
  size_t outer_frame; /* in a stack frame: the pointer to its caller's */
} Layout;

/* In a C function, on a coroutine that has no hook. May raise. */
INTERNAL Layout layout_probe(lua_State *L);

/* Lets hooks fire, or not, and returns whether they could. Does nothing if the flag is unknown. */
static inline bool layout_allow_hooks(const Layout *layout, lua_State *L, bool are_allowed) {
  if (!layout->allow_hooks) return true;
  unsigned char *flag = (unsigned char *)L + layout->allow_hooks;
  bool were_allowed = *flag;
  *flag = are_allowed;
  return were_allowed;
}

/*
 * lua_getstack, for a `frame` that holds the level before. It takes constant time, where
 * lua_getstack, which is used if the pointer is unknown, takes time in proportion to the level.
 */
INTERNAL bool layout_step_outwards(const Layout *layout, lua_State *L, lua_Debug *frame, int level);

/* Tries the known layout of a table's hash part on a sample, once for the process. May raise. */
INTERNAL void layout_probe_tables(lua_State *L);

/*
 * Adds up a digest of the entries of the table at the index, at a tenth of the cost of lua_next.
 * False if the layout is unknown, the table has a list part, or it has room for more than `most`.
 */
INTERNAL bool layout_digest_entries(lua_State *L, int table, size_t most, uint64_t *digest);

/*
 * A large graph of tables is walked at the speed of memory, unless the processor is told what comes
 * next. These give such hints for the table at the address, and do nothing if the layout is
 * unknown.
 */

/* For the table's first entries. The table itself should have been prefetched earlier. */
INTERNAL void layout_prefetch_entries(const void *table);

/*
 * For the key and the value of one more entry of the hash part, in the order of lua_next. `*place`
 * starts at 0. Returns the value's address, if that may be a table's; or else NULL.
 */
INTERNAL const void *layout_prefetch_next(const void *table, size_t *place);

/* Whether a state from luaL_newstate has its warnings on. False if that is unknown. */
INTERNAL bool layout_shows_warnings(const lua_State *main_thread);

/* The seed of the state's string hashes; or a new seed, if that is unknown or Lua takes none. */
INTERNAL unsigned layout_seed_of(const lua_State *main_thread);

/* Looks for where a closure keeps its prototype, once for the process. May raise. */
INTERNAL void layout_probe_prototypes(lua_State *L);

/*
 * What all closures of one function have in common, and no other closure has while they live. NULL
 * if this Lua's closures have an unknown layout. The value at the index is a Lua function.
 */
INTERNAL const void *layout_prototype_of(lua_State *L, int index);

#endif

/* Breadth-first walks over tables, their metatables and the upvalues of Lua functions. */
#ifndef TRANSFER_GRAPH_H
#define TRANSFER_GRAPH_H

#include "context/context.h"

typedef enum { WALK_PAST, WALK_INTO, WALK_STOP } WalkStep;

/* Called with a table, a Lua function or a full userdata on top, which it must leave there. */
typedef WalkStep (*WalkVisitor)(lua_State *L, void *argument);

/*
 * Visits the value on top and what that value reaches, each once. Replaces the value with a table
 * from each visited value to the value that it was reached from, or to `true` for the first.
 * If the visitor stops the walk, also pushes the value at which it did so, and returns false.
 */
INTERNAL bool graph_walk(lua_State *L, WalkVisitor visit, void *argument);

/*
 * How many entries a copy of the value at the absolute index would have, nested tables included; or
 * any larger number, if they are more than `most`. A long string counts by its length.
 */
INTERNAL size_t graph_count(lua_State *L, const Context *context, int index, size_t most);

static inline bool graph_is_small(lua_State *L, const Context *context, int index, size_t most) {
  return graph_count(L, context, index, most) <= most;
}

#endif

/*
 * Lets the copy of a class come home as the original, together with all that the class reaches, so
 * that its methods still recognise their sentinels. A sender gives an identifier to each such table
 * or function that it copies. A receiver keeps with its copy the identifiers of the copy's
 * ancestors: the value that the copy was made from, that value's own source, and so on. If
 * the copy is sent on unchanged, a state that has one of those ancestors takes the ancestor. So
 * does a task that arrived with a copy of the same original, as a continuation does: the task takes
 * its own copy.
 *
 *   TABLE_ORIGINS   a value that has been copied <-> its identifier
 *   TABLE_ARRIVALS  a copy -> a string: its digest_contents on arrival, and its ancestors
 *   TABLE_DEPARTURES  in a worker's state, a value that has been copied -> its digest_contents then
 */
#ifndef TRANSFER_ORIGIN_H
#define TRANSFER_ORIGIN_H

#include "context/context.h"

#define MOST_ANCESTORS 8

/* The nearest ancestor comes first. The last is the first original, even if some are left out. */
typedef struct {
  lua_Integer identifiers[MOST_ANCESTORS];
  unsigned char count;
} Lineage;

/* Whether the value on top is a copy with ancestors. Never raises. */
INTERNAL bool origin_is_copy(lua_State *L, const Context *context);

/* The ancestors of the value on top; none if the value is not a copy with ancestors. */
INTERNAL Lineage origin_ancestors(lua_State *L, const Context *context);

/* Puts the identifier of the value on top before the ancestors in `lineage`. */
INTERNAL void origin_prepend(lua_State *L, Context *context, Lineage *lineage);

/* Pushes the nearest ancestor that is in this state and returns true, or pushes nothing. */
INTERNAL bool origin_push(lua_State *L, const Context *context, const Lineage *lineage);

/* Like origin_push, for the copy of the first original that the running task arrived with. */
INTERNAL bool origin_push_task_copy(lua_State *L, const Context *context, const Lineage *lineage);

/* Whether the ancestor on top, and all that the ancestor reaches, are as when first copied. */
INTERNAL bool origin_is_as_sent(lua_State *L, Context *context);

/*
 * For the new copy on top, once it has been filled. `task_serial` is 0 unless a task is arriving.
 */
INTERNAL void origin_note_arrival(lua_State *L, Context *context, const Lineage *lineage,
                                  uint64_t task_serial);

/* False if the value on top is this state's own, or the same in every state. */
INTERNAL bool origin_is_part_of_copy(lua_State *L, const Context *context);

/*
 * Whether the copy on top, and all that the copy reaches, are as on arrival. The contents of weak
 * tables do not count; tables with weak keys are added to the list at `weak_tables`. The table at
 * `verdicts` keeps the answer for each value that has been looked at, for one hand-over.
 */
INTERNAL bool origin_is_unchanged(lua_State *L, Context *context, int verdicts, int weak_tables);

#endif

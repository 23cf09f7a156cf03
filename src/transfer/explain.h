/* What a hand-over would send. */
#ifndef TRANSFER_EXPLAIN_H
#define TRANSFER_EXPLAIN_H

#include "context/context.h"

/*
 * Pushes a report on a task's function and arguments, which start at the index and end at the top.
 * The report has `bytes`, and five lists: `parts`, of { path, bytes, value } with the largest
 * first; `named`, of { path, name }; `refused` and `staying`, of { path, reason }; and `settings`,
 * of { path, value }. Spares are not counted.
 */
INTERNAL void explain_push(lua_State *L, Context *context, int first);

#endif

/* Writing a whole message, or a report of what the message would hold. */
#ifndef VALUES_ENCODER_H
#define VALUES_ENCODER_H

#include "values/transfer.h"

/* What a hand-over would send. */

/*
 * Pushes a report on a task's function and arguments, which start at the index and end at the top.
 * The report has `bytes`, and five lists: `parts`, of { path, bytes, value } with the largest
 * first; `named`, of { path, name }; `refused` and `staying`, of { path, reason }; and `settings`,
 * of { path, value }. Spares are not counted.
 */
INTERNAL void explain_push(lua_State *L, Context *context, int first);

#endif

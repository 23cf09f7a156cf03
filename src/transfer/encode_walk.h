/*
 * The walk over a message's values. The recursion among its three files is inherent, because weak
 * tables and environments hold further values, and put_value_at is the only function by which
 * encode_weak.c and encode_environment.c call back into encode_walk.c.
 */
#ifndef TRANSFER_ENCODE_WALK_H
#define TRANSFER_ENCODE_WALK_H

#include "transfer/encoder_state.h"

/* encode_walk.c */
INTERNAL void put_roots(Encoder *encoder); /* the values that were given to `encode` */
INTERNAL void put_value_at(Encoder *encoder, int index);
INTERNAL void put_unseen(Encoder *encoder); /* a table, function or userdata that has no slot yet */
INTERNAL void
put_copy(Encoder *encoder); /* a table or Lua function with no slot yet, never by name */
INTERNAL void put_body(Encoder *encoder, uint32_t slot); /* the slot's records */
INTERNAL bool put_next_change(Encoder *encoder);         /* false if none is left */

/* encode_weak.c */
INTERNAL void encoder_add_weak_table(Encoder *encoder, uint32_t slot, unsigned weakness);
INTERNAL bool put_weak_entries(Encoder *encoder); /* true if the entries have added slots */
INTERNAL void put_registry_entries(Encoder *encoder);

/* encode_environment.c. `code` belongs to the function below the environment, or on top. */
INTERNAL bool put_if_partial_environment(Encoder *encoder, const Blob *code, int upvalue);
INTERNAL void put_environment_entries(Encoder *encoder, const Blob *code, int upvalue);
INTERNAL void encoder_check_partials(Encoder *encoder);

#endif

/* Encodes tables and functions, which may hold each other to any depth. */
#ifndef VALUES_ENCODE_WALK_H
#define VALUES_ENCODE_WALK_H

#include "values/encoder_state.h"

/* The walk is recursive, because weak tables and environments hold further values. */

INTERNAL void put_roots(Encoder *encoder);  /* the values that were given to `encode` */
INTERNAL void put_unseen(Encoder *encoder); /* a table, function or userdata that has no slot yet */
INTERNAL void put_copy(Encoder *encoder);   /* the same, but never by name */
INTERNAL void put_body(Encoder *encoder, uint32_t slot); /* the slot's records */
INTERNAL bool put_next_change(Encoder *encoder);         /* false if none is left */

INTERNAL bool put_weak_entries(Encoder *encoder); /* true if the entries have added slots */

INTERNAL void encoder_check_partials(Encoder *encoder);

/* After the records: whether a weak table has entries that the message does not keep alive. */
INTERNAL bool encoder_lacks_weak_entries(Encoder *encoder);

#endif

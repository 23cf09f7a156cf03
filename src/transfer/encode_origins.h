/* Encodes the copies that can come home, and those that are on their way home (origin.h). */
#ifndef TRANSFER_ENCODE_ORIGINS_H
#define TRANSFER_ENCODE_ORIGINS_H

#include "transfer/encoder_state.h"

INTERNAL bool put_if_returning(Encoder *encoder);
INTERNAL void put_returning(Encoder *encoder);
INTERNAL void encoder_mark_class(Encoder *encoder); /* after the table on top is written */
INTERNAL void put_origin(Encoder *encoder, uint32_t slot);
INTERNAL void put_origins(Encoder *encoder); /* of the classes and all that the classes reach */
INTERNAL void
put_joins(Encoder *encoder); /* of new closures to the variables of returning closures */

#endif

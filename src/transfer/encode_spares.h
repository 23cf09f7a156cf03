/* Writes the spares of format.h. */
#ifndef TRANSFER_ENCODE_SPARES_H
#define TRANSFER_ENCODE_SPARES_H

#include "transfer/encoder_state.h"

/* Writes every part, the directory and the trailer, after the message's records. */
INTERNAL void put_spares(Encoder *encoder);

#endif

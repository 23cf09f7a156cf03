/* Encodes userdata: this library's handles, a host's types, codecs, and modules' constants. */
#ifndef TRANSFER_ENCODE_USERDATA_H
#define TRANSFER_ENCODE_USERDATA_H

#include "transfer/encoder_state.h"

INTERNAL void put_userdata(Encoder *encoder);

#endif

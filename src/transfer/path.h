/* Says where a value is in a message. A path is searched for only for an error or a report. */
#ifndef TRANSFER_PATH_H
#define TRANSFER_PATH_H

#include "transfer/encode.h"

/* Replaces the value on top, which the slot `parent` holds, with the value's path. */
INTERNAL void encoder_push_path(const Encoder *encoder, uint32_t parent);

#endif

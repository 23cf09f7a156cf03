/* Builds the report of explain.h while a message is written. */
#ifndef TRANSFER_ENCODE_REPORT_H
#define TRANSFER_ENCODE_REPORT_H

#include "transfer/encoder_state.h"

/* Calls put_body, and notes how many bytes the slot's records took. */
INTERNAL void explain_body(Encoder *encoder, uint32_t slot);

/* Leaves the report on the stack, where the first slot was. */
INTERNAL void explain_finish(Encoder *encoder);

#endif

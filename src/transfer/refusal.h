/* What the encoder does with a value that cannot cross. */
#ifndef TRANSFER_REFUSAL_H
#define TRANSFER_REFUSAL_H

#include "transfer/encoder_state.h"

/*
 * Refuses the value at the index, which the current parent holds, by raising a "transfer" error.
 * Within spares, for `explain`, in a change, and under a module's weak table, the function instead
 * writes a refusal or nil in the value's place, and returns.
 */
INTERNAL void encoder_refuse(Encoder *encoder, int index, const char *reason);

/*
 * Decides for each module's weak table with a refused entry whether the next pass needs the table.
 */
INTERNAL void encoder_settle_doubts(Encoder *encoder);

#endif

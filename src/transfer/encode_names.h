/* Encodes what is built in, and what a module owns. */
#ifndef TRANSFER_ENCODE_NAMES_H
#define TRANSFER_ENCODE_NAMES_H

#include "transfer/encoder_state.h"

INTERNAL bool put_if_builtin(Encoder *encoder); /* only a value that has been sent before */
INTERNAL bool put_if_named(Encoder *encoder);
INTERNAL bool encoder_is_task_code(const Encoder *encoder); /* of the function on top */

#endif

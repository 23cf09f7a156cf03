/* Encodes registered classes, and finds out which tables serve as classes. */
#ifndef TRANSFER_ENCODE_CLASSES_H
#define TRANSFER_ENCODE_CLASSES_H

#include "transfer/encoder_state.h"

/* False if the table on top is still to be written, as any table but a registered class is. */
INTERNAL bool put_if_registered(Encoder *encoder);

/* The Roots.names of a codec's definition. */
INTERNAL_ARRAYS(const char *const CODEC_NAMES[]);

/* Both need a registration on top. */
INTERNAL void put_class_name(Encoder *encoder);
INTERNAL void put_definition(Encoder *encoder, int box_field, int first_field, int count);

/* Returns the shape_weak_mode of the metatable on top, and notes if the metatable can cross. */
INTERNAL unsigned encoder_inspect_metatable(Encoder *encoder);

/* Notes that the table on top, which is yet to be written, is a metatable or a prototype. */
INTERNAL void encoder_note_prototype(Encoder *encoder);

#endif

/*
 * Encodes the values that the receiver may know already: classes, modules' values, copies that come
 * home, and userdata.
 */
#ifndef VALUES_ENCODE_NAMED_H
#define VALUES_ENCODE_NAMED_H

#include "values/encoder_state.h"

/* ---- Classes ---- */

/* False if the table on top is still to be written, as any table but a registered class is. */
INTERNAL bool put_if_registered(Encoder *encoder);

/* The Roots.names of a codec's definition. */
INTERNAL_ARRAYS(const char *const CODEC_NAMES[]);

/* Returns the shape_weak_mode of the metatable on top, and notes if the metatable can cross. */
INTERNAL unsigned encoder_inspect_metatable(Encoder *encoder);

/* Notes that the table on top, which is yet to be written, is a metatable or a prototype. */
INTERNAL void encoder_note_prototype(Encoder *encoder);

/* ---- Names ---- */

INTERNAL bool put_if_builtin(Encoder *encoder); /* only a value that has been sent before */
INTERNAL bool put_if_named(Encoder *encoder);
INTERNAL bool encoder_is_task_code(const Encoder *encoder); /* of the function on top */

/* ---- Copies that come home ---- */

INTERNAL bool put_if_returning(Encoder *encoder);
INTERNAL void put_returning(Encoder *encoder);
INTERNAL void encoder_mark_class(Encoder *encoder); /* after the table on top is written */
INTERNAL void put_origin(Encoder *encoder, uint32_t slot);
INTERNAL void put_origins(Encoder *encoder); /* of the classes and all that the classes reach */
/* Joins new closures to the variables of returning closures. */
INTERNAL void put_joins(Encoder *encoder);

/* ---- Userdata ---- */

/* Encodes this library's handles, a host's types, userdata with a codec, and modules' constants. */

INTERNAL void put_userdata(Encoder *encoder);

#endif

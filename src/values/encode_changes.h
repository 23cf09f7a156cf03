/*
 * Finds the changes (place.h) that a message's functions can reach. The walk tells this file of
 * each function that it copies and each value that it names. A first attempt ends at the first
 * change.
 */
#ifndef VALUES_ENCODE_CHANGES_H
#define VALUES_ENCODE_CHANGES_H

#include "values/encoder_state.h"
#include "values/uses.h"

/* What a confined task has changed reaches no other state. */
static inline bool encoder_finds_changes(const Encoder *encoder) {
  return encoder->roots->changes != CHANGES_STAY && !encoder->context->is_confined &&
         !encoder->is_in_spares && !encoder->gave_up;
}

/* For the methods and operators in the code, which may be those of strings. */
INTERNAL void changes_reach_strings(Encoder *encoder, const Blob *code);

/*
 * For an upvalue of the current function that holds the globals; or, if `is_partial`, that holds an
 * environment for which changes_note_fallback has been told of each name that the globals supply.
 */
INTERNAL void changes_reach_globals(Encoder *encoder, const Blob *code, int upvalue,
                                    bool is_partial);
INTERNAL void changes_note_fallback(Encoder *encoder, int name);

/* For the globals as a value, of which any place may be read. */
INTERNAL void changes_reach_all_globals(Encoder *encoder);

/* For the value on top, which crosses as a module's; or which has that built-in name. */
INTERNAL void changes_reach_owner(Encoder *encoder);
INTERNAL void changes_reach_builtin(Encoder *encoder, const char *name, size_t length);

/* For the registration on top. */
INTERNAL void changes_reach_class(Encoder *encoder);

/* Pushes the next change that is to be written and returns true, or pushes nothing. */
INTERNAL bool changes_push_next(Encoder *encoder);

#endif

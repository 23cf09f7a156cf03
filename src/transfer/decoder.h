/*
 * What the files of the decoder share. The recursion among these files is inherent: decode.c walks
 * a message and hands some tags to the other files, which call back into the walk because a spare
 * holds further values, and a class's definition or an allOf's result holds a message.
 */
#ifndef TRANSFER_DECODER_H
#define TRANSFER_DECODER_H

#include "context/context.h"
#include "transfer/class.h"
#include "transfer/format.h"

#include <string.h>

/* The tables that a decoder makes on demand. */
typedef enum {
  WORK_NEW_CLASSES = 1, /* a registered name -> the class that a definition has brought */
  WORK_ARRIVALS,        /* a list of each copy that can come home, and where its lineage lies */
  DECODER_WORK_PARTS,   /* a part's key -> its value */
  WORK_UNFILLED,        /* a list of the offset and the object at which a part's records start */
  WORK_CELLS,    /* a spare's upvalue -> a function with the upvalue; negated -> its number */
  WORK_MISMATCH, /* at 1, why the last spare was needed */
  DECODER_WORK_CHANGES, /* a list of the changes (place.h) */
  WORK_FAULTS /* an error that stands for a value which has not arrived -> whether in a spare */
} DecoderWork;

typedef struct {
  lua_State *L;
  Context *context;
  const Message *message;
  const unsigned char *at;
  Object *const *object;
  Slots slots;
  /*
   * With HEADER_NEEDS_WORK, the stack index of two tables, each nil until needed. The first table
   * has the modules that failed to load, by name, and the copies that stand for names, by the
   * Name's address. The second holds the Work tables.
   */
  int memo;
  Trailer trailer;
  Arriving *task;       /* NULL unless the message is a task that is about to run */
  uint64_t task_serial; /* 0 unless the message is a task that a worker is about to run */
  bool is_in_spares;
  bool is_lenient; /* the changes have begun, and a value that fails there must not fail the task */
  uint32_t shape[SHAPE_KEYS]; /* the slots of the keys; see format.h */
  uint32_t part_slot;         /* the slot of the part that is being decoded */
} Decoder;

static inline void get_bytes(Decoder *decoder, void *bytes, size_t size) {
  memcpy(bytes, decoder->at, size);
  decoder->at += size;
}

static inline uint32_t get_number(Decoder *decoder) {
  uint32_t number = *decoder->at++;
  if (number == WIDE_NUMBER) get_bytes(decoder, &number, sizeof number);
  return number;
}

static inline const char *get_string(Decoder *decoder, size_t *length) {
  *length = get_number(decoder);
  decoder->at += *length;
  return (const char *)decoder->at - *length;
}

static inline const char *get_name(Decoder *decoder, size_t *length) {
  const char *name = get_string(decoder, length);
  decoder->at++;
  return name;
}

static inline void *get_object(Decoder *decoder) { return *decoder->object++; }

/* Gives the value on top the next slot. Within spares, no value takes one. */
static inline void decoder_keep(Decoder *decoder) {
  if (!decoder->is_in_spares) slots_add(decoder->L, &decoder->slots);
}

/* Pushes a Work table, and returns the table's stack index. */
static inline int decoder_push_work(Decoder *decoder, DecoderWork work) {
  return work_push(decoder->L, decoder->memo + 1, (int)work);
}

/* decode.c: the ways back into the walk. */
INTERNAL void decoder_push_value(Decoder *decoder);
INTERNAL bool decoder_apply_record(Decoder *decoder); /* false at RECORD_END */

/* Pushes a function that decodes at most `most` values, and the function's three arguments. */
INTERNAL void decoder_prepare_call(lua_State *L, Context *context, const Message *message,
                                   int most);

/* decode_classes.c. Each pushes this state's value for the named class or userdata, or raises. */
INTERNAL void push_class(lua_State *L, Context *context, const char *name,
                         const Object *definition);
INTERNAL void push_by_codec(lua_State *L, Context *context, const char *name, const Object *codec,
                            BoxedMessage *payload);
INTERNAL void push_foreign(lua_State *L, Context *context, const char *name,
                           const Foreign *foreign);

/* decode_changes.c */
INTERNAL void apply_change(Decoder *decoder);

/* Raises the error on top; or, if the decoder is lenient, lets the error stand for a value. */
INTERNAL void decoder_fail(Decoder *decoder);

/* With the message's `count` values on top. Pushes the changes, refused where a value has failed.
 */
INTERNAL void decoder_push_changes(Decoder *decoder, int count);

/* decode_outcome.c */
INTERNAL void push_first_results(Decoder *decoder);

/* decode_spares.c. Each function below is called just after its tag or record has been read. */
INTERNAL void push_owned(Decoder *decoder);
INTERNAL void push_returning(Decoder *decoder);
INTERNAL void push_spare(Decoder *decoder, uint32_t slot);
INTERNAL void push_refusal_error(Decoder *decoder);
INTERNAL void set_spare_upvalue(Decoder *decoder, int number); /* of the function on top */
INTERNAL void apply_origin(Decoder *decoder);
INTERNAL void apply_join(Decoder *decoder);

/* Fills the spares that have turned out to be needed, and notes how the copies have arrived. */
INTERNAL void decoder_finish_work(Decoder *decoder);

#endif

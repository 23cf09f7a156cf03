/*
 * The encoder's own parts. Most messages need nothing from Lua that can raise, so encoding is first
 * tried without a protected call. It gives up at whatever might, and starts again with one.
 */
#ifndef TRANSFER_ENCODER_H
#define TRANSFER_ENCODER_H

#include "transfer/encode.h"

#include <string.h>

#define NO_PARENT UINT32_MAX

/* In `seen`, added to a table's address, since the same table may be there as a value too. */
enum { PARTIAL_KEY = 1, PROJECTION_KEY = 2 };

/* What an earlier pass has found out about a table, too late for that pass. */
typedef enum {
  DECIDED_CLASS = 1, /* a module's plain table serves as a metatable or a prototype */
  DECIDED_WHOLE,     /* an environment is needed whole, or a module's weak table is needed */
  DECIDED_APART      /* a module's weak table gets no entries */
} Decision;

/* The tables that an encoder makes when it needs them. */
typedef enum {
  WORK_WEAK_TABLES = 1,
  WORK_MERGED_TABLES,
  WORK_VERDICTS,
  WORK_REGISTRIES,
  WORK_PROJECTED,
  WORK_DOUBTS,
  WORK_PARTS,
  WORK_SIZES,
  WORK_NAMES,
  WORK_REFUSALS
} Work;

/* False, and the first attempt is over, unless the encoder may make Lua calls that can raise. */
static inline bool encoder_may_raise(Encoder *encoder) {
  if (!encoder->is_protected) encoder->gave_up = true;
  return encoder->is_protected;
}

/* So far, long strings included. */
static inline size_t encoder_size(const Encoder *encoder) {
  return (size_t)(encoder->at - encoder->bytes) + encoder->weight;
}

void encoder_out_of_memory(Encoder *encoder);
bool encoder_grow(Encoder *encoder, size_t size);

static inline void put_bytes(Encoder *encoder, const void *bytes, size_t size) {
  if (size > (size_t)(encoder->end - encoder->at) && !encoder_grow(encoder, size)) return;
  memcpy(encoder->at, bytes, size);
  encoder->at += size;
}

static inline void put_byte(Encoder *encoder, unsigned value) {
  unsigned char byte = (unsigned char)value;
  put_bytes(encoder, &byte, 1);
}

static inline void put_tagged(Encoder *encoder, unsigned tag, const void *bytes, size_t size) {
  if (size >= (size_t)(encoder->end - encoder->at) && !encoder_grow(encoder, size + 1)) return;
  unsigned char *at = encoder->at;
  encoder->at += size + 1;
  *at = (unsigned char)tag;
  memcpy(at + 1, bytes, size);
}

static inline void put_number(Encoder *encoder, uint32_t number) {
  if (number < WIDE_NUMBER)
    put_byte(encoder, number);
  else
    put_tagged(encoder, WIDE_NUMBER, &number, sizeof number);
}

/* The string on top, which stays there, with its terminating zero. */
void put_name(Encoder *encoder);

/* Takes over a reference. NULL means that there was no memory for the object. */
void put_object(Encoder *encoder, void *object);

/* Of the value on top. An empty userdata ends where it begins, which may be another's address. */
static inline const void *encoder_identity(lua_State *L) {
  return (const char *)lua_topointer(L, -1) - (lua_type(L, -1) == LUA_TUSERDATA);
}

/*
 * Gives the value on top a slot, which `seen` has under that key. Within spares, put_deferred has
 * given the slots, and this only describes the node of a part's first value.
 */
void encoder_add_node(Encoder *encoder, uintptr_t key, NodeKind kind, uint32_t position);

static inline void encoder_add_slot(Encoder *encoder, NodeKind kind) {
  encoder_add_node(encoder, (uintptr_t)encoder_identity(encoder->L), kind, 0);
}

/* Writes a mention of the slot that `seen` has under that key, if it has one. */
static inline bool put_if_seen(Encoder *encoder, uintptr_t key) {
  uint32_t number = (uint32_t)map_get(&encoder->seen, key);
  if (!number) return false;
  put_byte(encoder, number > encoder->first_spare_slot ? TAG_SPARE : TAG_SLOT);
  put_number(encoder, number - 1);
  return true;
}

/* The node of the value on top, or NULL. It lasts until the next slot is added. */
static inline Node *encoder_node(const Encoder *encoder) {
  uint64_t number = map_get(&encoder->seen, (uintptr_t)encoder_identity(encoder->L));
  return number ? &encoder->nodes[number - 1] : NULL;
}

/* Pushes one of the encoder's tables, and returns its index. Only when the encoder may raise. */
int encoder_push_work(Encoder *encoder, Work work);

/* Pops a value, and appends it to one of those tables. */
void encoder_append(Encoder *encoder, Work work);

static inline bool encoder_has_decided(const Encoder *encoder, const void *table,
                                       Decision decision) {
  return encoder->decisions.size && map_get(&encoder->decisions, (uintptr_t)table + decision);
}

void encoder_decide(Encoder *encoder, const void *table, Decision decision);

/*
 * Refuses the value at the index, which the current parent holds. That raises a "transfer" error;
 * but within spares and for `explain` it writes a refusal in the value's place, and returns.
 */
void encoder_refuse(Encoder *encoder, int index, const char *reason);

/* Replaces the value on top, which that parent holds, with its path. */
void encoder_push_path(const Encoder *encoder, uint32_t parent);

/* Writes the whole message, and leaves the stack as it was. */
void put_all(Encoder *encoder);

/* Unless it takes an index, each function below writes the value on top, and leaves it there. */

/* encode.c */
void put_value_at(Encoder *encoder, int index);
void put_unseen(Encoder *encoder); /* a table, function or userdata that has no slot yet */
void put_copy(Encoder *encoder);   /* the same, for a table or Lua function, never by name */
void put_empty_table(Encoder *encoder);
void put_body(Encoder *encoder, uint32_t slot); /* that slot's records */

/* encode_classes.c. The first is false if the table is not a registered class. */
bool put_if_registered(Encoder *encoder);
extern const char *const CODEC_NAMES[];
void put_class_name(Encoder *encoder); /* these two, with a registration on top */
void put_definition(Encoder *encoder, int box_field, int first_field, int count);
void put_metatable(Encoder *encoder);                 /* which lies above its table */
unsigned encoder_inspect_metatable(Encoder *encoder); /* returns its shape_weak_mode */
void encoder_note_prototype(Encoder *encoder);        /* before the table is written */

/* encode_origins.c */
bool put_if_returning(Encoder *encoder);
void put_returning(Encoder *encoder);
void encoder_mark_class(Encoder *encoder); /* after the table is written */
void put_origin(Encoder *encoder, uint32_t slot);
void put_origins(Encoder *encoder); /* of the classes and all that they reach */
void put_joins(Encoder *encoder);   /* of new closures to the variables of those that come home */

/* encode_userdata.c */
void put_userdata(Encoder *encoder);

/* encode_names.c */
bool encoder_update_names(Encoder *encoder); /* false if the first attempt is over */
bool put_if_builtin(Encoder *encoder);       /* only if it has been sent before */
bool put_if_named(Encoder *encoder);
bool encoder_is_task_code(const Encoder *encoder); /* of the function on top */

/* encode_weak.c */
void encoder_add_weak_table(Encoder *encoder, uint32_t slot, unsigned weakness);
bool put_weak_entries(Encoder *encoder); /* true if that may have added slots */
void put_registry_entries(Encoder *encoder);
bool encoder_doubts(Encoder *encoder); /* whether a refusal under the current parent can wait */
void encoder_settle_doubts(Encoder *encoder);

/* encode_environment.c. `code` is that of the function below the environment, or on top. */
typedef enum { ENVIRONMENT_WHOLE, ENVIRONMENT_GLOBALS, ENVIRONMENT_PARTIAL } EnvironmentWay;
EnvironmentWay put_environment(Encoder *encoder, const Blob *code, int upvalue);
void put_environment_entries(Encoder *encoder, const Blob *code, int upvalue);
void encoder_check_partials(Encoder *encoder);

/* encode_spares.c */
void put_deferred(Encoder *encoder, uintptr_t key, NodeKind kind);
void put_spares(Encoder *encoder);
void encoder_begin_conditional_part(Encoder *encoder, const uint32_t *slots, int count);

/* explain.c. The second leaves a report where the first slot was. */
void explain_body(Encoder *encoder, uint32_t slot);
void explain_finish(Encoder *encoder);

#endif

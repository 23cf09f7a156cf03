/* Lua values into a message. */
#ifndef TRANSFER_ENCODE_H
#define TRANSFER_ENCODE_H

#include "transfer/context.h"
#include "transfer/format.h"

/* What the values are called in the path of a "transfer" error. */
typedef struct Roots {
  const char *noun;          /* "argument" gives "argument #1" */
  bool after_function;       /* the first value is the task's function, and has no number */
  const char *const *names;  /* if set, these instead */
  const void *defined;       /* a registration, in whose definition classes go whole, or NULL */
  const struct Roots *outer; /* of the message that needs that definition */
  const char *loaded;        /* a module that these values are to make, and so cannot name */
} Roots;

extern const Roots TASK_ROOTS, RESULT_ROOTS;

typedef struct {
  uint32_t header; /* where a table's sizes go, or one of the two values in encoder.h */
  uint32_t parent; /* the slot that first mentioned it */
} Node;

/* Lives on the caller's stack, uninitialised. Its fields are private to encode.c and its helpers.
 */
typedef struct {
  lua_State *L;
  Context *context;
  const Roots *roots;
  int first, count;
  bool is_protected, names_are_fresh, has_slot_room, gave_up;
  unsigned char *bytes, *at, *end;
  Object **objects;
  size_t object_count, object_capacity, weight;
  Slots slots;
  Node *nodes;
  size_t node_capacity;
  uint32_t parent, kept_keys;
  const void *harmless_metatable, *bare_function;
  Map seen;
  Object *few_objects[8];
  Node few_nodes[STACK_SLOTS];
  unsigned char few_bytes[256];
} Encoder;

/*
 * Encodes `count` values from the absolute index `first`, or raises and holds nothing. The caller
 * must pass the draft on and then call encoder_free, with no Lua call that can raise in between.
 */
Draft encode(Encoder *encoder, lua_State *L, Context *context, int first, int count,
             const Roots *roots);
void encoder_free(Encoder *encoder);

/* The same, as a message in a parcel. */
Message *encode_message(lua_State *L, Context *context, int first, int count, const Roots *roots);

/* The same, and pushes an opaque handle that owns the parcel. */
Parcel *encode_boxed(lua_State *L, Context *context, int first, int count, const Roots *roots);

/*
 * Replaces the top `count` values with such a handle. If they cannot cross, the parcel holds nil
 * and the reason instead, for a receiver to raise if it turns out to need them.
 */
Parcel *encode_or_excuse(lua_State *L, Context *context, int count, const Roots *roots);

/* A message of one string, made without Lua. NULL when out of memory. */
Message *encode_text(const char *text);

/* Fills in a draft that decodes as a list of the futures' first results. It retains them. */
Draft encode_first_results(const TaskList *futures);

#endif

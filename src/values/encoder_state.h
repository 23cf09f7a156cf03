/* What the files of the encoder share: the message so far, paths into it, and refusals. */
#ifndef VALUES_ENCODER_STATE_H
#define VALUES_ENCODER_STATE_H

#include <string.h>

#include "values/encode.h"

/* ---- Path ---- */

/* Says where a value is in a message. A path is searched for only for an error or a report. */

/* A graph of Lua values, whose numbered nodes each know the node that first mentioned them. */
typedef struct {
  const void *graph;
  uint32_t (*parent_of)(const void *graph, uint32_t node); /* NO_PARENT for a root */
  void (*push)(const void *graph, uint32_t node);
} Ancestry;

/*
 * Replaces the value on top, which `parent` holds, with its root, and pushes the steps from there.
 */
INTERNAL void path_push_steps(lua_State *L, const Ancestry *ancestry, uint32_t parent);

/* Replaces the value on top, which the slot `parent` holds, with the value's path. */
INTERNAL void encoder_push_path(const Encoder *encoder, uint32_t parent);

/* ---- The message so far ---- */

/*
 * What an encoder has written and found out so far: bytes, objects, slots, work tables and
 * decisions. Nothing here calls the walk. Unless a put_ function of the encoder's files takes an
 * index or the data to write, the function writes the value on top and leaves the value there.
 */

/* How many tables or entries ahead the walk prefetches. */
#define PREFETCH_DISTANCE 8

/* In `seen`, added to a table's address, since the same table may be there as a value too. */
enum { PARTIAL_KEY = 1, PROJECTION_KEY = 2 };

/* What an earlier pass has found out about a table, too late for that pass. */
typedef enum {
  DECIDED_CLASS = 1, /* a module's plain table serves as a metatable or a prototype */
  DECIDED_WHOLE,     /* an environment is needed whole, or a module's weak table is needed */
  DECIDED_APART      /* a module's weak table gets no entries */
} Decision;

/* False, and the first attempt is over, unless the encoder may make Lua calls that can raise. */
static inline bool encoder_may_raise(Encoder *encoder) {
  if (!encoder->is_protected) encoder->gave_up = true;
  return encoder->is_protected;
}

/* The message's size so far, long strings included. */
static inline size_t encoder_size(const Encoder *encoder) {
  return (size_t)(encoder->at - encoder->bytes) + encoder->weight;
}

/* Before memory is taken for the message. Returns the account for memory_charge_to afterwards. */
static inline Account *encoder_switch_account(const Encoder *encoder) {
  return encoder->roots->is_uncharged ? memory_charge_to(NULL) : memory_account();
}

INTERNAL void encoder_out_of_memory(Encoder *encoder);
INTERNAL bool encoder_update_names(Encoder *encoder); /* false if the first attempt is over */
INTERNAL bool encoder_grow(Encoder *encoder, size_t size);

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
INTERNAL void put_name(Encoder *encoder);

/* Takes over a reference. NULL means that there was no memory for the object. */
INTERNAL void put_object(Encoder *encoder, void *object);

/* The key in `seen` for the value on top. An empty userdata may share another value's address. */
static inline const void *encoder_identity(lua_State *L) {
  return (const char *)lua_topointer(L, -1) - (lua_type(L, -1) == LUA_TUSERDATA);
}

/*
 * Gives the value on top a slot, which `seen` has under `key`. Within spares, put_deferred has
 * given the slots, and this function only describes the node of a part's first value.
 */
INTERNAL void encoder_add_node(Encoder *encoder, uintptr_t key, NodeKind kind, uint32_t position);

static inline void encoder_add_slot(Encoder *encoder, NodeKind kind) {
  encoder_add_node(encoder, (uintptr_t)encoder_identity(encoder->L), kind, 0);
}

/* Writes a mention of the slot that `seen` has under `key`; false if there is no such slot. */
static inline bool put_if_seen(Encoder *encoder, uintptr_t key) {
  uint32_t number = (uint32_t)map_get(&encoder->seen, key);
  if (!number) return false;
  put_byte(encoder, number > encoder->first_spare_slot ? TAG_SPARE : TAG_SLOT);
  put_number(encoder, number - 1);
  return true;
}

/* The node of the value on top, or NULL. The pointer lasts until the next slot is added. */
static inline Node *encoder_node(const Encoder *encoder) {
  uint64_t number = map_get(&encoder->seen, (uintptr_t)encoder_identity(encoder->L));
  return number ? &encoder->nodes[number - 1] : NULL;
}

/* The slot, plus 1, that the message's base has for a value's identity; or 0. */
static inline uint64_t encoder_find_in_base(const Encoder *encoder, const void *identity) {
  const Base *base = encoder->roots->base;
  uint64_t number = base && !encoder->is_in_spares ? map_get(&base->seen, (uintptr_t)identity) : 0;
  return number && number <= base->slot_count ? number : 0;
}

/* Pushes a Work table, and returns its stack index. Only when the encoder may raise. */
INTERNAL int encoder_push_work(Encoder *encoder, Work work);

/* Pops a value into the next place of a Work table. */
INTERNAL void encoder_append(Encoder *encoder, Work work);

/*
 * Pushes a table that outlasts a restart, and returns its index. For a change that has been
 * refused, and for the change's name, it has the reason. For a global that the task assigns it has
 * `true`.
 */
INTERNAL int encoder_push_verdicts(Encoder *encoder);

static inline bool encoder_has_decided(const Encoder *encoder, const void *table,
                                       Decision decision) {
  return encoder->decisions.size && map_get(&encoder->decisions, (uintptr_t)table + decision);
}

INTERNAL void encoder_decide(Encoder *encoder, const void *table, Decision decision);

/*
 * Only a message that may need slots pays for the slots' room, and for the place of the work
 * tables.
 */
static inline void encoder_make_slot_room(Encoder *encoder) {
  if (encoder->has_slot_room) return;
  encoder->has_slot_room = true;
  encoder->slots.base = lua_gettop(encoder->L) + 1;
  lua_settop(encoder->L, encoder->slots.base + STACK_SLOTS + 1);
}

static inline void encoder_decline(Encoder *encoder, int reason) {
  if (!encoder_may_raise(encoder)) return;
  lua_pushinteger(encoder->L, reason);
  lua_error(encoder->L);
}

/* Between values: whether this attempt goes on. */
static inline bool encoder_goes_on(Encoder *encoder) {
  size_t most = encoder->roots->most_bytes;
  if (most && encoder_size(encoder) > most) encoder_decline(encoder, DECLINED_FOR_SIZE);
  return !encoder->gave_up;
}

static inline void put_empty_table(Encoder *encoder) {
  static const uint32_t UNKNOWN_SIZES[2] = {0};
  put_tagged(encoder, TAG_TABLE, UNKNOWN_SIZES, sizeof UNKNOWN_SIZES);
}

/* Within spares: gives the value on top a slot whose part comes later, and mentions the slot. */
INTERNAL void put_deferred(Encoder *encoder, uintptr_t key, NodeKind kind);

/* Notes that the spare part with the given key (format.h) starts at the next byte. */
INTERNAL void encoder_begin_part(Encoder *encoder, uint32_t key);

/* Starts a part that a receiver applies only if all the parts in `slots` have been decoded. */
INTERNAL void encoder_begin_conditional_part(Encoder *encoder, const uint32_t *slots, int count);

/* ---- Refusal ---- */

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

/*
 * Read-only tables that all threads share. A snapshot owns the tables and strings of one call of
 * `freeze`. Only its builder writes to it, before any other thread has it.
 */
#ifndef SHARED_OBJECTS_FROZEN_H
#define SHARED_OBJECTS_FROZEN_H

#include "base/map.h"
#include "base/message.h"
#include "platform/memory.h"

/* In the order of executors_type. */
typedef enum {
  FROZEN_NIL,
  FROZEN_BOOLEAN,
  FROZEN_INTEGER,
  FROZEN_FLOAT,
  FROZEN_STRING,
  FROZEN_TABLE
} FrozenType;

typedef struct FrozenTable FrozenTable;

typedef struct {
  size_t size;
  const char *bytes; /* ends with a zero; those of a Blob if `size` is BLOB_LENGTH or more */
} FrozenString;

typedef union {
  int64_t integer; /* also a boolean; and for any key but a string, the bits that are compared */
  double number;
  const FrozenString *string;
  const FrozenTable *table;
} FrozenPayload;

typedef struct {
  FrozenPayload as;
  FrozenType type;
} FrozenValue;

/* A string key of at most this size is kept in its slot, which saves a look-up a cache miss. */
#define FROZEN_INLINE_SIZE 13
#define FROZEN_INLINE (FROZEN_TABLE + 1)

/* An entry outside the list. It is free while its key is nil. */
typedef union {
  struct {
    uint8_t key_type; /* a FrozenType, or FROZEN_INLINE plus the size of `inline_key` */
    uint8_t value_type;
    uint32_t hash;
    FrozenPayload key, value;
  };
  struct {
    uint8_t types[2];
    char inline_key[FROZEN_INLINE_SIZE + 1]; /* in place of `hash` and `key`; ends with a zero */
  };
} FrozenSlot;

_Static_assert(offsetof(FrozenSlot, inline_key) + FROZEN_INLINE_SIZE < offsetof(FrozenSlot, value),
               "an inline key ends before the value");

typedef struct {
  FrozenValue key, value;
  FrozenString inline_key; /* what `key` points to if it is kept in its slot */
} FrozenEntry;

typedef struct {
  Object object;
  size_t bytes;          /* that it has added to the footprint */
  struct Slab *slabs;    /* the newest first */
  char *free, *end;      /* the unused part of a slab */
  struct Retained *held; /* its long strings, the snapshots that it refers to, and its charge */
  Map copies;            /* while it is being built: the address of an original -> its copy */
} Snapshot;

/*
 * The slots, which are probed linearly, are followed by the list's payloads and then their types.
 */
struct FrozenTable {
  Snapshot *snapshot;
  int64_t length;       /* what # gave for the original */
  uint32_t list_length; /* the keys from 1 to this are all present */
  uint32_t slot_count;  /* 0, or enough to leave a slot free */
  FrozenSlot slots[];
};

/* For each of a table's two parts. */
#define FROZEN_MOST_ENTRIES ((size_t)INT32_MAX)

/* ---- Building. Each of these returns NULL or false when out of memory. ---- */

INTERNAL Snapshot *snapshot_new(void);

/* Takes over the reference, also when it fails. */
INTERNAL bool snapshot_hold(Snapshot *snapshot, void *object);

INTERNAL const FrozenString *snapshot_add_string(Snapshot *snapshot, const char *bytes,
                                                 size_t size);

/* An empty table, with room for exactly those entries. */
INTERNAL FrozenTable *snapshot_add_table(Snapshot *snapshot, size_t list_length, size_t others);

/*
 * For a key that the table lacks, and has room for. A float key has no integer's value. An inline
 * key is copied; any other string must be the snapshot's own.
 */
INTERNAL void frozen_set(FrozenTable *table, FrozenValue key, FrozenValue value);

/* ---- Reading, by any thread that keeps the snapshot alive. ---- */

static inline FrozenPayload *frozen_list(const FrozenTable *table) {
  return (FrozenPayload *)(void *)(table->slots + table->slot_count);
}

static inline uint8_t *frozen_list_types(const FrozenTable *table) {
  return (uint8_t *)(frozen_list(table) + table->list_length);
}

/* A value whose unused bits are zero, as a key's must be. */
static inline FrozenValue frozen_table_value(const FrozenTable *table) {
  FrozenValue value = {{0}, FROZEN_TABLE};
  value.as.table = table;
  return value;
}

/* Entries have positions from 0, in the list and then in the slots. This value is no position. */
#define FROZEN_ABSENT SIZE_MAX

/* The table's address is the seed, so that no choice of keys is slow in every run. */
static inline uint32_t frozen_hash(const FrozenTable *table, FrozenValue key) {
  uint64_t seed = (uintptr_t)table;
  return (uint32_t)(key.type == FROZEN_STRING
                        ? digest_bytes(seed, key.as.string->bytes, key.as.string->size)
                        : digest_mix(seed, (uint64_t)key.as.integer));
}

static inline bool frozen_is_inline(FrozenValue key) {
  return key.type == FROZEN_STRING && key.as.string->size <= FROZEN_INLINE_SIZE;
}

/* Compares two words at most, which is faster than a call of memcmp. */
static inline bool frozen_has_inline_key(const FrozenSlot *slot, const FrozenString *key) {
  const unsigned char *own = (const void *)slot->inline_key, *other = (const void *)key->bytes;
  size_t head = key->size > sizeof(uint64_t) ? sizeof(uint64_t) : 0, rest = key->size - head;
  return slot->key_type == FROZEN_INLINE + key->size &&
         digest_tail(own + head, rest) == digest_tail(other + head, rest) &&
         (!head || memcmp(own, other, sizeof(uint64_t)) == 0);
}

static inline bool frozen_slot_has(const FrozenSlot *slot, FrozenValue key, uint32_t hash) {
  if (frozen_is_inline(key)) return frozen_has_inline_key(slot, key.as.string);
  if (slot->key_type != key.type || slot->hash != hash) return false;
  if (key.type != FROZEN_STRING) return slot->key.integer == key.as.integer;
  const FrozenString *own = slot->key.string;
  return own->size == key.as.string->size &&
         memcmp(own->bytes, key.as.string->bytes, own->size) == 0;
}

/* The index of the key's slot, or else of the free slot where the key belongs. */
static inline size_t frozen_probe(const FrozenTable *table, FrozenValue key, uint32_t hash) {
  size_t at = (size_t)((uint64_t)hash * table->slot_count >> 32);
  while (table->slots[at].key_type != FROZEN_NIL && !frozen_slot_has(&table->slots[at], key, hash))
    at = at + 1 == table->slot_count ? 0 : at + 1;
  return at;
}

static inline bool frozen_is_in_list(const FrozenTable *table, FrozenValue key) {
  return key.type == FROZEN_INTEGER && (uint64_t)key.as.integer - 1 < table->list_length;
}

/* The position of the key, or FROZEN_ABSENT. A float key must have no integer's value. */
static inline size_t frozen_find(const FrozenTable *table, FrozenValue key) {
  if (frozen_is_in_list(table, key)) return (size_t)key.as.integer - 1;
  if (table->slot_count == 0) return FROZEN_ABSENT;
  size_t at = frozen_probe(table, key, frozen_hash(table, key));
  return table->slots[at].key_type == FROZEN_NIL ? FROZEN_ABSENT : table->list_length + at;
}

/* Nil for FROZEN_ABSENT. */
static inline FrozenValue frozen_value_at(const FrozenTable *table, size_t position) {
  if (position < table->list_length)
    return (FrozenValue){frozen_list(table)[position], frozen_list_types(table)[position]};
  if (position == FROZEN_ABSENT) return (FrozenValue){{0}, FROZEN_NIL};
  const FrozenSlot *slot = &table->slots[position - table->list_length];
  return (FrozenValue){slot->value, slot->value_type};
}

/* Gives the first entry from the position on, and moves the position past it. False at the end. */
INTERNAL bool frozen_next(const FrozenTable *table, size_t *position, FrozenEntry *entry);

/* The Blob that has the string's bytes, or NULL if the string is short. */
static inline Blob *frozen_blob(const FrozenString *string) {
  return string->size < BLOB_LENGTH ? NULL : CONTAINER_OF(string->bytes, Blob, bytes);
}

#endif

#include "shared_objects/frozen.h"

#include "base/footprint.h"

/* Each slab is a quarter of the snapshot so far, within these sizes. */
#define SMALLEST_SLAB ((size_t)256)
#define LARGEST_SLAB ((size_t)1 << 20)

typedef struct Slab {
  struct Slab *older;
  FrozenPayload room[];
} Slab;

typedef struct Retained {
  struct Retained *older;
  Object *object;
} Retained;

static size_t snapshot_weigh(const Object *snapshot) { return ((const Snapshot *)snapshot)->bytes; }

static void snapshot_clear(Object *object) {
  Snapshot *snapshot = (Snapshot *)object;
  for (const Retained *held = snapshot->held; held; held = held->older)
    object_release(held->object);
  for (Slab *slab; (slab = snapshot->slabs); memory_free(slab)) snapshot->slabs = slab->older;
  map_clear(&snapshot->copies);
  footprint_remove(snapshot->bytes);
}

Snapshot *snapshot_new(void) {
  static const ObjectType SNAPSHOT = {KIND_OPAQUE, .survives_fork = true, .clear = snapshot_clear,
                                      .weigh = snapshot_weigh};
  return object_new(&SNAPSHOT, sizeof(Snapshot));
}

static char *add_slab(Snapshot *snapshot, size_t size) {
  Slab *slab = memory_zeroed(sizeof *slab + size);
  if (!slab) return NULL;
  slab->older = snapshot->slabs;
  snapshot->slabs = slab;
  snapshot->bytes += size;
  footprint_add(size);
  return (char *)slab->room;
}

/* Zeroed. A large block gets a slab of its own, so that little of any slab stays unused. */
static void *snapshot_allocate(Snapshot *snapshot, uint64_t wanted) {
  if (wanted > PTRDIFF_MAX) return NULL;
  size_t size = (size_t)(wanted + (0 - wanted) % sizeof(FrozenPayload));
  if (!snapshot->free || size > (size_t)(snapshot->end - snapshot->free)) {
    size_t usual = snapshot->bytes / 4 < LARGEST_SLAB ? snapshot->bytes / 4 : LARGEST_SLAB;
    usual += SMALLEST_SLAB;
    if (size > usual / 4) return add_slab(snapshot, size);
    if (!(snapshot->free = add_slab(snapshot, usual))) return NULL;
    snapshot->end = snapshot->free + usual;
  }
  snapshot->free += size;
  return snapshot->free - size;
}

bool snapshot_hold(Snapshot *snapshot, void *object) {
  Retained *held = object ? snapshot_allocate(snapshot, sizeof *held) : NULL;
  if (!held) {
    object_release(object);
    return false;
  }
  *held = (Retained){snapshot->held, object};
  snapshot->held = held;
  return true;
}

const FrozenString *snapshot_add_string(Snapshot *snapshot, const char *bytes, size_t size) {
  bool is_long = size >= BLOB_LENGTH;
  Blob *blob = is_long ? blob_new(bytes, size) : NULL;
  if (is_long && !snapshot_hold(snapshot, blob)) return NULL;
  if (is_long) blob->is_repeated = true;
  FrozenString *string = snapshot_allocate(snapshot, sizeof *string + (is_long ? 0 : size + 1));
  if (string)
    *string = (FrozenString){size, is_long ? blob->bytes : memcpy(string + 1, bytes, size)};
  return string;
}

FrozenTable *snapshot_add_table(Snapshot *snapshot, size_t list_length, size_t others) {
  ASSERT(list_length <= FROZEN_MOST_ENTRIES && others <= FROZEN_MOST_ENTRIES);
  uint64_t slot_count = others ? (uint64_t)others + others / 2 + (others < 2) : 0;
  FrozenTable *table =
      snapshot_allocate(snapshot, sizeof *table + slot_count * sizeof(FrozenSlot) +
                                      (uint64_t)list_length * (sizeof(FrozenPayload) + 1));
  if (table) *table = (FrozenTable){snapshot, 0, (uint32_t)list_length, (uint32_t)slot_count};
  return table;
}

void frozen_set(FrozenTable *table, FrozenValue key, FrozenValue value) {
  if (frozen_is_in_list(table, key)) {
    frozen_list(table)[key.as.integer - 1] = value.as;
    frozen_list_types(table)[key.as.integer - 1] = (uint8_t)value.type;
    return;
  }
  uint32_t hash = frozen_hash(table, key);
  FrozenSlot *slot = &table->slots[frozen_probe(table, key, hash)];
  ASSERT(slot->key_type == FROZEN_NIL);
  slot->value_type = (uint8_t)value.type;
  slot->value = value.as;
  if (frozen_is_inline(key)) {
    slot->key_type = (uint8_t)(FROZEN_INLINE + key.as.string->size);
    memcpy(slot->inline_key, key.as.string->bytes, key.as.string->size);
  } else {
    slot->key_type = (uint8_t)key.type;
    slot->hash = hash;
    slot->key = key.as;
  }
}

static FrozenValue key_of_slot(const FrozenSlot *slot, FrozenString *inline_key) {
  if (slot->key_type < FROZEN_INLINE) return (FrozenValue){slot->key, slot->key_type};
  *inline_key = (FrozenString){(size_t)slot->key_type - FROZEN_INLINE, slot->inline_key};
  return (FrozenValue){{.string = inline_key}, FROZEN_STRING};
}

bool frozen_next(const FrozenTable *table, size_t *position, FrozenEntry *entry) {
  size_t list = table->list_length;
  for (size_t at = *position; at < list + table->slot_count; at++) {
    entry->key = at < list ? (FrozenValue){{(int64_t)at + 1}, FROZEN_INTEGER}
                           : key_of_slot(&table->slots[at - list], &entry->inline_key);
    if (entry->key.type == FROZEN_NIL) continue;
    entry->value = frozen_value_at(table, at);
    *position = at + 1;
    return true;
  }
  return false;
}

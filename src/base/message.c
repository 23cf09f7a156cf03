#include "base/message.h"

#include "base/footprint.h"
#include "platform/memory.h"

#include <string.h>

static void release_all(Object *const *objects, size_t count) {
  for (size_t i = 0; i < count; i++) object_release(objects[i]);
}

static size_t box_size(const Message *message) {
  return sizeof(BoxedMessage) + (size_t)(message_bytes(message) - (unsigned char *)message) +
         message->size;
}

static void blob_clear(Object *object) {
  footprint_remove(((Blob *)object)->size);
  object_release(((Blob *)object)->derived);
}

static void box_clear(Object *object) {
  Message *message = message_in((BoxedMessage *)object);
  footprint_remove(box_size(message));
  release_all(message->objects, message->object_count);
}

static const ObjectType BOXED_MESSAGE = {KIND_OPAQUE, .survives_fork = true, .clear = box_clear};
static const ObjectType BLOB = {KIND_OPAQUE, .survives_fork = true, .clear = blob_clear};

Message *message_write(void *place, const Draft *draft) {
  Message *message = place;
  *message = (Message){(uint32_t)draft->size, (uint32_t)draft->object_count, false};
  for (size_t i = 0; i < draft->object_count; i++) message->objects[i] = draft->objects[i];
  if (draft->size) memcpy(message->objects + draft->object_count, draft->bytes, draft->size);
  return message;
}

static Message *new_boxed(const Draft *draft) {
  memory_expect_churn(draft->size);
  BoxedMessage *box = memory_alloc(sizeof *box + message_footprint(draft));
  if (!box) return NULL;
  object_init(&box->object, &BOXED_MESSAGE, 1);
  box->weight = message_footprint(draft) + draft->weight;
  Message *message = message_write(message_in(box), draft);
  message->is_boxed = true;
  footprint_add(box_size(message));
  return message;
}

Message *message_new(const Draft *draft) {
  Message *message = new_boxed(draft);
  if (!message) draft_discard(draft);
  return message;
}

Message *message_share(const Message *message) {
  if (message->is_boxed) return message_in(object_retain(message_box(message)));
  Draft same = {message_bytes(message), message->size, message->objects, message->object_count, 0};
  Message *copy = new_boxed(&same);
  for (size_t i = 0; copy && i < same.object_count; i++) object_retain(same.objects[i]);
  return copy;
}

void message_release(Message *message) {
  if (!message) return;
  if (message->is_boxed)
    object_release(message_box(message));
  else
    release_all(message->objects, message->object_count);
}

void draft_discard(const Draft *draft) { release_all(draft->objects, draft->object_count); }

/* ---- Spools ---- */

#define SMALLEST_SPOOL_BLOCK 256
#define SPOOL_PREFETCH 1024
#define LARGEST_SPOOL_BLOCK ((size_t)32 << 10)

/* Its messages follow one another. An empty message says that the rest is in the next block. */
struct SpoolBlock {
  SpoolBlock *next; /* written before the first message of that block is counted */
  size_t size;
  unsigned char bytes[];
};

static size_t room_in_spool(size_t object_count, size_t size) {
  size_t unit = sizeof(Object *);
  return sizeof(Message) + object_count * unit + (size + unit - 1) / unit * unit;
}

static bool extend_spool(Spool *spool, size_t least) {
  size_t size = spool->last ? 2 * spool->last->size : SMALLEST_SPOOL_BLOCK;
  if (size > LARGEST_SPOOL_BLOCK) size = LARGEST_SPOOL_BLOCK;
  if (size < least) size = least;
  memory_expect_churn(size);
  SpoolBlock *block = memory_alloc(sizeof *block + size);
  if (!block) return false;
  *block = (SpoolBlock){NULL, size};
  footprint_add(size);
  if (spool->last) message_write(spool->last->bytes + spool->used, &(Draft){0});
  *(spool->last ? &spool->last->next : &spool->first) = block;
  spool->last = block;
  spool->used = 0;
  return true;
}

/* Prefetches, since another processor had the memory last, and counting waits for the writes. */
static void write_in_spool(Spool *spool, const Draft *draft) {
  size_t ahead = spool->used + SPOOL_PREFETCH;
  for (size_t at = ahead;
       at <= ahead + draft->size && at < spool->last->size && at < ahead + SPOOL_PREFETCH;
       at += CACHE_LINE)
    PREFETCH_FOR_WRITING(spool->last->bytes + at);
  message_write(spool->last->bytes + spool->used, draft);
}

/* An object that several messages mention counts once. */
static void weigh_in_spool(Spool *spool, const Draft *draft, size_t room) {
  spool->weight += room + draft->weight;
  for (size_t i = 0; i < draft->object_count; i++) {
    const Object *object = draft->objects[i];
    if (!object->type->weigh || map_get(&spool->weighed, (uintptr_t)object)) continue;
    spool->weight += object->type->weigh(object);
    map_add(&spool->weighed, (uintptr_t)object, 1);
  }
  if (!spool->first_weight) spool->first_weight = spool->weight;
}

SpoolVerdict spool_append(Spool *spool, const Draft *draft) {
  size_t state = atomic_load_explicit(&spool->state, memory_order_relaxed);
  size_t room = room_in_spool(draft->object_count, draft->size), least = room + sizeof(Message);
  bool is_open = !(state & 1), fits = spool->last && least <= spool->last->size - spool->used;
  bool has_room = is_open && (fits || extend_spool(spool, least));
  if (has_room) write_in_spool(spool, draft);
  if (has_room && atomic_compare_exchange_strong(&spool->state, &state, state + 2)) {
    spool->used += room;
    spool->has_objects |= draft->object_count > 0;
    weigh_in_spool(spool, draft, room);
    return SPOOL_ADDED;
  }
  draft_discard(draft);
  return is_open && !has_room ? SPOOL_NO_MEMORY : SPOOL_SEALED;
}

const Message *spool_read(const Spool *spool, SpoolCursor *cursor) {
  ASSERT(cursor->position < spool_count(spool));
  if (!cursor->block) cursor->block = spool->first;
  const Message *message = (const void *)(cursor->block->bytes + cursor->offset);
  if (message->size == 0 && message->object_count == 0) {
    *cursor = (SpoolCursor){cursor->block->next, 0, cursor->position};
    message = (const void *)cursor->block->bytes;
  }
  cursor->offset += room_in_spool(message->object_count, message->size);
  cursor->position++;
  return message;
}

void spool_free(Spool *spool) {
  map_clear(&spool->weighed);
  for (SpoolCursor cursor = {0}; spool->has_objects && cursor.position < spool_count(spool);)
    message_release((Message *)spool_read(spool, &cursor));
  for (SpoolBlock *block; (block = spool->first); memory_free(block)) {
    spool->first = block->next;
    footprint_remove(block->size);
  }
}

/* ---- Blobs ---- */

Blob *blob_new(const void *bytes, size_t size) {
  memory_expect_churn(size);
  Blob *blob = memory_alloc(sizeof *blob + size + 1);
  if (!blob) return NULL;
  object_init(&blob->object, &BLOB, 1);
  blob->is_repeated = false;
  atomic_init(&blob->derived, NULL);
  blob->size = size;
  footprint_add(size);
  if (bytes) memcpy(blob->bytes, bytes, size);
  blob->bytes[size] = '\0';
  return blob;
}

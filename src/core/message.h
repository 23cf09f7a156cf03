/*
 * Values on their way between threads: flat bytes, and references to the shared objects that they
 * mention. The core never looks inside the bytes. A message is immutable once written.
 */
#ifndef CORE_MESSAGE_H
#define CORE_MESSAGE_H

#include "core/object.h"

#define MESSAGE_MAX_BYTES ((size_t)UINT32_MAX)
#define MESSAGE_MAX_OBJECTS (((size_t)1 << 31) - 1)

/* Lies either inside a future or in a Parcel of its own. The bytes follow the objects. */
typedef struct {
  uint32_t size;
  uint32_t object_count : 31;
  uint32_t in_parcel : 1;
  Object *objects[];
} Message;

/* What a message is made from. Making one takes over the draft's references, even if it fails. */
typedef struct {
  const void *bytes;
  size_t size;
  Object *const *objects;
  size_t object_count;
  size_t weight; /* bytes that the objects keep alive */
} Draft;

/* A message as an object. */
typedef struct {
  Object object;
  size_t weight;
} Parcel;

static inline size_t message_footprint(const Draft *draft) {
  return sizeof(Message) + draft->object_count * sizeof(Object *) + draft->size;
}

static inline const unsigned char *message_bytes(const Message *message) {
  return (const unsigned char *)(message->objects + message->object_count);
}

static inline Message *parcel_message(Parcel *parcel) { return (Message *)(parcel + 1); }
static inline Parcel *message_parcel(const Message *message) { return (Parcel *)message - 1; }

/* The memory it keeps alive, for a collector that cannot see it. */
static inline size_t message_weight(const Message *message) {
  return message && message->in_parcel ? message_parcel(message)->weight : 0;
}

Message *message_write(void *place, const Draft *draft);

/* In a parcel; NULL when out of memory. */
Message *message_new(const Draft *draft);

/* The same values, in a parcel; NULL when out of memory. */
Message *message_share(const Message *message);
void message_release(Message *message);
void draft_discard(const Draft *draft);

/* Immutable bytes, with a terminating zero after them. */
typedef struct {
  Object object;
  size_t size;
  char bytes[];
} Blob;

Blob *blob_new(const void *bytes, size_t size);

#endif

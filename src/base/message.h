/*
 * Values on their way between threads: flat bytes, and references to the shared objects that they
 * mention. Only src/values looks inside the bytes. A message is immutable once written.
 */
#ifndef BASE_MESSAGE_H
#define BASE_MESSAGE_H

#include "base/map.h"
#include "base/object.h"

#define MESSAGE_MAX_BYTES ((size_t)UINT32_MAX)
#define MESSAGE_MAX_OBJECTS (((size_t)1 << 31) - 1)

/* Lies either inside a future or in a BoxedMessage of its own. The bytes follow the objects. */
typedef struct {
  uint32_t size;
  uint32_t object_count : 31;
  uint32_t is_boxed : 1;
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

/* A message in an allocation of its own, with a reference count. The message follows it. */
typedef struct {
  Object object;
  size_t weight;
} BoxedMessage;

static inline size_t message_footprint(const Draft *draft) {
  return sizeof(Message) + draft->object_count * sizeof(Object *) + draft->size;
}

static inline const unsigned char *message_bytes(const Message *message) {
  return (const unsigned char *)(message->objects + message->object_count);
}

static inline Message *message_in(BoxedMessage *box) { return (Message *)(box + 1); }
static inline BoxedMessage *message_box(const Message *message) {
  return (BoxedMessage *)message - 1;
}

/* The memory that the message keeps alive, for a collector that cannot see that memory. */
static inline size_t message_weight(const Message *message) {
  return message && message->is_boxed ? message_box(message)->weight : 0;
}

INTERNAL Message *message_write(void *place, const Draft *draft);

/* Boxed; NULL when out of memory. */
INTERNAL Message *message_new(const Draft *draft);

/* The same values, boxed; NULL when out of memory. */
INTERNAL Message *message_share(const Message *message);
INTERNAL void message_release(Message *message);
INTERNAL void draft_discard(const Draft *draft);

/* The object that a message with no bytes stands for; NULL for any other message, and for NULL. */
static inline void *message_only_object(const Message *message) {
  return message && message->size == 0 && message->object_count == 1 ? message->objects[0] : NULL;
}

/* ---- Spools ---- */

/*
 * A list of messages that one thread appends to, while other threads read those that are there. Any
 * thread may seal the spool, which then takes no more messages. A zeroed spool is empty.
 */

typedef struct SpoolBlock SpoolBlock;

typedef struct {
  atomic_size_t state; /* twice the number of messages, and 1 more once it is sealed */
  SpoolBlock *first;   /* written before the first message is counted */
  /* The writer's own. */
  SpoolBlock *last;
  size_t used;         /* of `last` */
  size_t weight;       /* the bytes that the messages keep alive */
  size_t first_weight; /* of the first message, with what the later ones share with it */
  Map weighed;         /* the set of the objects that `weight` includes */
  bool has_objects;
} Spool;

/* A reader's place. A zeroed cursor is at the first message. */
typedef struct {
  const SpoolBlock *block;
  size_t offset;
  size_t position; /* how many messages lie before the cursor */
} SpoolCursor;

typedef enum { SPOOL_ADDED, SPOOL_SEALED, SPOOL_NO_MEMORY } SpoolVerdict;

INTERNAL SpoolVerdict spool_append(Spool *spool, const Draft *draft);

static inline size_t spool_count(const Spool *spool) { return spool->state / 2; }
static inline bool spool_is_sealed(const Spool *spool) { return spool->state & 1; }

/* Returns the final count. */
static inline size_t spool_seal(Spool *spool) { return atomic_fetch_or(&spool->state, 1) / 2; }

/* Moves past the next message, which the caller knows to have been counted. */
INTERNAL const Message *spool_read(const Spool *spool, SpoolCursor *cursor);

INTERNAL void spool_free(Spool *spool);

/* ---- Blobs ---- */

/* A string of this length or more crosses as a Blob. */
#define BLOB_LENGTH 4096

/* Immutable bytes, with a terminating zero after them. */
typedef struct {
  Object object;
  bool is_repeated;          /* immutable once shared: a state is likely to get it many times */
  _Atomic(Object *) derived; /* retained, and set at most once: another form of the same bytes */
  size_t size;
  char bytes[];
} Blob;

/* With `bytes` NULL, the caller fills the blob before sharing it. */
INTERNAL Blob *blob_new(const void *bytes, size_t size);

#endif

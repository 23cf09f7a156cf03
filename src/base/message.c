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

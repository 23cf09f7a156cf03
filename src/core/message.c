#include "core/message.h"

#include "core/footprint.h"
#include "platform/memory.h"

#include <string.h>

static void release_all(Object *const *objects, size_t count) {
  for (size_t i = 0; i < count; i++) object_release(objects[i]);
}

static size_t parcel_size(const Message *message) {
  return sizeof(Parcel) + (size_t)(message_bytes(message) - (unsigned char *)message) +
         message->size;
}

static void blob_clear(Object *object) { footprint_remove(((Blob *)object)->size); }

static void parcel_clear(Object *object) {
  Message *message = parcel_message((Parcel *)object);
  footprint_remove(parcel_size(message));
  release_all(message->objects, message->object_count);
}

static const ObjectType PARCEL = {KIND_OPAQUE, true, parcel_clear};
static const ObjectType BLOB = {KIND_OPAQUE, true, blob_clear};

Message *message_write(void *place, const Draft *draft) {
  Message *message = place;
  *message = (Message){(uint32_t)draft->size, (uint32_t)draft->object_count, false};
  for (size_t i = 0; i < draft->object_count; i++) message->objects[i] = draft->objects[i];
  if (draft->size) memcpy(message->objects + draft->object_count, draft->bytes, draft->size);
  return message;
}

static Message *new_in_parcel(const Draft *draft) {
  memory_expect_churn(draft->size);
  Parcel *parcel = memory_alloc(sizeof *parcel + message_footprint(draft));
  if (!parcel) return NULL;
  object_init(&parcel->object, &PARCEL, 1);
  parcel->weight = message_footprint(draft) + draft->weight;
  Message *message = message_write(parcel_message(parcel), draft);
  message->in_parcel = true;
  footprint_add(parcel_size(message));
  return message;
}

Message *message_new(const Draft *draft) {
  Message *message = new_in_parcel(draft);
  if (!message) draft_discard(draft);
  return message;
}

Message *message_share(const Message *message) {
  if (message->in_parcel) return parcel_message(object_retain(message_parcel(message)));
  Draft same = {message_bytes(message), message->size, message->objects, message->object_count, 0};
  Message *copy = new_in_parcel(&same);
  for (size_t i = 0; copy && i < same.object_count; i++) object_retain(same.objects[i]);
  return copy;
}

void message_release(Message *message) {
  if (!message) return;
  if (message->in_parcel)
    object_release(message_parcel(message));
  else
    release_all(message->objects, message->object_count);
}

void draft_discard(const Draft *draft) { release_all(draft->objects, draft->object_count); }

Blob *blob_new(const void *bytes, size_t size) {
  memory_expect_churn(size);
  Blob *blob = memory_alloc(sizeof *blob + size + 1);
  if (!blob) return NULL;
  object_init(&blob->object, &BLOB, 1);
  blob->size = size;
  footprint_add(size);
  memcpy(blob->bytes, bytes, size);
  blob->bytes[size] = '\0';
  return blob;
}

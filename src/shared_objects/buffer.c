#include "shared_objects/buffer.h"

#include "base/footprint.h"
#include "base/object.h"
#include "platform/sync.h"

#include <string.h>

#define AT(type, buffer, index) ((_Atomic(type) *)(buffer)->data + (index))
#define LOAD(type, buffer, index)                                                                  \
  atomic_load_explicit(AT(type, buffer, index), memory_order_relaxed)
#define STORE(type, buffer, index, value)                                                          \
  atomic_store_explicit(AT(type, buffer, index), value, memory_order_relaxed)

static void buffer_clear(Object *object) {
  Buffer *buffer = (Buffer *)object;
  if (buffer->release || buffer->data == buffer->own_data)
    footprint_remove(buffer->length * buffer->width);
  host_call_release(buffer->release, buffer->release_argument);
}

static size_t buffer_weigh(const Object *buffer) {
  return buffer_own_bytes((const Buffer *)buffer);
}

static const ObjectType BUFFER = {KIND_BUFFER, .survives_fork = true, .clear = buffer_clear,
                                  .weigh = buffer_weigh};

size_t element_width(ElementType type) {
  if (type == ELEMENT_U8) return 1;
  return type == ELEMENT_I32 || type == ELEMENT_F32 ? 4 : 8;
}

static Buffer *buffer_with_room(ElementType type, size_t length, void *data, size_t room) {
  size_t width = element_width(type);
  if (length > (PTRDIFF_MAX - sizeof(Buffer)) / width) return NULL;
  Buffer *buffer = object_new(&BUFFER, sizeof *buffer + (data ? room : length * width));
  if (!buffer) return NULL;
  buffer->type = type;
  buffer->width = width;
  buffer->length = length;
  buffer->data = data ? data : buffer->own_data;
  if (!data) footprint_add(length * width);
  return buffer;
}

Buffer *buffer_new(ElementType type, size_t length, void *data) {
  return buffer_with_room(type, length, data, 0);
}

Buffer *buffer_lend(ElementType type, size_t length, void *data) {
  Buffer *buffer = buffer_with_room(type, length, data, sizeof(Loan));
  if (buffer) buffer->loan = (Loan *)(void *)buffer->own_data;
  return buffer;
}

atomic_uint *buffer_begin_use(const Buffer *buffer) {
  static atomic_uint last_stripe;
  static THREAD_LOCAL unsigned stripe;
  if (!stripe) stripe = ++last_stripe;
  atomic_uint *count = &buffer->loan->users[stripe % LOAN_STRIPES].count;
  if (buffer->loan->is_taken_back) return NULL; /* so that refused users cannot keep a count up */
  ++*count;
  stress_point();
  if (!buffer->loan->is_taken_back) return count;
  buffer_end_use(count);
  return NULL;
}

/* In a forked child, the parent's users are gone and their counts are not. */
void buffer_take_back(Buffer *buffer) {
  bool is_inherited = buffer->object.generation != process_generation % (1U << GENERATION_BITS);
  Nanos patience_end = is_inherited ? clock_real() + SECOND : NEVER;
  buffer->loan->is_taken_back = true;
  for (int i = 0; i < LOAN_STRIPES; i++)
    for (unsigned attempt = 0; buffer->loan->users[i].count && clock_real() < patience_end;
         attempt++)
      spin_backoff(attempt);
}

void buffer_take_over(Buffer *buffer, void (*release)(void *), void *argument) {
  if (release && buffer->data != buffer->own_data) footprint_add(buffer->length * buffer->width);
  buffer->release = release;
  buffer->release_argument = argument;
}

Element buffer_load(const Buffer *buffer, size_t index) {
  if (buffer->width == 1) return (Element){.u8 = LOAD(uint8_t, buffer, index)};
  if (buffer->width == 4) return (Element){.i32 = LOAD(int32_t, buffer, index)};
  return (Element){.i64 = LOAD(int64_t, buffer, index)};
}

void buffer_store(Buffer *buffer, size_t index, Element element) {
  if (buffer->width == 1)
    STORE(uint8_t, buffer, index, element.u8);
  else if (buffer->width == 4)
    STORE(int32_t, buffer, index, element.i32);
  else
    STORE(int64_t, buffer, index, element.i64);
}

void buffer_fill(Buffer *buffer, size_t first, size_t count, Element element) {
  for (size_t i = 0; i < count; i++) buffer_store(buffer, first + i, element);
}

/* With a constant size, each copy compiles to one move. */
static void copy_element(void *to, const void *from, size_t width) {
  if (width == 1)
    memcpy(to, from, 1);
  else if (width == 4)
    memcpy(to, from, 4);
  else
    memcpy(to, from, 8);
}

void buffer_read(const Buffer *buffer, size_t first, size_t count, char *bytes) {
  for (size_t i = 0; i < count; i++) {
    Element element = buffer_load(buffer, first + i);
    copy_element(bytes + i * buffer->width, &element, buffer->width);
  }
}

void buffer_write(Buffer *buffer, size_t first, size_t count, const char *bytes) {
  for (size_t i = 0; i < count; i++) {
    Element element = {0};
    copy_element(&element, bytes + i * buffer->width, buffer->width);
    buffer_store(buffer, first + i, element);
  }
}

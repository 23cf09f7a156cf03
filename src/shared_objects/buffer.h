/* An array of numbers that all threads share. Every access is a relaxed atomic on one element. */
#ifndef SHARED_OBJECTS_BUFFER_H
#define SHARED_OBJECTS_BUFFER_H

#include "base/object.h"
#include "platform/memory.h"

typedef enum { ELEMENT_U8, ELEMENT_I32, ELEMENT_I64, ELEMENT_F32, ELEMENT_F64 } ElementType;

#define LOAN_STRIPES 16

/*
 * Memory that the host can take back. A user raises a count and then reads the flag; the host sets
 * the flag and then reads the counts. So either the user keeps off, or the host waits for it.
 */
typedef struct {
  atomic_bool is_taken_back;
  struct {
    char apart_from_the_last[CACHE_LINE];
    atomic_uint count;
  } users[LOAN_STRIPES]; /* several, so that threads seldom write to the same */
} Loan;

/* Immutable, apart from the elements. */
typedef struct {
  Object object;
  ElementType type;
  size_t width, length;
  void *data;
  void (*release)(void *); /* for memory that belongs to the host */
  void *release_argument;
  Loan *loan;                  /* for memory that the host has lent; it lies in `own_data` */
  _Alignas(8) char own_data[]; /* where `data` points, unless the memory is the host's */
} Buffer;

/* The bytes of one element, whatever its type. */
typedef union {
  uint8_t u8;
  int32_t i32;
  int64_t i64;
  float f32;
  double f64;
} Element;

INTERNAL size_t element_width(ElementType type);

/* Over `data`, or if that is NULL over new, zeroed memory. NULL when out of memory. */
INTERNAL Buffer *buffer_new(ElementType type, size_t length, void *data);

/*
 * For a new buffer over the host's memory. The buffer calls `release`, unless that is NULL, when it
 * is destroyed.
 */
INTERNAL void buffer_take_over(Buffer *buffer, void (*release)(void *), void *argument);

/* Over lent memory. NULL when out of memory. */
INTERNAL Buffer *buffer_lend(ElementType type, size_t length, void *data);

/* Returns once no thread is using the elements, and none will again. */
INTERNAL void buffer_take_back(Buffer *buffer);

static inline bool buffer_is_taken_back(const Buffer *buffer) {
  return buffer->loan && buffer->loan->is_taken_back;
}

/* The size of its elements, unless they are the host's. */
static inline size_t buffer_own_bytes(const Buffer *buffer) {
  return buffer->data == buffer->own_data ? buffer->length * buffer->width : 0;
}

/*
 * For a buffer with a loan, every use of the elements lies between these two calls, and must not
 * wait or raise. If the loan has ended, buffer_begin_use returns NULL, and no second call is
 * needed.
 */
INTERNAL atomic_uint *buffer_begin_use(const Buffer *buffer);

static inline void buffer_end_use(atomic_uint *use) {
  if (use) atomic_fetch_sub_explicit(use, 1, memory_order_release);
}

/* Indices count from 0, and the caller has checked them. */
INTERNAL Element buffer_load(const Buffer *buffer, size_t index);
INTERNAL void buffer_store(Buffer *buffer, size_t index, Element element);
INTERNAL void buffer_fill(Buffer *buffer, size_t first, size_t count, Element element);
INTERNAL void buffer_read(const Buffer *buffer, size_t first, size_t count, char *bytes);
INTERNAL void buffer_write(Buffer *buffer, size_t first, size_t count, const char *bytes);

#endif

/* An array of numbers that all threads share. Every access is a relaxed atomic on one element. */
#ifndef SHARED_BUFFER_H
#define SHARED_BUFFER_H

#include "base/object.h"

typedef enum { ELEMENT_U8, ELEMENT_I32, ELEMENT_I64, ELEMENT_F32, ELEMENT_F64 } ElementType;

/* Immutable, apart from the elements. */
typedef struct {
  Object object;
  ElementType type;
  size_t width, length;
  void *data;
  void (*release)(void *); /* for memory that belongs to the host */
  void *release_argument;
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

/* For a new buffer over the host's memory, which it then keeps alive unless `release` is NULL. */
INTERNAL void buffer_take_over(Buffer *buffer, void (*release)(void *), void *argument);

/* Indices count from 0, and the caller has checked them. */
INTERNAL Element buffer_load(const Buffer *buffer, size_t index);
INTERNAL void buffer_store(Buffer *buffer, size_t index, Element element);
INTERNAL void buffer_fill(Buffer *buffer, size_t first, size_t count, Element element);
INTERNAL void buffer_read(const Buffer *buffer, size_t first, size_t count, char *bytes);
INTERNAL void buffer_write(Buffer *buffer, size_t first, size_t count, const char *bytes);

#endif

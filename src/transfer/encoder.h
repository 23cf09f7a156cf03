/*
 * The encoder's own parts. Most messages need nothing from Lua that can raise, so encoding is first
 * tried without a protected call. It gives up at whatever might, and starts again with one.
 */
#ifndef TRANSFER_ENCODER_H
#define TRANSFER_ENCODER_H

#include "transfer/encode.h"

#include <string.h>

/* No table's sizes can lie this early in a message. */
#define NO_BODY 0
#define FUNCTION_BODY 1
#define NO_PARENT UINT32_MAX

/* False, and the first attempt is over, unless the encoder may make Lua calls that can raise. */
static inline bool encoder_may_raise(Encoder *encoder) {
  if (!encoder->is_protected) encoder->gave_up = true;
  return encoder->is_protected;
}

void encoder_out_of_memory(Encoder *encoder);
bool encoder_grow(Encoder *encoder, size_t size);

static inline void put_bytes(Encoder *encoder, const void *bytes, size_t size) {
  if (size > (size_t)(encoder->end - encoder->at) && !encoder_grow(encoder, size)) return;
  memcpy(encoder->at, bytes, size);
  encoder->at += size;
}

static inline void put_byte(Encoder *encoder, unsigned value) {
  unsigned char byte = (unsigned char)value;
  put_bytes(encoder, &byte, 1);
}

static inline void put_tagged(Encoder *encoder, unsigned tag, const void *bytes, size_t size) {
  if (size >= (size_t)(encoder->end - encoder->at) && !encoder_grow(encoder, size + 1)) return;
  unsigned char *at = encoder->at;
  encoder->at += size + 1;
  *at = (unsigned char)tag;
  memcpy(at + 1, bytes, size);
}

static inline void put_number(Encoder *encoder, uint32_t number) {
  if (number < WIDE_NUMBER)
    put_byte(encoder, number);
  else
    put_tagged(encoder, WIDE_NUMBER, &number, sizeof number);
}

/* The string on top, which stays there, with its terminating zero. */
void put_name(Encoder *encoder);

/* Takes over a reference. NULL means that there was no memory for the object. */
void put_object(Encoder *encoder, void *object);

/* Of the value on top. An empty userdata ends where it begins, which may be another's address. */
static inline const void *encoder_identity(lua_State *L) {
  return (const char *)lua_topointer(L, -1) - (lua_type(L, -1) == LUA_TUSERDATA);
}

/* Gives the value on top a slot. */
void encoder_add_slot(Encoder *encoder, uint32_t header);

/* Raises a "transfer" error for the value at the index, which the current parent holds. */
void encoder_refuse(Encoder *encoder, int index, const char *reason);

/* Writes the whole message, and leaves the stack as it was. */
void put_all(Encoder *encoder);

/* For the value on top, which stays there. The first is false if it is not a registered class. */
bool put_class(Encoder *encoder);
void put_userdata(Encoder *encoder);
void check_metatable(Encoder *encoder);

#endif

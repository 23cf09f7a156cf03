/*
 * Reads what lua_dump wrote in this process. Only this module and factory.c know the layout of a
 * binary chunk, which all releases of Lua 5.4 share.
 */
#ifndef TRANSFER_CHUNK_H
#define TRANSFER_CHUNK_H

#include "base/message.h"
#include "lua_compat.h"

/* After the header come the number of upvalues, in one byte, and then the function. */
#define CHUNK_HEADER_SIZE (15 + sizeof(lua_Integer) + sizeof(lua_Number))
#define CHUNK_LAST_DIGIT 0x80 /* marks the last byte of a size; alone, it is zero */

static inline int chunk_upvalue_count(const Blob *dump) {
  return (unsigned char)dump->bytes[CHUNK_HEADER_SIZE];
}

/* How far into a dumped function its upvalue descriptors lie. Each descriptor has three bytes. */
size_t chunk_upvalues_offset(const unsigned char *function);

typedef enum {
  USE_READ,   /* `upvalue[key]` or `#upvalue` */
  USE_WRITE,  /* `upvalue[key] = value`, with a constant string for the key */
  USE_ASSIGN, /* `upvalue = value` */
  USE_OTHER   /* the upvalue's value is passed on, called, or written with a computed key */
} UseKind;

typedef struct {
  int upvalue; /* counted from 1 */
  UseKind kind;
  const char *key; /* NULL unless the key is a constant string; not zero-terminated */
  size_t key_length;
} UpvalueUse;

typedef void (*UseVisitor)(void *argument, const UpvalueUse *use);

/* Visits each use of the dumped function's upvalues, in its nested functions too. */
void chunk_visit_uses(const char *dump, UseVisitor visit, void *argument);

#endif

/* Finds in a dumped function's instructions what the function does with its upvalues. */
#ifndef TRANSFER_CHUNK_USES_H
#define TRANSFER_CHUNK_USES_H

#include "lua_compat.h"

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

/*
 * Visits each use, in the nested functions too. The visitor must leave the stack as it finds it.
 * False if the dump does not have the layout of chunk_format.h. May raise.
 */
INTERNAL bool chunk_scan_uses(lua_State *L, const char *dump, size_t size, UseVisitor visit,
                              void *argument);

#endif

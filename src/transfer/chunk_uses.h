/* Finds in a dumped function's instructions what the function does with values from outside. */
#ifndef TRANSFER_CHUNK_USES_H
#define TRANSFER_CHUNK_USES_H

#include "transfer/chunk_format.h"

typedef enum {
  USE_READ,      /* `upvalue[key]` or `#upvalue` */
  USE_WRITE,     /* `upvalue[key] = value`, with a constant string for the key */
  USE_ASSIGN,    /* `upvalue = value` */
  USE_OTHER,     /* the upvalue's value is passed on, called, or written with a computed key */
  USE_METHOD,    /* `anything:key()` */
  USE_METAMETHOD /* an operator that calls the metamethod `key` if its operand is a string */
} UseKind;

/* Each string has no bytes unless the code has a constant string in that place. */
typedef struct {
  int upvalue; /* counted from 1; 0 for a method or a metamethod */
  UseKind kind;
  ChunkString key;
  ChunkString field;    /* `upvalue[key].field`, or `rawget(upvalue[key], "field")` */
  ChunkString argument; /* `value "argument"` or `pcall(value, "argument")` */
  bool writes_field;
  bool indexes_value;    /* `upvalue[key][computed]` */
  bool writes_parameter; /* with USE_WRITE: the value is a parameter of the function */
} UpvalueUse;

typedef void (*UseVisitor)(void *argument, const UpvalueUse *use);

/*
 * Visits each use, in the nested functions too. The visitor must leave the stack as it finds it.
 * False if the dump does not have the layout of chunk_format.h. May raise.
 */
INTERNAL bool chunk_scan_uses(lua_State *L, const char *dump, size_t size, UseVisitor visit,
                              void *argument);

enum {
  TRAIT_RETURNS_NOTHING = 1, /* the function itself has a way to end without a value */
  TRAIT_CALLS_TAIL = 2,      /* the function itself has a `return f()` */
  TRAIT_ASSIGNS = 4,         /* the function or a nested function assigns to an upvalue */
  TRAIT_STORES = 8           /* the function or a nested function stores into a table */
};

/* For a dump with the layout of chunk_format.h. */
INTERNAL unsigned chunk_scan_traits(const char *dump, size_t size);

/* Pushes a dump with that layout as an executors.Prototype (lua/executors/internal.meta.lua). */
INTERNAL void chunk_push_prototype(lua_State *L, const char *dump, size_t size);

#endif

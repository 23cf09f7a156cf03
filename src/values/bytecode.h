/* Reading and writing the bytecode that lua_dump produces. */
#ifndef VALUES_BYTECODE_H
#define VALUES_BYTECODE_H

#include <stdint.h>

#include "base/message.h"
#include "lua_compat.h"
#include "values/transfer.h"

/* ---- The format ---- */

/*
 * The layout of what lua_dump writes, in Lua 5.4 and in the compact form of Lua 5.5. A reader never
 * goes past the end of its dump, so it is safe on a dump of any other layout too.
 */

/* After the header come the number of upvalues, in one byte, and then the function. */
#define CHUNK_HEADER_SIZE                                                                          \
  ((LUA_HAS_COMPACT_CHUNKS ? 24 : 15) + sizeof(lua_Integer) + sizeof(lua_Number))

/* A count is written in digits of seven bits. The eighth bit is this in the last digit only. */
#define CHUNK_LAST_DIGIT (LUA_HAS_COMPACT_CHUNKS ? 0 : 0x80)

typedef struct {
  const unsigned char *dump;
  size_t size, at;
  bool has_failed; /* it has met the end, or a string that it does not know */
  /* A compact chunk holds each string once. Unless this is NULL, it gets where each one begins. */
  uint32_t *strings;
  size_t string_count;
} ChunkReader;

/* The parts of a dumped function that come before its nested functions, as offsets in the dump. */
typedef struct {
  size_t code, constants, upvalues; /* an upvalue's descriptor has three bytes */
  size_t code_count, constant_count, upvalue_count;
  unsigned parameters, registers;
} Prototype;

typedef struct {
  const char *bytes; /* NULL for no string; not zero-terminated */
  size_t length;
} ChunkString;

/* ---- What the instructions use ---- */

/* Finds in a dumped function's instructions what the function does with values from outside. */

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

enum {
  TRAIT_RETURNS_NOTHING = 1, /* the function itself has a way to end without a value */
  TRAIT_CALLS_TAIL = 2,      /* the function itself has a `return f()` */
  TRAIT_ASSIGNS = 4,         /* the function or a nested function assigns to an upvalue */
  TRAIT_STORES = 8           /* the function or a nested function stores into a table */
};

/* For a dump with the known layout. */
INTERNAL unsigned bytecode_scan_traits(const char *dump, size_t size);

/* Pushes a dump with that layout as an executors.Prototype (lua/executors/internal.meta.lua). */
INTERNAL void bytecode_push_prototype(lua_State *L, const char *dump, size_t size);

/* ---- Dumping and loading ---- */

/*
 * What the library wants of a function's code. Where this Lua's dumps have a layout that the
 * library knows, the answers come from reading the dump; for any other Lua, from Lua's API alone.
 *
 * "Code" is what lua_dump wrote, and then one byte with the number of upvalues.
 */

/*
 * Tries the known layout on a sample, once for the process. Until then it is not used. May raise.
 */
INTERNAL void bytecode_probe(lua_State *L);

static inline int bytecode_upvalue_count(const Blob *code) {
  return (unsigned char)code->bytes[code->size - 1];
}

/*
 * As chunk_scan_uses. With an unknown layout, each upvalue counts as read with a computed key. An
 * _ENV then crosses whole, and a module's function goes by name only while its upvalues agree.
 */
INTERNAL void bytecode_visit_uses(lua_State *L, const char *code, size_t size, UseVisitor visit,
                                  void *argument);

/* Whether this Lua's dumps have the known layout. */
INTERNAL bool bytecode_is_readable(void);

/* Pushes a function that returns a new closure of the code, whose upvalues the caller must set. */
INTERNAL void bytecode_push_factory(lua_State *L, Context *context, Blob *code);

#endif

/*
 * The layout of what lua_dump writes, in Lua 5.4 and in the compact form of Lua 5.5. A reader never
 * goes past the end of its dump, so it is safe on a dump of any other layout too.
 */
#ifndef TRANSFER_CHUNK_FORMAT_H
#define TRANSFER_CHUNK_FORMAT_H

#include "lua_compat.h"

#include <stdint.h>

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

/* A reader at the start of the dump's outermost function. */
INTERNAL ChunkReader chunk_reader(const void *dump, size_t size);

/* The room that the reader's `strings` needs. */
INTERNAL size_t chunk_strings_bytes(const ChunkReader *reader);

/* A function is a prototype, a count of nested functions, those functions, and a trailer. */
INTERNAL Prototype chunk_read_prototype(ChunkReader *reader);
INTERNAL size_t chunk_read_count(ChunkReader *reader);
INTERNAL size_t chunk_skip_trailer(ChunkReader *reader); /* returns the offset of the locals */

/* How many of a function's registers hold local variables at that instruction. */
INTERNAL unsigned chunk_active_locals(const ChunkReader *reader, size_t locals, size_t position);

/* Moves `*offset` past a constant that the reader has passed, and returns it if it is a string. */
INTERNAL ChunkString chunk_constant_at(const ChunkReader *reader, size_t *offset);

INTERNAL uint32_t chunk_instruction(const ChunkReader *reader, const Prototype *prototype,
                                    size_t position);

#endif

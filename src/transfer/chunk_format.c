#include "transfer/chunk_format.h"

#include <string.h>

enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };

/* Returns where the items begin. */
static size_t skip_items(ChunkReader *reader, size_t count, size_t width) {
  size_t start = reader->at;
  reader->has_failed |= count > (reader->size - start) / width;
  reader->at = reader->has_failed ? reader->size : start + count * width;
  return start;
}

static unsigned read_chunk_byte(ChunkReader *reader) {
  size_t offset = skip_items(reader, 1, 1);
  return reader->has_failed ? CHUNK_LAST_DIGIT : reader->dump[offset];
}

static size_t skip_words(ChunkReader *reader, size_t count) {
  if (LUA_HAS_COMPACT_CHUNKS && count > 0) skip_items(reader, (0 - reader->at) % 4, 1);
  return skip_items(reader, count, 4);
}

ChunkReader chunk_reader(const void *dump, size_t size) {
  ChunkReader reader = {.dump = dump, .size = size};
  skip_items(&reader, CHUNK_HEADER_SIZE + 1, 1);
  return reader;
}

/* A string takes at least two bytes. */
size_t chunk_strings_bytes(const ChunkReader *reader) {
  return LUA_HAS_COMPACT_CHUNKS ? reader->size / 2 * sizeof *reader->strings : 0;
}

size_t chunk_read_count(ChunkReader *reader) {
  size_t count = 0;
  unsigned digit;
  do {
    digit = read_chunk_byte(reader);
    count = count << 7 | (digit & 0x7f);
  } while ((digit & 0x80) != CHUNK_LAST_DIGIT);
  return reader->has_failed ? 0 : count;
}

/* `size` is one more than the length. A compact chunk has the zero after the bytes too. */
static ChunkString read_string_bytes(ChunkReader *reader, size_t size) {
  size_t offset = skip_items(reader, size - !LUA_HAS_COMPACT_CHUNKS, 1);
  return (ChunkString){reader->has_failed ? NULL : (const char *)reader->dump + offset, size - 1};
}

/* In a compact chunk, a size of zero is followed by the number of an earlier string, or by zero. */
static ChunkString read_chunk_string(ChunkReader *reader, bool is_first_reading) {
  size_t start = reader->at, size = chunk_read_count(reader);
  if (size > 0) {
    ChunkString string = read_string_bytes(reader, size);
    if (reader->strings && is_first_reading && string.bytes)
      reader->strings[reader->string_count++] = (uint32_t)start;
    return string;
  }
  size_t number = LUA_HAS_COMPACT_CHUNKS ? chunk_read_count(reader) : 0;
  if (number == 0 || !reader->strings) return (ChunkString){0};
  if (number > reader->string_count) {
    skip_items(reader, SIZE_MAX, 1);
    return (ChunkString){0};
  }
  ChunkReader earlier = *reader;
  earlier.at = reader->strings[number - 1];
  return read_string_bytes(&earlier, chunk_read_count(&earlier));
}

static ChunkString read_constant(ChunkReader *reader, bool is_first_reading) {
  unsigned type = read_chunk_byte(reader);
  if (type == CONSTANT_SHORT || type == CONSTANT_LONG)
    return read_chunk_string(reader, is_first_reading);
  if (type == CONSTANT_FLOAT) skip_items(reader, 1, sizeof(lua_Number));
  if (type == CONSTANT_INTEGER && LUA_HAS_COMPACT_CHUNKS) chunk_read_count(reader);
  if (type == CONSTANT_INTEGER && !LUA_HAS_COMPACT_CHUNKS)
    skip_items(reader, 1, sizeof(lua_Integer));
  return (ChunkString){0};
}

ChunkString chunk_constant_at(const ChunkReader *reader, size_t *offset) {
  ChunkReader again = *reader;
  again.at = *offset;
  ChunkString string = read_constant(&again, false);
  *offset = again.at;
  return string;
}

Prototype chunk_read_prototype(ChunkReader *reader) {
  Prototype prototype;
  if (!LUA_HAS_COMPACT_CHUNKS) read_chunk_string(reader, true); /* the source */
  chunk_read_count(reader);                                     /* the first and last lines */
  chunk_read_count(reader);
  prototype.parameters = read_chunk_byte(reader);
  read_chunk_byte(reader); /* flags */
  prototype.registers = read_chunk_byte(reader);
  prototype.code_count = chunk_read_count(reader);
  prototype.code = skip_words(reader, prototype.code_count);
  prototype.constant_count = chunk_read_count(reader);
  prototype.constants = reader->at;
  for (size_t i = 0; i < prototype.constant_count && !reader->has_failed; i++)
    read_constant(reader, true);
  prototype.upvalue_count = chunk_read_count(reader);
  prototype.upvalues = skip_items(reader, prototype.upvalue_count, 3);
  return reader->has_failed ? (Prototype){0} : prototype;
}

static void skip_counts(ChunkReader *reader, size_t count) {
  for (; count > 0 && !reader->has_failed; count--) chunk_read_count(reader);
}

size_t chunk_skip_trailer(ChunkReader *reader) {
  if (LUA_HAS_COMPACT_CHUNKS) read_chunk_string(reader, true); /* the source */
  skip_items(reader, chunk_read_count(reader), 1);             /* the steps from line to line */
  size_t absolute_lines = chunk_read_count(reader);
  if (LUA_HAS_COMPACT_CHUNKS)
    skip_words(reader, 2 * absolute_lines);
  else
    skip_counts(reader, 2 * absolute_lines);
  size_t first_local = reader->at;
  for (size_t locals = chunk_read_count(reader); locals > 0 && !reader->has_failed; locals--) {
    read_chunk_string(reader, true);
    skip_counts(reader, 2);
  }
  for (size_t names = chunk_read_count(reader); names > 0 && !reader->has_failed; names--)
    read_chunk_string(reader, true);
  return first_local;
}

/* The locals are in the order of their first instructions. */
unsigned chunk_active_locals(const ChunkReader *reader, size_t locals, size_t position) {
  ChunkReader again = *reader;
  unsigned active = 0;
  again.at = locals;
  for (size_t count = chunk_read_count(&again); count > 0 && !again.has_failed; count--) {
    read_chunk_string(&again, false);
    if (chunk_read_count(&again) > position) break;
    active += chunk_read_count(&again) > position;
  }
  return active;
}

uint32_t chunk_instruction(const ChunkReader *reader, const Prototype *prototype, size_t position) {
  uint32_t word = 0;
  if (position < prototype->code_count)
    memcpy(&word, reader->dump + prototype->code + position * sizeof word, sizeof word);
  return word;
}

#include "transfer/factory.h"

#include "context/texts.h"
#include "transfer/chunk_format.h"

#include <string.h>

#define CLOSURE_TO_REGISTER_0 0x0000004FU
#define RETURN_REGISTER_0_AND_CLOSE 0x00028046U
#define NEXT_REGISTER 0x80U
/* More than all that the factory adds to the dump. */
#define FACTORY_BYTES 48
/* A state loads any further code by copying it. */
#define MOST_KEPT_BYTES ((size_t)8 << 20)

bool factory_matches(const char *dump, size_t size) {
  ChunkReader reader = chunk_reader(dump, size);
  Prototype prototype = chunk_read_prototype(&reader);
  size_t closure = prototype.code_count - 3; /* Lua adds a return that is never reached */
  return chunk_instruction(&reader, &prototype, closure) == CLOSURE_TO_REGISTER_0 + NEXT_REGISTER &&
         chunk_instruction(&reader, &prototype, closure + 1) ==
             RETURN_REGISTER_0_AND_CLOSE + NEXT_REGISTER;
}

typedef struct {
  unsigned char *bytes;
  size_t size;
} ChunkWriter;

static void write_to_chunk(ChunkWriter *writer, const void *bytes, size_t size) {
  memcpy(writer->bytes + writer->size, bytes, size);
  writer->size += size;
}

static void write_small_counts(ChunkWriter *writer, unsigned value, size_t times) {
  while (times-- > 0) writer->bytes[writer->size++] = (unsigned char)(value | CHUNK_LAST_DIGIT);
}

static void write_no_source(ChunkWriter *writer) {
  write_small_counts(writer, 0, LUA_HAS_COMPACT_CHUNKS ? 2 : 1);
}

/* A parameter for each cell, two instructions, and one nested function. */
static void write_opening(ChunkWriter *writer, unsigned char cells) {
  static const uint32_t CODE[] = {CLOSURE_TO_REGISTER_0, RETURN_REGISTER_0_AND_CLOSE};
  const unsigned char no_upvalues = 0, frame[] = {cells, 0, cells < 2 ? 2 : cells};
  write_to_chunk(writer, &no_upvalues, 1);
  if (!LUA_HAS_COMPACT_CHUNKS) write_no_source(writer);
  write_small_counts(writer, 0, 2); /* the first and last lines */
  write_to_chunk(writer, frame, sizeof frame);
  write_small_counts(writer, 2, 1);
  if (LUA_HAS_COMPACT_CHUNKS) write_small_counts(writer, 0, (0 - writer->size) % 4);
  write_to_chunk(writer, CODE, sizeof CODE);
  write_small_counts(writer, 0, 2); /* constants and upvalues */
  /* The nested function's words must stay aligned, so this count gets leading zeros as padding. */
  while (LUA_HAS_COMPACT_CHUNKS && writer->size % 4 != CHUNK_HEADER_SIZE % 4)
    write_to_chunk(writer, &(unsigned char){0x80}, 1);
  write_small_counts(writer, 1, 1);
}

/* Makes upvalue i of the function capture register i of the factory. */
static void rebind_upvalues(unsigned char *descriptor, unsigned char count) {
  for (unsigned char i = 0; i < count; i++, descriptor += 3) {
    descriptor[0] = true;
    descriptor[1] = i;
  }
}

/* Writes the factory's chunk, and returns its size. */
static size_t write_factory(unsigned char *bytes, const char *dump, size_t size) {
  ChunkReader reader = chunk_reader(dump, size);
  size_t function = reader.at;
  Prototype prototype = chunk_read_prototype(&reader);
  unsigned char cells = (unsigned char)prototype.upvalue_count;
  ChunkWriter writer = {bytes, 0};
  write_to_chunk(&writer, dump, CHUNK_HEADER_SIZE);
  write_opening(&writer, cells);
  unsigned char *nested = writer.bytes + writer.size;
  write_to_chunk(&writer, dump + function, size - function);
  rebind_upvalues(nested + (prototype.upvalues - function), cells);
  if (LUA_HAS_COMPACT_CHUNKS) write_no_source(&writer);
  write_small_counts(&writer, 0, 4); /* no debug information */
  ASSERT(writer.size <= size + FACTORY_BYTES);
  return writer.size;
}

/* The first state to need the chunk writes it for all. Lua ignores the zeros after its end. */
static Blob *factory_chunk(lua_State *L, Blob *code) {
  if (code->derived) return (Blob *)code->derived;
  Blob *chunk = blob_new(NULL, code->size + FACTORY_BYTES);
  if (!chunk) raise_no_memory(L);
  size_t size = write_factory((unsigned char *)chunk->bytes, code->bytes, code->size - 1);
  memset(chunk->bytes + size, 0, chunk->size - size);
  Object *none = NULL;
  if (!atomic_compare_exchange_strong(&code->derived, &none, &chunk->object)) object_release(chunk);
  return (Blob *)code->derived;
}

/*
 * Whether Lua may use the chunk in place. Nothing tells when the last closure of such code has
 * gone, so the state then keeps the chunk until it closes.
 */
static bool keeps_chunk(lua_State *L, Context *context, Blob *chunk) {
  if (!LUA_HAS_EXTERNAL_STRINGS || chunk->size < BLOB_LENGTH || context->pacing.limit ||
      context->codes.kept_bytes + chunk->size > MOST_KEPT_BYTES)
    return false;
  context->codes.kept_bytes += chunk->size;
  text_push_external(L, context, chunk);
  lua_rawsetp(L, LUA_REGISTRYINDEX, chunk);
  return true;
}

void factory_push(lua_State *L, Context *context, Blob *code) {
  Blob *chunk = factory_chunk(L, code);
  const char *mode = keeps_chunk(L, context, chunk) ? "B" : "b";
  if (luaL_loadbufferx(L, chunk->bytes, chunk->size, "=factory", mode) != LUA_OK) lua_error(L);
}

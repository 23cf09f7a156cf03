/*
 * This file alone knows the layout of a binary chunk, which all releases of Lua 5.4 share. It reads
 * only what lua_dump wrote in this process.
 */
#include "transfer/factory.h"

#include <string.h>

#define HEADER_SIZE (15 + sizeof(lua_Integer) + sizeof(lua_Number))
#define LAST_DIGIT 0x80 /* marks the end of a size; alone, it is zero */

#define CLOSURE_TO_REGISTER_0 0x0000004FU
#define RETURN_REGISTER_0_AND_CLOSE 0x00028046U

enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };

static size_t read_size(unsigned char **at) {
  size_t size = 0;
  unsigned char digit;
  do {
    digit = *(*at)++;
    size = size << 7 | (digit & (LAST_DIGIT - 1));
  } while (!(digit & LAST_DIGIT));
  return size;
}

static void skip_string(unsigned char **at) {
  size_t size = read_size(at);
  if (size) *at += size - 1;
}

static void skip_constant(unsigned char **at) {
  int type = *(*at)++;
  if (type == CONSTANT_INTEGER) *at += sizeof(lua_Integer);
  if (type == CONSTANT_FLOAT) *at += sizeof(lua_Number);
  if (type == CONSTANT_SHORT || type == CONSTANT_LONG) skip_string(at);
}

/* Makes upvalue i of the function capture register i of the factory. */
static void rebind_upvalues(unsigned char *at) {
  skip_string(&at); /* the source */
  read_size(&at);   /* the first and last lines */
  read_size(&at);
  at += 3; /* parameters, varargs, stack size */
  size_t instructions = read_size(&at);
  at += instructions * sizeof(uint32_t);
  for (size_t constants = read_size(&at); constants > 0; constants--) skip_constant(&at);
  size_t upvalues = read_size(&at);
  for (size_t i = 0; i < upvalues; i++, at += 3) {
    at[0] = true;
    at[1] = (unsigned char)i;
  }
}

static unsigned char *append(unsigned char *at, const void *bytes, size_t size) {
  memcpy(at, bytes, size);
  return at + size;
}

int factory_upvalue_count(const Blob *dump) { return (unsigned char)dump->bytes[HEADER_SIZE]; }

void factory_push(lua_State *L, const Blob *dump) {
  enum { NONE = LAST_DIGIT, ONE, TWO };
  static const uint32_t CODE[] = {CLOSURE_TO_REGISTER_0, RETURN_REGISTER_0_AND_CLOSE};
  static const unsigned char ONE_NESTED_FUNCTION[] = {NONE, NONE, ONE};
  static const unsigned char NO_DEBUG_INFORMATION[] = {NONE, NONE, NONE, NONE};
  unsigned char cells = (unsigned char)factory_upvalue_count(dump);
  /* No upvalues, source or lines; a parameter for each cell; two instructions. */
  const unsigned char opening[] = {0, NONE, NONE, NONE, cells, false, cells < 2 ? 2 : cells, TWO};
  size_t size = dump->size - 1 + sizeof opening + sizeof CODE + sizeof ONE_NESTED_FUNCTION +
                sizeof NO_DEBUG_INFORMATION;

  unsigned char *chunk = lua_newuserdatauv(L, size, 0);
  unsigned char *at = append(chunk, dump->bytes, HEADER_SIZE);
  at = append(at, opening, sizeof opening);
  at = append(at, CODE, sizeof CODE);
  unsigned char *nested = append(at, ONE_NESTED_FUNCTION, sizeof ONE_NESTED_FUNCTION);
  at = append(nested, dump->bytes + HEADER_SIZE + 1, dump->size - HEADER_SIZE - 1);
  append(at, NO_DEBUG_INFORMATION, sizeof NO_DEBUG_INFORMATION);
  rebind_upvalues(nested);

  if (luaL_loadbufferx(L, (const char *)chunk, size, "=factory", "b") != LUA_OK) lua_error(L);
  lua_remove(L, -2);
}

#include "transfer/factory.h"

#include "transfer/chunk.h"

#include <string.h>

#define CLOSURE_TO_REGISTER_0 0x0000004FU
#define RETURN_REGISTER_0_AND_CLOSE 0x00028046U

/* Makes upvalue i of the function capture register i of the factory. */
static void rebind_upvalues(unsigned char *function, unsigned char count) {
  unsigned char *descriptor = function + chunk_upvalues_offset(function);
  for (unsigned char i = 0; i < count; i++, descriptor += 3) {
    descriptor[0] = true;
    descriptor[1] = i;
  }
}

static unsigned char *append(unsigned char *at, const void *bytes, size_t size) {
  memcpy(at, bytes, size);
  return at + size;
}

void factory_push(lua_State *L, const Blob *dump) {
  enum { NONE = CHUNK_LAST_DIGIT, ONE, TWO };
  static const uint32_t CODE[] = {CLOSURE_TO_REGISTER_0, RETURN_REGISTER_0_AND_CLOSE};
  static const unsigned char ONE_NESTED_FUNCTION[] = {NONE, NONE, ONE};
  static const unsigned char NO_DEBUG_INFORMATION[] = {NONE, NONE, NONE, NONE};
  unsigned char cells = (unsigned char)chunk_upvalue_count(dump);
  /* No upvalues, source or lines; a parameter for each cell; two instructions. */
  const unsigned char opening[] = {0, NONE, NONE, NONE, cells, false, cells < 2 ? 2 : cells, TWO};
  size_t size = dump->size - 1 + sizeof opening + sizeof CODE + sizeof ONE_NESTED_FUNCTION +
                sizeof NO_DEBUG_INFORMATION;

  unsigned char *chunk = lua_newuserdatauv(L, size, 0);
  unsigned char *at = append(chunk, dump->bytes, CHUNK_HEADER_SIZE);
  at = append(at, opening, sizeof opening);
  at = append(at, CODE, sizeof CODE);
  unsigned char *nested = append(at, ONE_NESTED_FUNCTION, sizeof ONE_NESTED_FUNCTION);
  at = append(nested, dump->bytes + CHUNK_HEADER_SIZE + 1, dump->size - CHUNK_HEADER_SIZE - 1);
  append(at, NO_DEBUG_INFORMATION, sizeof NO_DEBUG_INFORMATION);
  rebind_upvalues(nested, cells);

  if (luaL_loadbufferx(L, (const char *)chunk, size, "=factory", "b") != LUA_OK) lua_error(L);
  lua_remove(L, -2);
}

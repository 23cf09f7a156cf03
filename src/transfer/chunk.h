/*
 * What the library wants of a function's code. Where this Lua's dumps have a layout that the
 * library knows, the answers come from reading the dump; for any other Lua, from Lua's API alone.
 *
 * "Code" is what lua_dump wrote, and then one byte with the number of upvalues.
 */
#ifndef TRANSFER_CHUNK_H
#define TRANSFER_CHUNK_H

#include "base/message.h"
#include "context/context.h"
#include "transfer/chunk_uses.h"

/* Tries the known layout on a sample, once for the process. Until then it is not used. May raise.
 */
INTERNAL void chunk_probe(lua_State *L);

/*
 * What all closures of one function have in common, and no other closure has while they live. NULL
 * if this Lua's closures have an unknown layout. The value at the index is a Lua function.
 */
INTERNAL const void *chunk_prototype_of(lua_State *L, int index);

static inline int chunk_upvalue_count(const Blob *code) {
  return (unsigned char)code->bytes[code->size - 1];
}

/*
 * As chunk_scan_uses. With an unknown layout, each upvalue counts as read with a computed key. So
 * an _ENV crosses whole, and a module's function goes by name only while its upvalues agree.
 */
INTERNAL void chunk_visit_uses(lua_State *L, const char *code, size_t size, UseVisitor visit,
                               void *argument);

/* Whether this Lua's dumps have the layout that chunk_uses.h reads. */
INTERNAL bool chunk_is_readable(void);

/* Pushes a function that returns a new closure of the code, whose upvalues the caller must set. */
INTERNAL void chunk_push_factory(lua_State *L, Context *context, Blob *code);

#endif

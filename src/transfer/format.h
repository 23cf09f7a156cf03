/*
 * The bytes of a message. They never leave the process, so they are in its own byte order.
 *
 *   message = slot room, count, that many values, a body for each table and function they reach
 *   body    = slot number, 0, list values, END, keys and values, END, metatable
 *           | slot number, number of upvalues, a value or SHARED_UPVALUE for each
 *
 * A table or function is made empty where it is first mentioned, and gets the next slot number;
 * bodies follow breadth first. So cycles need no special case and depth needs no recursion.
 * Tags that stand for shared objects take the message's objects in order.
 */
#ifndef TRANSFER_FORMAT_H
#define TRANSFER_FORMAT_H

#include "lua_compat.h"

#include <stdint.h>

typedef enum {
  TAG_NIL,
  TAG_FALSE,
  TAG_TRUE,
  TAG_INT32,
  TAG_INTEGER,
  TAG_FLOAT,
  TAG_POINTER,
  TAG_STRING,         /* number of bytes, the bytes */
  TAG_BLOB,           /* object */
  TAG_KEEP,           /* a value, which takes a slot */
  TAG_SLOT,           /* slot number */
  TAG_TABLE,          /* uint32 list length, uint32 number of other keys */
  TAG_FUNCTION,       /* object: the code */
  TAG_BARE_FUNCTION,  /* the same, for a task's function that has no upvalues; it takes no slot */
  TAG_SHARED_UPVALUE, /* slot number, upvalue number */
  TAG_END,
  TAG_GLOBALS,
  TAG_NAMED,        /* name */
  TAG_CLASS,        /* name, object: its definition */
  TAG_INLINE_CLASS, /* name, value; only within a definition */
  TAG_CODEC,        /* name, object: the codec's definition, object: what it encoded */
  TAG_FOREIGN,      /* object */
  TAG_ERROR,        /* identity, value */
  TAG_ERROR_METATABLE,
  TAG_HANDLE,       /* object */
  TAG_POOL,         /* object: a lease */
  TAG_FIRST_RESULTS /* all the objects, which are futures */
} Tag;

/* Counts, lengths and slot numbers take one byte, or this one and a uint32. */
#define WIDE_NUMBER 255

/*
 * The values that have slots, held at `base` on the Lua stack: the first few directly, since that
 * needs no allocation, and the rest in a table above them. Working values lie above both.
 */
#define STACK_SLOTS 16

typedef struct {
  int base;
  uint32_t count;
} Slots;

/* One byte that tells a decoder how much room to make: the count, or above that its magnitude. */
static inline unsigned char slots_room(uint32_t count) {
  unsigned char room = count > STACK_SLOTS ? STACK_SLOTS + 1 : (unsigned char)count;
  for (; count > 2 * STACK_SLOTS; count = count / 2 + count % 2) room++;
  return room;
}

/* Gives the value on top the next slot, and leaves it there. The room must have been made. */
static inline void slots_add(lua_State *L, Slots *slots) {
  if (slots->count < STACK_SLOTS) {
    lua_copy(L, -1, slots->base + (int)slots->count);
  } else {
    lua_pushvalue(L, -1);
    lua_rawseti(L, slots->base + STACK_SLOTS, slots->count - STACK_SLOTS + 1);
  }
  slots->count++;
}

static inline void slots_push(lua_State *L, const Slots *slots, uint32_t slot) {
  if (slot < STACK_SLOTS)
    lua_pushvalue(L, slots->base + (int)slot);
  else
    lua_rawgeti(L, slots->base + STACK_SLOTS, slot - STACK_SLOTS + 1);
}

/* Stack room for the slots and for working on one value. */
#define WORKING_ROOM (STACK_SLOTS + 12)

#endif

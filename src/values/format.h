/* What the sender and the receiver of a message agree on. */
#ifndef VALUES_FORMAT_H
#define VALUES_FORMAT_H

#include <stdint.h>

#include "base/message.h"
#include "lua_compat.h"

/* ---- Format ---- */

/*
 * The bytes of a message. They never leave the process, so they are in its own byte order.
 *
 *   message = a header byte, a count, that many values, records [, spares]
 *   spares  = spare parts, a directory of the parts, a Trailer
 *
 * A table or function is made empty where it is first mentioned, and gets the next slot number;
 * records fill them afterwards, breadth first. So cycles need no special case and depth needs no
 * recursion. Tags that stand for shared objects take the message's objects in order.
 *
 * Some values arrive as the receiver's own if it has them: what a module owns (name.h), and a class
 * that is coming home (classes.h). Their copies are spares, which a receiver decodes only as far as
 * it needs them. A value that only spares reach has a slot number too, and is mentioned by
 * TAG_SPARE. A part is one value, in which no other value gets a slot, and then records up to
 * RECORD_END. The directory is a sorted array of PartEntry.
 *
 * A message may extend an earlier message, its base, of which the receiver has kept the slots. A
 * value that the base has brought is then mentioned by its slot there, and so keeps its identity.
 */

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
  TAG_IN_BASE,        /* slot number in the base */
  TAG_TABLE,          /* uint32 list length (see LIST_HAS_HOLES), uint32 number of other keys */
  TAG_FUNCTION,       /* object: the code */
  TAG_BARE_FUNCTION,  /* the same, for a task's function that has no upvalues; it takes no slot */
  TAG_SHARED_UPVALUE, /* slot number, upvalue number */
  TAG_END,
  TAG_GLOBALS,
  TAG_BUILTIN,      /* name */
  TAG_OWNED,        /* a byte that says whether it has a spare, object: a Name */
  TAG_RETURNING,    /* a lineage; it has a spare */
  TAG_SPARE,        /* slot number; only within spares */
  TAG_SPARE_CELL,   /* 8 bytes that identify an upvalue, a value; only within spares */
  TAG_REFUSED,      /* name: a path, name: the reason; only within spares */
  TAG_PROJECTION,   /* see classes.h */
  TAG_CLASS,        /* name, object: its definition */
  TAG_INLINE_CLASS, /* name, value; only within a definition */
  TAG_CODEC,        /* name, object: the codec's definition, object: what it encoded */
  TAG_FOREIGN,      /* object */
  TAG_ERROR,        /* identity, value */
  TAG_ERROR_METATABLE,
  TAG_HANDLE, /* object */
  TAG_FROZEN, /* the address of a frozen table, object: its snapshot */
  TAG_HOLDER, /* the address of the thread local, the queue or the task that holds this message */
  TAG_OWN_PROMISE,  /* object: a weak reference to the promise whose outcome this message is */
  TAG_OWN_FUTURE,   /* the same for that promise's future */
  TAG_POOL,         /* object: a lease */
  TAG_FIRST_RESULTS /* all the objects, which are futures */
} Tag;

typedef enum {
  /*
   * Slot number, list values, END, a count, that many values (see SHAPE_KEYS), keys and values,
   * END, metatable.
   */
  RECORD_TABLE,
  RECORD_FUNCTION,  /* slot number, a count, a value or SHARED_UPVALUE for each upvalue */
  RECORD_ENTRY,     /* table, key, value */
  RECORD_METATABLE, /* table, metatable */
  RECORD_RULE,      /* projection, name, rule */
  RECORD_ORIGIN,    /* table or function, a lineage: a count and that many identifiers */
  RECORD_JOIN,      /* slot number, its upvalue, the upvalue of an ancestor, that lineage */
  RECORD_CHANGE,    /* a count, and that many values: the fields of a change (place.h) */
  RECORD_END
} Record;

/*
 * Records of one shape send their keys once. Both sides keep the shape: for each of the first
 * places among a table's other keys, the last key there that was a string with a slot, and was
 * mentioned by that slot. A count byte says how many of a table's first keys are the shape's, and
 * those keys are left out. Within spares, which are decoded in any order, the count is 0 and the
 * shape stays.
 */
#define SHAPE_KEYS 32

/* In a table's list length: some items below that length are nil. */
#define LIST_HAS_HOLES 0x80000000U

/* In the header byte, above the slot room. */
enum { HEADER_ROOM = 0x3f, HEADER_NEEDS_WORK = 0x40, HEADER_HAS_SPARES = 0x80 };

/*
 * The key of a part is twice its slot's number, and one more for the copy of a value that may be
 * the receiver's own. A weak table's entry is a part too, with a key from FIRST_CONDITIONAL_PART
 * on. It starts with a count and that many keys, and applies once all those parts have been
 * decoded.
 */
typedef struct {
  uint32_t key, offset, object;
} PartEntry;

#define FIRST_CONDITIONAL_PART 0x80000000U

typedef struct {
  uint32_t records_end, first_spare_slot, part_count;
} Trailer;

/* A count, a length or a slot number takes one byte; or this byte, and then a uint32. */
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

/* The key of a slot's value in a table. */
static inline lua_Integer slot_key(uint32_t slot) { return (lua_Integer)slot - STACK_SLOTS + 1; }

/* Gives the value on top the next slot, and leaves it there. The room must have been made. */
static inline void slots_add(lua_State *L, Slots *slots) {
  if (slots->count < STACK_SLOTS) {
    lua_copy(L, -1, slots->base + (int)slots->count);
  } else {
    lua_pushvalue(L, -1);
    lua_rawseti(L, slots->base + STACK_SLOTS, slot_key(slots->count));
  }
  slots->count++;
}

static inline void slots_push(lua_State *L, const Slots *slots, uint32_t slot) {
  if (slot < STACK_SLOTS)
    lua_pushvalue(L, slots->base + (int)slot);
  else
    lua_rawgeti(L, slots->base + STACK_SLOTS, slot_key(slot));
}

/* Pushes one table with the values of all the slots. */
static inline void slots_push_all(lua_State *L, const Slots *slots) {
  slots->count > STACK_SLOTS ? lua_pushvalue(L, slots->base + STACK_SLOTS) : lua_newtable(L);
  for (uint32_t slot = 0; slot < slots->count && slot < STACK_SLOTS; slot++) {
    slots_push(L, slots, slot);
    lua_rawseti(L, -2, slot_key(slot));
  }
}

#define MOST_WORK_TABLES 13

/*
 * Pushes one of a numbered set of tables, and returns its index. The set is at the index `tables`,
 * which holds nil at first; the set and each table are made when they are first needed.
 */
static inline int work_push(lua_State *L, int tables, int number) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (lua_isnil(L, tables)) {
    lua_createtable(L, MOST_WORK_TABLES, 0);
    lua_replace(L, tables);
  }
  if (lua_rawgeti(L, tables, number) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawseti(L, tables, number);
  }
  return lua_gettop(L);
}

/* Stack room for the slots and for working on one value. */
#define WORKING_ROOM (STACK_SLOTS + 16)

#endif

/*
 * A place is a holder and a key: an entry of a table, a table's metatable, or an upvalue of a Lua
 * function. A shadow is a table with what each place of one holder held at some earlier time.
 *
 * A change is a Lua table that says where a sender differs from a fresh load. It covers either one
 * place of a standard table (standard.h), such as a global, or all places of one module, which
 * arrive together or not at all. encode_changes.c sends changes, and overlay.c applies them.
 */
#ifndef TRANSFER_PLACE_H
#define TRANSFER_PLACE_H

#include "transfer/shape.h"

/* Pushes the key of a table's metatable, which is the same in every state. */
INTERNAL void place_push_metatable_key(lua_State *L);
INTERNAL bool place_is_metatable(lua_State *L, int key);

/* Pushes the key of an upvalue: its name, or its number in a stripped function. */
INTERNAL void place_push_upvalue_key(lua_State *L, const char *name, int number);

/* The number of the function's upvalue with that key, or 0. */
INTERNAL int place_find_upvalue(lua_State *L, int function, int key);

/* These take absolute indices. place_push pushes nil, and returns false, if there is no place. */
INTERNAL bool place_push(lua_State *L, int holder, int key);
INTERNAL void place_set(lua_State *L, int holder, int key); /* pops the value */

static inline void place_add_to_set(lua_State *L, int set, int key) {
  lua_pushboolean(L, true);
  place_set(L, set, key);
}

/* Like lua_rawequal, but 1 is not 1.0, and NaN is NaN. Never raises. */
INTERNAL bool place_values_are_same(lua_State *L, int one, int other);

/* Pushes a new shadow of the table or Lua function at the absolute index. */
INTERNAL void place_push_shadow(lua_State *L, int holder);

/*
 * Of a table's entries and metatable, as long as the values stay alive. The digest may also change
 * when Lua rearranges the table. Never raises.
 */
INTERNAL uint64_t place_digest(lua_State *L, int table);

/* Called with a key and its present value on top, which stay there. False stops the comparison. */
typedef bool (*PlaceVisitor)(lua_State *L, void *argument);

/* Visits each place of the table that differs from the shadow. False if the visitor stopped. */
INTERNAL bool place_compare(lua_State *L, int table, int shadow, PlaceVisitor visit,
                            void *argument);

/* Whether a path (owners.h) and a key lead only through fields with no leading underscore. */
INTERNAL bool place_is_public(lua_State *L, int path, int key);

typedef enum {
  CHANGE_VALUE,           /* a standard place has that value; with no place, it is as it was */
  CHANGE_REFUSED,         /* the value of a standard place cannot cross */
  CHANGE_SETTINGS,        /* a module's places have those values */
  CHANGE_SETTINGS_STAYING /* the module is in use; its places are listed only to be reported */
} ChangeKind;

/* A change's first fields. The name is a global's own, or a text such as "module 'm'". */
enum { CHANGE_NAME = 1, CHANGE_KIND, CHANGE_REASON, CHANGE_COUNT, CHANGE_HEAD = CHANGE_COUNT };

/*
 * The fields of each of the CHANGE_COUNT places that follow. The path is a holder's in its module,
 * or the number of a standard table. With a link, the value is what a module had at that path, and
 * the field PLACE_VALUE holds that module.
 */
enum { PLACE_PATH, PLACE_KEY, PLACE_VALUE, PLACE_LINK, PLACE_ROLE, PLACE_FIELDS };

typedef enum {
  PLACE_IS_UPVALUE,
  PLACE_IS_PRIVATE,
  PLACE_IS_PUBLIC,
  PLACE_IS_OPTION /* public, and with a scalar that the script must hear of if it does not arrive */
} PlaceRole;

/* Replaces the name on top with a change that has no places. */
INTERNAL void change_make(lua_State *L, ChangeKind kind);

/* Pops PLACE_FIELDS values into a new place. */
INTERNAL void change_add_place(lua_State *L, int change);

/* Pushes the fields of the place with that number, counted from 0. Returns the first's index. */
INTERNAL int change_push_place(lua_State *L, int change, int number);

/* The integer in the field CHANGE_KIND or CHANGE_COUNT. */
INTERNAL int change_integer(lua_State *L, int change, int field);

/* Pops a text, and makes it the reason why the change does not apply. */
INTERNAL void change_refuse(lua_State *L, int change);

/* Pushes the name of one place for people, such as "global 'DEBUG'" or "socket.http.TIMEOUT". */
INTERNAL const char *change_push_text(lua_State *L, int change, int number);

#endif

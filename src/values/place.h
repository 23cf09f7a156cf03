/* The places that a script can assign to, and what each place held at first. */
#ifndef VALUES_PLACE_H
#define VALUES_PLACE_H

#include "values/shape.h"
#include "values/transfer.h"

/* ---- Place ---- */

/*
 * A place is a holder and a key: an entry of a table, a table's metatable, or an upvalue of a Lua
 * function. A shadow is a table with what each place of one holder held at some earlier time.
 *
 * A change is a Lua table that says where a sender differs from a fresh load. It covers either one
 * place of a standard table, such as a global, or all places of one module, which arrive together
 * or not at all. encode_changes.c sends changes, and overlay.c applies them.
 */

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
 * A digest of a table's entries and metatable, valid as long as the values stay alive. The digest
 * may also change when Lua rearranges the table. Never raises.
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

/* ---- Standard ---- */

/*
 * The tables that every state starts with, and their shadows from when the state was fresh. Their
 * places are independent of each other, so each place is compared and sent by itself.
 *
 * TABLE_STANDARD has for each table the fields that place.c lists, and leads from each table to its
 * number.
 */

typedef enum {
  STANDARD_NONE,
  STANDARD_GLOBALS,
  STANDARD_STRING,
  STANDARD_TABLE,
  STANDARD_MATH,
  STANDARD_COROUTINE,
  STANDARD_IO,
  STANDARD_OS,
  STANDARD_UTF8,
  STANDARD_DEBUG,
  STANDARD_STRING_METATABLE,
  STANDARD_WHOLE_TABLES, /* only some places of the following tables are ever compared */
  STANDARD_FILES = STANDARD_WHOLE_TABLES, /* the registry, for io's two default files */
  STANDARD_LOADED                         /* package.loaded, for a mock in place of a module */
} Standard;

/* Where Lua's io library keeps the default files. */
#define DEFAULT_INPUT "_IO_input"
#define DEFAULT_OUTPUT "_IO_output"

/* Makes the shadows. A host's state may have been changed, so it is compared with a new state. */
INTERNAL void standard_open(lua_State *L, Context *context);

/* The library with that global name, or the standard table at that index. Neither raises. */
INTERNAL Standard standard_named(const char *name);
INTERNAL Standard standard_of(lua_State *L, const Context *context, int index);

/* Each pushes nil if this state lacks that library. Never raises. */
INTERNAL int standard_push_table(lua_State *L, const Context *context, Standard standard);
INTERNAL int standard_push_shadow(lua_State *L, const Context *context, Standard standard);

/* Whether the place differs from its shadow. `key` is an absolute index. Never raises. */
INTERNAL bool standard_differs(lua_State *L, const Context *context, Standard standard, int key);

/* Like standard_differs, but also true for a place that standard_mark has marked. */
INTERNAL bool standard_must_send(lua_State *L, const Context *context, Standard standard, int key);

/* For a place that a worker may have got for good, and so must be told of even when unchanged. */
INTERNAL void standard_mark(lua_State *L, Context *context, Standard standard, int key);

/*
 * Pushes the set of the string keys for which standard_must_send holds, and returns the table's
 * place_digest. Unless it `may_raise`, it pushes nil if the set is out of date.
 */
INTERNAL uint64_t standard_push_changed(lua_State *L, Context *context, Standard standard,
                                        bool may_raise);

/* Makes the place's present value the one in its shadow. */
INTERNAL void standard_accept(lua_State *L, Context *context, Standard standard, int key);

/* Around a load in a worker's state: what modules change meanwhile is part of a fresh load. */
INTERNAL void standard_begin_load(lua_State *L, Context *context);
INTERNAL void standard_end_load(lua_State *L, Context *context);

/* Pushes the CHANGE_NAME of the place. */
INTERNAL void standard_push_name(lua_State *L, Standard standard, int key);

#endif

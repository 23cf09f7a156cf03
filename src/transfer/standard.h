/*
 * The tables that every state starts with, and their shadows (place.h) from when the state was
 * fresh. Their places are independent of each other, so each place is compared and sent by itself.
 *
 *   TABLE_STANDARD  for each table, the fields that standard.c lists; and the table -> its number
 */
#ifndef TRANSFER_STANDARD_H
#define TRANSFER_STANDARD_H

#include "context/context.h"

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

/* Shared data that a Lua state reads in place: long strings and frozen tables. */
#ifndef STATE_PROXY_H
#define STATE_PROXY_H

#include "base/message.h"
#include "shared_objects/frozen.h"
#include "state/context.h"
#include "state/handle.h"

/* ---- Texts ---- */

/*
 * Between long Lua strings and Blobs, with few copies. When a state sends a string for the second
 * time, it and each receiver remember the Blob, and none of them copies that string again. Where
 * Lua has external strings, a Blob becomes a string with no copy at all, and that string crosses as
 * its Blob. A state with a memory limit always copies.
 */

/* The caller keeps the Blob alive meanwhile. */
INTERNAL void text_push(lua_State *L, Context *context, Blob *blob);

/* Whether text_share is worth its cost, and text_find can succeed, for a string of that size. */
INTERNAL bool text_is_remembered(const Context *context, size_t size);

/* A Blob with the bytes of a Lua string, with a reference; or NULL. Never raises. */
INTERNAL Blob *text_find(lua_State *L, const Context *context, const char *bytes);

/* Copies the string on top into a new Blob, and may remember that. NULL when out of memory. */
INTERNAL Blob *text_share(lua_State *L, Context *context);

/* Only with LUA_HAS_EXTERNAL_STRINGS: pushes a string that keeps the Blob alive. */
INTERNAL void text_push_external(lua_State *L, Context *context, Blob *blob);

/* ---- Proxy ---- */

/*
 * A proxy is the userdata that stands for a frozen table, and a state has at most one for each. It
 * has no finalizer, so it is cheap: its user value is a lingering handle that keeps the snapshot
 * alive.
 */

typedef struct {
  Handle table;     /* a FrozenTable, which is no Object, so only handle_kind may be given it */
  Lingering *owner; /* its user value */
} Proxy;

/* Pushes the handle of a new, empty snapshot. */
INTERNAL Snapshot *proxy_push_new_snapshot(lua_State *L, Context *context);

/* The caller keeps the table's snapshot alive meanwhile. */
INTERNAL void proxy_push(lua_State *L, Context *context, const FrozenTable *table);

/* Of a value that is a proxy. NULL if its snapshot's handle has been finalized. */
static inline const FrozenTable *proxy_peek(lua_State *L, int index) {
  const Proxy *proxy = lua_touserdata(L, index);
  return lingering_use(proxy->owner) ? proxy->table.object : NULL;
}

/* The same, but raises in place of returning NULL. */
static inline const FrozenTable *proxy_table(lua_State *L, int index) {
  const FrozenTable *table = proxy_peek(L, index);
  if (table) return table;
  raise_mistake(L, "this frozen table has been finalized, and cannot be used");
  UNREACHABLE();
}

/* The same for any value: NULL if it is no proxy. */
static inline const FrozenTable *proxy_test(lua_State *L, const Context *context, int index) {
  return handle_kind(L, context, index) == KIND_FROZEN ? proxy_table(L, index) : NULL;
}

static inline void proxy_push_value(lua_State *L, Context *context, FrozenValue value) {
  if (value.type == FROZEN_INTEGER)
    lua_pushinteger(L, value.as.integer);
  else if (value.type == FROZEN_TABLE)
    proxy_push(L, context, value.as.table);
  else if (value.type == FROZEN_STRING && !frozen_blob(value.as.string))
    lua_pushlstring(L, value.as.string->bytes, value.as.string->size);
  else if (value.type == FROZEN_STRING)
    text_push(L, context, frozen_blob(value.as.string));
  else if (value.type == FROZEN_FLOAT)
    lua_pushnumber(L, value.as.number);
  else if (value.type == FROZEN_BOOLEAN)
    lua_pushboolean(L, (int)value.as.integer);
  else
    lua_pushnil(L);
}

#endif

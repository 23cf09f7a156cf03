/*
 * Between long Lua strings and Blobs, with few copies. When a state sends a string for the second
 * time, it and each receiver remember the Blob, and none of them copies that string again. Where
 * Lua has external strings, a Blob becomes a string with no copy at all, and that string crosses as
 * its Blob. A state with a memory limit always copies.
 */
#ifndef CONTEXT_TEXTS_H
#define CONTEXT_TEXTS_H

#include "base/message.h"
#include "context/context.h"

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

#endif

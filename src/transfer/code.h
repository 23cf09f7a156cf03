/*
 * A state's cache of dumped functions. Equal code is dumped into one shared Blob, and loaded once
 * in each state. The cache is bounded: a full cache is emptied.
 */
#ifndef TRANSFER_CODE_H
#define TRANSFER_CODE_H

#include "context/context.h"

/*
 * The entry for the function at the index, if it has been sent before, or another closure of its
 * prototype has; else NULL. Never raises.
 */
INTERNAL CodeEntry *code_recognise(lua_State *L, const Context *context, int index);

/* Where prototypes are unknown, finds the entry of the Lua function on top by dumping it; or NULL.
 * Never raises. */
INTERNAL CodeEntry *code_find(lua_State *L, Context *context);

/* Like code_find, but makes a missing entry. TABLE_KNOWN then maps the closure to the entry. */
INTERNAL CodeEntry *code_intern(lua_State *L, Context *context);

/* The entry for the Blob `code`, or NULL. */
INTERNAL CodeEntry *code_entry_of(Context *context, const void *code);

/* Pushes the code of the Lua function on top, in the form of chunk.h, as a string. */
INTERNAL const char *code_push_dump(lua_State *L, Context *context);

/*
 * Pushes a new closure, whose upvalues the caller must set. A caller that passes `pin` must keep
 * the closure alive.
 */
INTERNAL void code_push_closure(lua_State *L, Context *context, Blob *code, PinnedClosure *pin);

/* Pushes the single cached closure of code without upvalues, whose closures are all alike. */
INTERNAL void code_push_bare_closure(lua_State *L, Context *context, Blob *code);

/* The entry of the function at `address`, if that is the running task's, or `last_bare`; else NULL.
 */
static inline CodeEntry *code_of_task(const Context *context, const void *address) {
  const CodeCache *cache = &context->codes;
  if (address == cache->last_bare) return &cache->entries[cache->last_bare_entry];
  const PinnedClosure *pin = context->task_function;
  bool is_it = pin && pin->address == address && pin->epoch == cache->epoch;
  return is_it ? &cache->entries[pin->entry] : NULL;
}

/* For a task's function at the index, which has no upvalues and that entry. Never raises. */
static inline void code_note_bare(lua_State *L, Context *context, int index, const void *address,
                                  const CodeEntry *entry) {
  if (address == context->codes.last_bare) return;
  lua_pushvalue(L, index);
  lua_rawseti(L, LUA_REGISTRYINDEX, context->last_bare);
  context->codes.last_bare = address;
  context->codes.last_bare_entry = (size_t)(entry - context->codes.entries);
}

/* message_release, for a state that has decoded the message. */
INTERNAL void code_release_message(Context *context, Message *message);

#endif

/*
 * A handle that lets go of its object only at a collection that finds it unreachable, and unused
 * since the collection before. So it can keep something that nothing refers to for as long as that
 * is in use; and it is safe to use when a finalizer has brought it back, since no collection during
 * that use releases the object.
 */
#ifndef CONTEXT_LINGERING_H
#define CONTEXT_LINGERING_H

#include "context/handle.h"

typedef struct {
  Handle handle;
  bool is_used;
} Lingering;

/* Its object, or NULL if it has let go. */
static inline void *lingering_use(Lingering *lingering) {
  lingering->is_used = true;
  return lingering->handle.object;
}

/* Pushes an empty one, which has a user value. */
INTERNAL void lingering_new(lua_State *L, Context *context);

/*
 * Gives the empty handle on top a reference to the object, and returns the object; NULL raises a
 * memory error. lingering_find then finds the handle by its object, and if its user value is a
 * string by the address of that string's bytes.
 */
INTERNAL void *lingering_fill(lua_State *L, Context *context, void *object);

/* For a closing state: empties every lingering handle. */
INTERNAL void lingering_release_all(lua_State *L, Context *context);

/* Pushes the one with that address and returns its object, or else pushes anything. Never raises.
 */
static inline void *lingering_find(lua_State *L, const Context *context, const void *address) {
  bool is_found = context_get_at(L, context, TABLE_LINGERING, address) != LUA_TNIL;
  return is_found ? lingering_use(lua_touserdata(L, -1)) : NULL;
}

#endif

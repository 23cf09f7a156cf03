/* Handles, the userdata through which a Lua state holds shared objects. */
#ifndef STATE_HANDLE_H
#define STATE_HANDLE_H

#include "state/context.h"

/* ---- Handle ---- */

/*
 * Userdata that hold a reference to a shared object, one for each object in each state. A handle
 * is made empty and then filled, so that no error can come between an object and its owner.
 */

typedef struct {
  void *object; /* NULL before it is filled and after it is finalized */
} Handle;

/* The field of a metatable that holds its methods. */
#define METHODS_FIELD "methods"

/* A pool handle's user values. */
enum { POOL_HANDLER = 1, POOL_HANDLER_OWNER, POOL_PRIORITY, POOL_USER_VALUES = POOL_PRIORITY };

/* A thread local's: the original supplier, and an entry that is not pinned (values/transfer.h). */
enum { LOCAL_SUPPLIER = 1, LOCAL_ENTRY, LOCAL_USER_VALUES = LOCAL_ENTRY };

/* A view handle's user values. */
enum { VIEW_POOL = 1, VIEW_PROGRESS, VIEW_USER_VALUES = VIEW_PROGRESS };

/*
 * Pushes an empty handle. A handle of KIND_OPAQUE, a box, may own an object of any kind but a
 * lease.
 */
INTERNAL Handle *handle_new(lua_State *L, Context *context, Kind kind);

/* Fills the handle on top, or raises for want of memory if `object` is NULL. */
INTERNAL void *handle_fill(lua_State *L, Handle *handle, void *object);

/* Pushes a handle of KIND_OPAQUE that holds a new reference to the object. */
INTERNAL void handle_push_box(lua_State *L, Context *context, void *object);

/* Makes the filled handle on top the one that handle_push finds. */
INTERNAL void handle_intern(lua_State *L, Context *context);

/* The same as handle_new and handle_intern at less cost, for a future that is yet to be made. */
INTERNAL Handle *handle_new_future(lua_State *L, Context *context, uint32_t *slot);

/*
 * In a confined state, counts the bytes against its limit while the buffer's handle on top lives.
 */
INTERNAL void handle_charge(lua_State *L, Context *context, size_t bytes);

/* The caller keeps the object alive meanwhile. */
INTERNAL void handle_push(lua_State *L, Context *context, void *object);

/* Pushes the object's handle and returns true, if this state has one; or pushes nothing. */
INTERNAL bool handle_push_existing(lua_State *L, const Context *context, const Object *object);

/* Such as "executors.Future". */
INTERNAL const char *handle_type_name(Kind kind);

INTERNAL void handle_push_metatable(lua_State *L, Context *context, Kind kind);

/* Pushes the table of that kind's methods, or nil. */
INTERNAL void handle_push_methods(lua_State *L, Context *context, Kind kind);

/* KIND_COUNT if the value is not a handle. Never raises. */
INTERNAL Kind handle_kind(lua_State *L, const Context *context, int index);

/*
 * The object of a handle. Raises if it has been finalized, or made before a fork or across the edge
 * of a simulation.
 */
INTERNAL void *handle_object(lua_State *L, int index);

/* NULL if the value is not a handle of that kind. */
INTERNAL void *handle_test(lua_State *L, const Context *context, int index, Kind kind);

/*
 * Raises if the value is no handle of that kind. It accepts an object from across a simulation's
 * edge, as __tostring needs.
 */
INTERNAL void *handle_check_anywhere(lua_State *L, const Context *context, int index, Kind kind);

/* What a message holds in place of a pool, so that the pool counts as in use. */
typedef struct {
  Object object;
  Pool *pool;
} Lease;

INTERNAL Lease *lease_new(Pool *pool);

/* How many leases on the pool the message holds directly. */
INTERNAL size_t leases_in(const Message *message, const Pool *pool);

/* ---- Lingering ---- */

/*
 * A lingering handle lets go of its object only at a collection that finds the handle unreachable,
 * and unused since the collection before. So it can cache something that nothing refers to, for as
 * long as the cache is used. It is also safe to use after a finalizer has brought it back, since no
 * collection during that use releases the object.
 */

typedef struct {
  Handle handle;
  bool is_used;
} Lingering;

/* Its object, or NULL if it has let go. */
static inline void *lingering_use(Lingering *lingering) {
  lingering->is_used = true;
  return lingering->handle.object;
}

/* Pushes an empty lingering handle, which has a user value. */
INTERNAL void lingering_new(lua_State *L, Context *context);

/*
 * Gives the empty handle on top a reference to the object, and returns the object; NULL raises a
 * memory error. lingering_find then finds the handle by its object, and if its user value is a
 * string by the address of that string's bytes.
 */
INTERNAL void *lingering_fill(lua_State *L, Context *context, void *object);

/*
 * Pushes the handle with that address and returns its object; or pushes any value and returns NULL.
 * Never raises.
 */
static inline void *lingering_find(lua_State *L, const Context *context, const void *address) {
  bool is_found = context_get_at(L, context, TABLE_LINGERING, address) != LUA_TNIL;
  return is_found ? lingering_use(lua_touserdata(L, -1)) : NULL;
}

/* ---- Lifetime ---- */

/* Pushes the userdata of a new context, for context_install. It is finalized after every handle. */
INTERNAL Context *context_new(lua_State *L, const Library *library, bool is_host);

/* The first and the last step of Library.close. */
INTERNAL void context_release_handles(lua_State *L, Context *context);
INTERNAL void context_close(Context *context);

/* Whether any state in the process has a context. Any thread. */
INTERNAL bool context_any_is_open(void);

#endif

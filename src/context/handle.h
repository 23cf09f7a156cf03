/*
 * Userdata that hold a reference to a shared object, one for each object in each state. A handle
 * is made empty and then filled, so that no error can come between an object and its owner.
 */
#ifndef CONTEXT_HANDLE_H
#define CONTEXT_HANDLE_H

#include "context/context.h"

typedef struct {
  void *object; /* NULL before it is filled and after it is finalized */
} Handle;

/* The field of a metatable that holds its methods. */
#define METHODS_FIELD "methods"

/* A pool handle's user values. */
enum { POOL_HANDLER = 1, POOL_HANDLER_OWNER, POOL_PRIORITY, POOL_USER_VALUES = POOL_PRIORITY };

/* A view handle's. */
enum { VIEW_POOL = 1, VIEW_PROGRESS, VIEW_USER_VALUES = VIEW_PROGRESS };

/* Pushes an empty handle. One of KIND_OPAQUE may own an object of any kind but a lease. */
INTERNAL Handle *handle_new(lua_State *L, Context *context, Kind kind);

/* Fills the handle on top, or raises for want of memory if `object` is NULL. */
INTERNAL void *handle_fill(lua_State *L, Handle *handle, void *object);

/* Pushes a handle of KIND_OPAQUE that holds a new reference to the object. */
INTERNAL void handle_push_box(lua_State *L, Context *context, void *object);

/* Makes the filled handle on top the one that handle_push finds. */
INTERNAL void handle_intern(lua_State *L, Context *context);

/* The same as handle_new and handle_intern at less cost, for a future that is yet to be made. */
INTERNAL Handle *handle_new_future(lua_State *L, Context *context, uint32_t *slot);

/* For a closing state: empties the handles that its finalizers have made. */
INTERNAL void handles_finalize_late(lua_State *L, Context *context);

/* In a confined state, counts the bytes against its limit while the buffer's handle on top lives.
 */
INTERNAL void handle_charge(lua_State *L, Context *context, size_t bytes);

/* The caller keeps the object alive meanwhile. */
INTERNAL void handle_push(lua_State *L, Context *context, void *object);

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

/* Raises instead. It is also where a simulation may switch threads. */
INTERNAL void *handle_check(lua_State *L, const Context *context, int index, Kind kind);

/* For __tostring: neither refuses an object from across a simulation's edge, nor switches. */
INTERNAL void *handle_check_anywhere(lua_State *L, const Context *context, int index, Kind kind);

/* What a message holds in place of a pool, so that the pool counts as in use. */
typedef struct {
  Object object;
  Pool *pool;
} Lease;

INTERNAL Lease *lease_new(Pool *pool);

/* How many leases on the pool the message holds directly. */
INTERNAL size_t leases_in(const Message *message, const Pool *pool);

#endif

#include "state/handle.h"

#include "scheduler/control.h"
#include "shared_objects/buffer.h"
#include <string.h>

/* ---- Handle ---- */

#define FIRST_FUTURE_SLOTS 64
#define MOST_PRESIZED_SLOTS 8192

static const char *const NAMES[KIND_COUNT] = {[KIND_OPAQUE] = "executors.Private",
                                              [KIND_POOL] = "executors.Pool",
                                              [KIND_VIEW] = "executors.View",
                                              [KIND_FUTURE] = "executors.Future",
                                              [KIND_TASK_SET] = "executors.TaskSet",
                                              [KIND_ATOMIC] = "executors.Atomic",
                                              [KIND_LATCH] = "executors.CountDownLatch",
                                              [KIND_CHANNEL] = "executors.BlockingQueue",
                                              [KIND_BUFFER] = "executors.Buffer",
                                              [KIND_UNIT] = "executors.TimeUnit",
                                              [KIND_LOCAL] = "executors.ThreadLocal",
                                              [KIND_PROMISE] = "executors.Promise",
                                              [KIND_SEMAPHORE] = "executors.Semaphore",
                                              [KIND_FROZEN] = "executors.FrozenTable"};

static const Handle *handle_of_kind(lua_State *L, const Context *context, int index, Kind kind) {
  const Handle *handle = lua_touserdata(L, index);
  if (!handle || !lua_getmetatable(L, index)) return NULL;
  bool same = lua_topointer(L, -1) == context->metatable_addresses[kind];
  lua_pop(L, 1);
  return same ? handle : NULL;
}

static inline void empty_handle(Context *context, Handle *handle, Kind kind) {
  void *object = handle->object;
  handle->object = NULL;
  context->pacing.finalized_handles++;
  context->live_futures -= kind == KIND_FUTURE;
  if (object && kind == KIND_TASK_SET) task_set_close(object);
  if (object && kind == KIND_POOL && object != context->own_pool)
    pool_end_lease(object);
  else
    object_release(object);
}

/* The metatables are hidden from scripts, so a finalizer is called with handles only. */
static inline int finalize_as(lua_State *L, Kind kind) {
  empty_handle(lua_touserdata(L, lua_upvalueindex(1)), lua_touserdata(L, 1), kind);
  return 0;
}

static int finalize_object(lua_State *L) { return finalize_as(L, KIND_OPAQUE); }
static int finalize_future(lua_State *L) { return finalize_as(L, KIND_FUTURE); }
static int finalize_pool(lua_State *L) { return finalize_as(L, KIND_POOL); }
static int finalize_completions(lua_State *L) { return finalize_as(L, KIND_TASK_SET); }

static lua_CFunction finalizer_of(Kind kind) {
  if (kind == KIND_FUTURE) return finalize_future;
  if (kind == KIND_POOL) return finalize_pool;
  return kind == KIND_TASK_SET ? finalize_completions : finalize_object;
}

static void add_finalizer(lua_State *L, Context *context, Kind kind) {
  lua_pushlightuserdata(L, context);
  lua_pushcclosure(L, finalizer_of(kind), 1);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__gc");
  if (kind == KIND_OPAQUE || kind == KIND_TASK_SET)
    lua_setfield(L, -2, "__close");
  else
    lua_pop(L, 1);
}

static void define_metatable(lua_State *L, Context *context, Kind kind) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_createtable(L, 0, 8);
  lua_pushstring(L, NAMES[kind]);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__name");
  lua_setfield(L, -2, "__metatable");
  if (kind != KIND_FROZEN) add_finalizer(L, context, kind);
  context->library->add_methods(L, context, kind);
  const void *address = lua_topointer(L, -1);
  int reference = luaL_ref(L, LUA_REGISTRYINDEX);
  /* A finalizer may have defined the metatable meanwhile, and made handles with it. */
  if (context->metatables[kind]) return;
  context->metatables[kind] = reference;
  context->metatable_addresses[kind] = address;
}

const char *handle_type_name(Kind kind) { return NAMES[kind]; }

void handle_push_metatable(lua_State *L, Context *context, Kind kind) {
  if (!context->metatables[kind]) define_metatable(L, context, kind);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->metatables[kind]);
}

void handle_push_methods(lua_State *L, Context *context, Kind kind) {
  handle_push_metatable(L, context, kind);
  lua_getfield(L, -1, METHODS_FIELD);
  lua_remove(L, -2);
}

static Handle *push_empty(lua_State *L, Context *context, Kind kind) {
  context_check_open(L, context);
  pacing_before_handle(L, &context->pacing);
  if (!context->metatables[kind]) define_metatable(L, context, kind);
  context->open_promises += kind == KIND_PROMISE;
  int user_values = kind == KIND_POOL    ? POOL_USER_VALUES
                    : kind == KIND_VIEW  ? VIEW_USER_VALUES
                    : kind == KIND_LOCAL ? LOCAL_USER_VALUES
                                         : kind == KIND_BUFFER && context->pacing.account;
  Handle *handle = lua_newuserdatauv(L, sizeof *handle, user_values);
  handle->object = NULL;
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->metatables[kind]);
  lua_setmetatable(L, -2);
  context->live_futures += kind == KIND_FUTURE;
  return handle;
}

/* Lua never finalizes what a finalizer makes during lua_close, so such handles must be findable. */
Handle *handle_new(lua_State *L, Context *context, Kind kind) {
  Handle *handle = push_empty(L, context, kind);
  bool is_in_finalizer = lua_gc(L, LUA_GCISRUNNING) < 0;
  if (is_in_finalizer) context_file_at(L, context, TABLE_HANDLES, handle);
  return handle;
}

void *handle_fill(lua_State *L, Handle *handle, void *object) {
  if (!object) raise_no_memory(L);
  return handle->object = object;
}

/* This takes two statements. In one, a compiler may retain first, and handle_new may then raise. */
void handle_push_box(lua_State *L, Context *context, void *object) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  box->object = object_retain(object);
}

void handle_intern(lua_State *L, Context *context) {
  context_file_at(L, context, TABLE_HANDLES, ((Handle *)lua_touserdata(L, -1))->object);
}

/* The kind of the handle on top. */
static Kind kind_of_handle(lua_State *L, const Context *context) {
  for (int kind = 0; kind < KIND_COUNT; kind++)
    if (handle_of_kind(L, context, -1, (Kind)kind)) return (Kind)kind;
  return KIND_OPAQUE;
}

/* Calls no Lua function, since a call may need memory. */
static void finalize_all_in(lua_State *L, Context *context, ContextTable table) {
  context_push(L, context, table);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    Handle *handle = lua_touserdata(L, -1);
    if (handle->object) empty_handle(context, handle, kind_of_handle(L, context));
  }
  lua_pop(L, 1);
}

/* For a closing state: empties the handles that its finalizers have made. */
static void handles_finalize_late(lua_State *L, Context *context) {
  finalize_all_in(L, context, TABLE_FUTURES);
  finalize_all_in(L, context, TABLE_HANDLES);
}

/* Left to itself, Lua would keep a table that is mostly holes in its slower hash part. */
static void presize_future_slots(lua_State *L, Context *context) {
  lua_createtable(L, (int)context->future_capacity, 0);
  context_push(L, context, TABLE_FUTURES);
  for (lua_pushnil(L); lua_next(L, -2);) lua_rawseti(L, -4, lua_tointeger(L, -2));
  lua_getmetatable(L, -1);
  lua_setmetatable(L, -3);
  lua_pop(L, 1);
  lua_rawseti(L, LUA_REGISTRYINDEX, *context_reference(context, TABLE_FUTURES));
}

/*
 * The collector frees slots by itself. The cursor starts again only when at least half of them are
 * free.
 */
static void find_more_future_slots(lua_State *L, Context *context) {
  if (context->live_futures < context->future_capacity / 2) {
    context->future_cursor = 0;
    return;
  }
  context->future_capacity += context->future_capacity + FIRST_FUTURE_SLOTS;
  if (context->future_capacity <= MOST_PRESIZED_SLOTS) presize_future_slots(L, context);
}

Handle *handle_new_future(lua_State *L, Context *context, uint32_t *slot) {
  Handle *handle = push_empty(L, context, KIND_FUTURE);
  for (;; lua_pop(L, 2)) {
    while (context->future_cursor == context->future_capacity) find_more_future_slots(L, context);
    context_push(L, context, TABLE_FUTURES);
    if (lua_rawgeti(L, -1, *slot = ++context->future_cursor) == LUA_TNIL) break;
  }
  lua_pushvalue(L, -3);
  lua_rawseti(L, -3, *slot);
  lua_pop(L, 2);
  return handle;
}

/* With a table and a value from it on top: leaves the value if it is the handle, else nothing. */
static bool keep_if_handle_of(lua_State *L, const void *object) {
  const Handle *handle = lua_touserdata(L, -1);
  bool found = handle && handle->object == object;
  if (found) lua_copy(L, -1, -2);
  lua_pop(L, found ? 1 : 2);
  return found;
}

bool handle_push_existing(lua_State *L, const Context *context, const Object *object) {
  if (object->type->kind == KIND_FUTURE) {
    context_push(L, context, TABLE_FUTURES);
    lua_rawgeti(L, -1, ((const Future *)object)->handle_slot);
    if (keep_if_handle_of(L, object)) return true;
  }
  context_push(L, context, TABLE_HANDLES);
  lua_rawgetp(L, -1, object);
  return keep_if_handle_of(L, object);
}

void handle_charge(lua_State *L, Context *context, size_t bytes) {
  if (!context->pacing.account) return;
  luaL_checkstack(L, 4, NULL);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  pacing_require_room(L, &context->pacing, bytes);
  handle_fill(L, box, charge_new(context->pacing.account, bytes));
  lua_setiuservalue(L, -2, 1);
}

void handle_push(lua_State *L, Context *context, void *object) {
  Kind kind = ((Object *)object)->type->kind;
  if (handle_push_existing(L, context, object)) return;
  handle_new(L, context, kind)->object = object;
  if (kind == KIND_POOL && object != context->own_pool)
    pool_lease(object);
  else
    object_retain(object);
  if (kind == KIND_BUFFER) handle_charge(L, context, buffer_own_bytes(object));
  handle_intern(L, context);
}

Kind handle_kind(lua_State *L, const Context *context, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return KIND_COUNT;
  const void *metatable = lua_topointer(L, -1);
  lua_pop(L, 1);
  Kind kind = 0;
  while (kind < KIND_COUNT && context->metatable_addresses[kind] != metatable) kind++;
  return kind;
}

static void *usable_object(lua_State *L, const Handle *handle) {
  void *object = handle->object;
  if (!object) raise_mistake(L, "this handle has been finalized, and cannot be used");
  if (object && object_is_stale(object))
    raise_mistake(L,
                  "this object was made before a fork, and its threads are in the parent process");
  Context *context = object && object_is_across_simulation(object) ? context_find(L) : NULL;
  if (context) context->library->abandon_calls(context, L);
  if (context && object_is_across_simulation(object))
    raise_mistake(L,
                  ((Object *)object)->system
                      ? "this %s was made in a simulation, and can be used only there"
                      : "this %s was made outside the simulation, and cannot be used inside it",
                  NAMES[((Object *)object)->type->kind]);
  return object;
}

void *handle_object(lua_State *L, int index) { return usable_object(L, lua_touserdata(L, index)); }

void *handle_test(lua_State *L, const Context *context, int index, Kind kind) {
  const Handle *handle = handle_of_kind(L, context, index, kind);
  return handle ? usable_object(L, handle) : NULL;
}

void *handle_check_anywhere(lua_State *L, const Context *context, int index, Kind kind) {
  const Handle *handle = handle_of_kind(L, context, index, kind);
  bool is_whole = handle && handle->object && !object_is_stale(handle->object);
  if (is_whole) return handle->object;
  if (!handle) luaL_typeerror(L, index, NAMES[kind]);
  return handle_object(L, index);
}

static void lease_clear(Object *object) { pool_end_lease(((Lease *)object)->pool); }

static const ObjectType LEASE = {KIND_OPAQUE, .clear = lease_clear};

Lease *lease_new(Pool *pool) {
  Lease *lease = object_new(&LEASE, sizeof *lease);
  if (lease) pool_lease(lease->pool = pool);
  return lease;
}

size_t leases_in(const Message *message, const Pool *pool) {
  size_t count = 0;
  for (size_t i = 0; i < message->object_count; i++)
    count += message->objects[i]->type == &LEASE && ((Lease *)message->objects[i])->pool == pool;
  return count;
}

/* ---- Lingering ---- */

static void file_lingering(lua_State *L, Context *context) {
  Lingering *lingering = lua_touserdata(L, -1);
  lua_getiuservalue(L, -1, 1);
  const char *bytes = lua_tostring(L, -1);
  lua_pop(L, 1);
  context_file_at(L, context, TABLE_LINGERING, lingering->handle.object);
  if (bytes) context_file_at(L, context, TABLE_LINGERING, bytes);
}

void *lingering_fill(lua_State *L, Context *context, void *object) {
  if (!object || !map_count_up(&context->lingering_counts, (uintptr_t)object)) {
    object_release(object);
    raise_no_memory(L);
  }
  ((Lingering *)lua_touserdata(L, -1))->handle.object = object;
  file_lingering(L, context);
  return object;
}

static int finalize_lingering(lua_State *L) {
  Context *context = context_find(L);
  Lingering *lingering = lua_touserdata(L, 1);
  if (!lingering->handle.object) return 0;
  if (lingering->is_used) {
    lingering->is_used = false;
    lua_getmetatable(L, 1);
    lua_setmetatable(L, 1); /* so that it is finalized again */
    file_lingering(L, context);
  } else {
    map_count_down(&context->lingering_counts, (uintptr_t)lingering->handle.object);
    object_release(lingering->handle.object);
    lingering->handle.object = NULL;
  }
  return 0;
}

void lingering_new(lua_State *L, Context *context) {
  static AddressKey METATABLE_KEY;
  context_check_open(L, context);
  luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
  Lingering *lingering = lua_newuserdatauv(L, sizeof *lingering, 1);
  *lingering = (Lingering){.is_used = true};
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &METATABLE_KEY) == LUA_TNIL) {
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalize_lingering);
    lua_setfield(L, -2, "__gc");
    lua_copy(L, -1, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &METATABLE_KEY);
  }
  lua_setmetatable(L, -2);
  /* A weak key outlasts finalization, so lingering_release_all finds every handle that exists. */
  lua_pushboolean(L, true);
  context_set(L, context, TABLE_LINGERERS, -2);
  pacing_before_handle(L, &context->pacing);
}

static void release_counted(MapEntry entry) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a Map's keys are numbers */
  while (entry.value-- > 0) object_release((void *)(uintptr_t)entry.key);
}

/*
 * For a closing state: empties every lingering handle. The references are released by their counts,
 * because a closing state finalizes no handle twice, and if memory runs out it frees a handle
 * without finalizing it.
 */
static void lingering_release_all(lua_State *L, Context *context) {
  context_push(L, context, TABLE_LINGERERS);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    ((Lingering *)lua_touserdata(L, -2))->handle.object = NULL;
  lua_pop(L, 1);
  map_each(&context->lingering_counts, release_counted);
  map_clear(&context->lingering_counts);
}

/* ---- Lifetime ---- */

static atomic_int open_contexts;

bool context_any_is_open(void) { return open_contexts > 0; }

void context_release_handles(lua_State *L, Context *context) {
  context->is_closed = true;
  if (context->globals) handles_finalize_late(L, context);
  if (context->globals) lingering_release_all(L, context);
  if (context->completions) task_set_close(context->completions);
}

void context_close(Context *context) {
  object_release(context->externals);
  object_release(context->completions);
  object_release(context->group);
  object_release(context->embedding);
  context->externals = NULL;
  context->completions = NULL;
  context->group = NULL;
  context->embedding = NULL;
  open_contexts--;
  if (context->is_host) process_leave();
}

Context *context_new(lua_State *L, const Library *library, bool is_host) {
  Context *context = memset(lua_newuserdatauv(L, library->size, 0), 0, library->size);
  *context = (Context){.library = library, .is_host = is_host, .pacing = pacing_new()};
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, library->close);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  open_contexts++;
  if (is_host) process_enter();
  context_prepare(L, context);
  return context;
}

/* The small shared objects: atomics, latches, queues, semaphores and thread locals. */
#include <math.h>

#include "lua_api/arguments.h"
#include "shared_objects/synchronizers.h"
#include "values/decode.h"
#include "values/encode.h"
#include "values/format.h"
#include "values/prelude.h"
#include "values/search.h"
#include "worker/blocking.h"
#include "worker/interrupt.h"

/* ---- Atomics, latches and queues ---- */

typedef struct {
  Object object;
  _Atomic lua_Integer value;
} Atomic;

static const ObjectType ATOMIC = {KIND_ATOMIC, .survives_fork = true, .clear = NULL};

static void *check_self(lua_State *L, Kind kind) { return handle_check(L, context_of(L), 1, kind); }

static int push_shared_object(lua_State *L, Handle *handle, void *object) {
  handle_fill(L, handle, object);
  handle_intern(L, context_of(L));
  return 1;
}

static int new_atomic(lua_State *L) {
  lua_Integer value = luaL_optinteger(L, 1, 0);
  Handle *handle = handle_new(L, context_of(L), KIND_ATOMIC);
  Atomic *atomic = object_new(&ATOMIC, sizeof *atomic);
  if (atomic) atomic->value = value;
  return push_shared_object(L, handle, atomic);
}

static _Atomic lua_Integer *check_atomic(lua_State *L) {
  return &((Atomic *)check_self(L, KIND_ATOMIC))->value;
}

static int atomic_get(lua_State *L) {
  lua_pushinteger(L, atomic_load(check_atomic(L)));
  return 1;
}

static int atomic_set(lua_State *L) {
  _Atomic lua_Integer *value = check_atomic(L);
  atomic_store(value, luaL_checkinteger(L, 2));
  return 0;
}

static int atomic_add(lua_State *L) {
  _Atomic lua_Integer *value = check_atomic(L);
  lua_Integer step = luaL_checkinteger(L, 2);
  lua_pushinteger(L, luaL_intop(+, atomic_fetch_add(value, step), step));
  return 1;
}

static int atomic_compare_and_set(lua_State *L) {
  _Atomic lua_Integer *value = check_atomic(L);
  lua_Integer expected = luaL_checkinteger(L, 2);
  lua_pushboolean(L, atomic_compare_exchange_strong(value, &expected, luaL_checkinteger(L, 3)));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg ATOMIC_METHODS[] = {{"get", atomic_get},
                                                     {"set", atomic_set},
                                                     {"add", atomic_add},
                                                     {"compareAndSet", atomic_compare_and_set},
                                                     {0}};

static int new_latch(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 1);
  luaL_argcheck(L, count >= 0, 1, "the count must not be negative");
  Handle *handle = handle_new(L, context_of(L), KIND_LATCH);
  return push_shared_object(L, handle, latch_new(count));
}

static int count_down(lua_State *L) {
  latch_count_down(check_self(L, KIND_LATCH));
  return 0;
}

static int get_count(lua_State *L) {
  lua_pushinteger(L, ((Latch *)check_self(L, KIND_LATCH))->count);
  return 1;
}

static bool try_latch(void *latch, Waiter *waiter) { return latch_try_pass(latch, waiter); }

static int go_on_awaiting_latch(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  lua_pushboolean(L, blocking_wait(L, context_of(L),
                                   (Goal){try_latch, .argument = handle_object(L, 1)},
                                   kept_deadline(L), go_on_awaiting_latch));
  return 1;
}

static int await_latch(lua_State *L) {
  check_self(L, KIND_LATCH);
  keep_deadline(L, check_deadline(L, context_of(L), 2, NEVER));
  return go_on_awaiting_latch(L, LUA_OK, 0);
}

INTERNAL_VARIABLE const luaL_Reg LATCH_METHODS[] = {
    {"countDown", count_down}, {"getCount", get_count}, {"await", await_latch}, {0}};

static int new_channel(lua_State *L) {
  size_t capacity = CAPACITY_UNLIMITED;
  if (!lua_isnoneornil(L, 1) && lua_tonumber(L, 1) != HUGE_VAL) {
    luaL_argcheck(L, luaL_checkinteger(L, 1) > 0, 1, "the capacity must be at least 1");
    capacity = (size_t)lua_tointeger(L, 1);
  }
  Handle *handle = handle_new(L, context_of(L), KIND_CHANNEL);
  return push_shared_object(L, handle, channel_new(capacity));
}

/* The box owns the value in transit, whatever is raised meanwhile. */
typedef struct {
  lua_State *L;
  Channel *channel;
  Handle *box;
  ChannelResult result;
  bool has_waited;
} Transit;

/* The queue is at index 1, and the box lies under the deadline. */
static Transit transit_on_stack(lua_State *L) {
  return (Transit){L, handle_object(L, 1), .box = lua_touserdata(L, -2)};
}

/* A put if the box is full, and else a take. */
static ChannelResult move_value(Transit *transit, Waiter *waiter, StopFlag stop) {
  BoxedMessage *value = transit->box->object;
  if (value) return channel_put(transit->channel, value, waiter, stop);
  ChannelResult result = channel_take(transit->channel, &value, waiter, stop);
  transit->box->object = value;
  return result;
}

/*
 * For a task that is to stop, the wait ends with no effect. Cleanup may still make a move that
 * needs no wait.
 */
static bool attempt_move(void *argument, Waiter *waiter) {
  Transit *transit = argument;
  Job *job = job_in(context_of(transit->L));
  transit->result = move_value(transit, waiter, interrupt_flag(job));
  if (transit->result == CHANNEL_STOPPED && !transit->has_waited &&
      interrupt_spares_cleanup(transit->L, job))
    transit->result = move_value(transit, waiter, (StopFlag){0});
  transit->has_waited = true;
  return transit->result != CHANNEL_WOULD_BLOCK;
}

static ChannelResult go_on_moving(lua_State *L, int status, lua_KFunction retry) {
  Transit transit = transit_on_stack(L);
  transit.has_waited = status == LUA_YIELD;
  Context *context = context_of(L);
  blocking_wait(L, context, (Goal){attempt_move, .argument = &transit}, kept_deadline(L), retry);
  if (transit.result == CHANNEL_STOPPED) interrupt_check(L, job_in(context));
  if (transit.result == CHANNEL_NO_MEMORY) raise_no_memory(L);
  if (transit.result == CHANNEL_OK) job_note_effect(job_in(context));
  return transit.result;
}

static bool go_on_putting(lua_State *L, int status, lua_KFunction retry) {
  ChannelResult result = go_on_moving(L, status, retry);
  if (result == CHANNEL_CLOSED) error_raise(L, context_of(L), "closed", "the queue is closed");
  return result == CHANNEL_OK;
}

static int finish_put(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  go_on_putting(L, status, finish_put);
  return 0;
}

static int finish_offer(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  lua_pushboolean(L, go_on_putting(L, status, finish_offer));
  return 1;
}

static int put_until(lua_State *L, Nanos deadline, lua_KFunction finish) {
  Roots value = {.noun = "argument",
                 .holder = handle_object(L, 1),
                 .changes = CHANGES_LAST,
                 .takes_search = true};
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "nil cannot be put in a queue");
  encode_boxed(L, context_of(L), 2, 1, &value);
  lua_toclose(L, -1);
  keep_deadline(L, deadline);
  return finish(L, LUA_OK, 0);
}

/* (context, item) */
static int receive_item(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  const Message *item = lua_touserdata(L, 2);
  search_adopt_from(L, context, item);
  prelude_adopt_from(L, context, item);
  return decode_with_changes(L, context, item, transfer_of(context)->arriving);
}

/* If an interrupt or a lack of memory keeps the item from arriving, it goes back to the queue. */
static int finish_take(lua_State *L, int status, lua_KContext unused) {
  Context *context = context_of(L);
  (void)unused;
  if (go_on_moving(L, status, finish_take) != CHANNEL_OK) {
    lua_pushnil(L);
    return 1;
  }
  Transit transit = transit_on_stack(L);
  size_t deliveries = context->deliveries;
  lua_pushcfunction(L, receive_item);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, message_in(transit.box->object));
  if ((status = compat_pcall(L, 2, 1, 0)) == LUA_OK) return 1;
  if (context_must_raise(L, context, status, deliveries))
    channel_put_back(transit.channel, transit.box->object);
  return lua_error(L);
}

static int take_until(lua_State *L, Nanos deadline) {
  handle_new(L, context_of(L), KIND_OPAQUE);
  lua_toclose(L, -1);
  keep_deadline(L, deadline);
  return finish_take(L, LUA_OK, 0);
}

static int put(lua_State *L) {
  check_self(L, KIND_CHANNEL);
  return put_until(L, NEVER, finish_put);
}

static int offer(lua_State *L) {
  check_self(L, KIND_CHANNEL);
  return put_until(L, check_deadline(L, context_of(L), 3, 0), finish_offer);
}

static int take_value(lua_State *L) {
  check_self(L, KIND_CHANNEL);
  return take_until(L, NEVER);
}

static int poll_value(lua_State *L) {
  check_self(L, KIND_CHANNEL);
  return take_until(L, check_deadline(L, context_of(L), 2, 0));
}

static int size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)channel_size(check_self(L, KIND_CHANNEL)));
  return 1;
}

static int remaining_capacity(lua_State *L) {
  Channel *channel = check_self(L, KIND_CHANNEL);
  size_t capacity = channel_capacity(channel), used = channel_size(channel);
  if (capacity == CAPACITY_UNLIMITED)
    lua_pushnumber(L, HUGE_VAL);
  else
    lua_pushinteger(L, used < capacity ? (lua_Integer)(capacity - used) : 0);
  return 1;
}

/* Takes no more items than were there at first, so that producers cannot keep the call going. */
static int drain_to(lua_State *L) {
  Channel *channel = check_self(L, KIND_CHANNEL);
  luaL_argexpected(L, lua_istable(L, 2), 2, "list");
  lua_Integer most = luaL_optinteger(L, 3, LUA_MAXINTEGER), count = 0;
  lua_Integer present = (lua_Integer)channel_size(channel), length = luaL_len(L, 2);
  for (; count < most && count < present; count++) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, poll_value, 1);
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    if (lua_isnil(L, -1)) break;
    lua_seti(L, 2, length + count + 1);
  }
  lua_pushinteger(L, count);
  return 1;
}

static int close_channel(lua_State *L) {
  channel_close(check_self(L, KIND_CHANNEL));
  return 0;
}

INTERNAL_VARIABLE const luaL_Reg CHANNEL_METHODS[] = {
    {"put", put},          {"offer", offer},         {"take", take_value},
    {"poll", poll_value},  {"size", size},           {"remainingCapacity", remaining_capacity},
    {"drainTo", drain_to}, {"close", close_channel}, {0}};

/* ---- Semaphore ---- */

static Semaphore *check_semaphore(lua_State *L) {
  return handle_check(L, context_of(L), 1, KIND_SEMAPHORE);
}

static int new_semaphore(lua_State *L) {
  lua_Integer permits = luaL_checkinteger(L, 1);
  luaL_argcheck(L, permits >= 0, 1, "the number of permits must not be negative");
  Handle *handle = handle_new(L, context_of(L), KIND_SEMAPHORE);
  handle_fill(L, handle, semaphore_new(permits));
  handle_intern(L, context_of(L));
  return 1;
}

/* The stack of an acquire. A permit holds its count, and until it is closed its semaphore. */
enum { ACQUIRE_SEMAPHORE = 1, ACQUIRE_PERMIT, ACQUIRE_TICKET };

static int close_permit(lua_State *L) {
  if (lua_getiuservalue(L, 1, 1) == LUA_TNIL) return 0;
  lua_pushnil(L);
  lua_setiuservalue(L, 1, 1);
  semaphore_release(handle_object(L, -1), *(int64_t *)lua_touserdata(L, 1));
  return 0;
}

static void push_permit(lua_State *L, int64_t count) {
  *(int64_t *)lua_newuserdatauv(L, sizeof count, 1) = count;
  if (luaL_newmetatable(L, "executors.Permit")) {
    lua_pushcfunction(L, close_permit);
    lua_setfield(L, -2, "__close");
    lua_pushboolean(L, false);
    lua_setfield(L, -2, "__metatable");
  }
  lua_setmetatable(L, -2);
  lua_pushvalue(L, ACQUIRE_SEMAPHORE);
  lua_setiuservalue(L, -2, 1);
}

/* A task that was interrupted before it got its permits gives them back. */
static int return_permit(lua_State *L, bool has_waited) {
  Job *job = job_in(context_of(L));
  if (stop_flag_is_set(interrupt_flag(job)) && (has_waited || !interrupt_spares_cleanup(L, job))) {
    semaphore_release(handle_object(L, ACQUIRE_SEMAPHORE),
                      *(int64_t *)lua_touserdata(L, ACQUIRE_PERMIT));
    interrupt_check(L, job);
  }
  job_note_effect(job);
  lua_pushvalue(L, ACQUIRE_PERMIT);
  return 1;
}

static bool try_ticket(void *ticket, Waiter *waiter) { return ticket_redeem(ticket, waiter); }

static void set_ticket_aside(void *ticket) { ticket_leave_line(ticket); }

static int go_on_acquiring(lua_State *L, int status, lua_KContext unused) {
  Goal goal = {try_ticket, .argument = handle_object(L, ACQUIRE_TICKET),
               .set_aside = set_ticket_aside};
  (void)status, (void)unused;
  if (blocking_wait(L, context_of(L), goal, kept_deadline(L), go_on_acquiring))
    return return_permit(L, true);
  lua_pushboolean(L, false);
  return 1;
}

/* The permit is made first, so that no lack of memory can lose what was acquired. */
static int acquire_until(lua_State *L, Semaphore *semaphore, int64_t count, Nanos deadline) {
  lua_settop(L, ACQUIRE_SEMAPHORE);
  push_permit(L, count);
  if (semaphore_try_acquire(semaphore, count)) return return_permit(L, false);
  Handle *box = handle_new(L, context_of(L), KIND_OPAQUE);
  lua_toclose(L, ACQUIRE_TICKET);
  handle_fill(L, box, ticket_new(semaphore, count));
  keep_deadline(L, deadline);
  return go_on_acquiring(L, LUA_OK, 0);
}

static int64_t check_permit_count(lua_State *L) {
  lua_Integer count = luaL_optinteger(L, 2, 1);
  luaL_argcheck(L, count >= 0, 2, "the number of permits must not be negative");
  luaL_argcheck(L, lua_isnoneornil(L, 3), 3, "no value expected; for a timeout use tryAcquire");
  return count;
}

static int acquire_permits(lua_State *L) {
  Semaphore *semaphore = check_semaphore(L);
  return acquire_until(L, semaphore, check_permit_count(L), NEVER);
}

static int try_acquire_permit(lua_State *L) {
  Semaphore *semaphore = check_semaphore(L);
  return acquire_until(L, semaphore, 1, check_deadline(L, context_of(L), 2, 0));
}

static int release_permits(lua_State *L) {
  Semaphore *semaphore = check_semaphore(L);
  int64_t count = check_permit_count(L);
  luaL_argcheck(L, count <= INT64_MAX - semaphore->permits, 2, "too many permits");
  semaphore_release(semaphore, count);
  return 0;
}

static int available_permits(lua_State *L) {
  lua_pushinteger(L, check_semaphore(L)->permits);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg SEMAPHORE_METHODS[] = {{"acquire", acquire_permits},
                                                        {"tryAcquire", try_acquire_permit},
                                                        {"release", release_permits},
                                                        {"availablePermits", available_permits},
                                                        {0}};

/* ---- Thread locals ---- */

/*
 * The fields of an entry (values/transfer.h). The box keeps its key, the Lifetime, from being used
 * again.
 */
enum { ENTRY_BOX = 1, ENTRY_VALUE, ENTRY_LOCAL };

/* In TABLE_LOCALS: how many more entries may be added before the dead ones are looked for. */
enum { ADDITIONS_LEFT = 1 };

static void local_clear(Object *object) {
  ThreadLocal *local = (ThreadLocal *)object;
  lifetime_end(local->lifetime);
  object_release(local->supplier);
}

static const ObjectType LOCAL = {KIND_LOCAL, .survives_fork = true, .clear = local_clear};

static int new_thread_local(lua_State *L) {
  check_callable(L, 1);
  Handle *handle = handle_new(L, context_of(L), KIND_LOCAL);
  ThreadLocal *local = handle_fill(L, handle, object_new(&LOCAL, sizeof *local));
  if (!(local->lifetime = lifetime_new())) return raise_no_memory(L);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, LOCAL_SUPPLIER);
  handle_intern(L, context_of(L));
  return 1;
}

/* Of the entry on top. NULL once a closing state has finalized the entry's box. */
static const Lifetime *lifetime_of(lua_State *L) {
  lua_rawgeti(L, -1, ENTRY_BOX);
  const Lifetime *lifetime = ((Handle *)lua_touserdata(L, -1))->object;
  lua_pop(L, 1);
  return lifetime;
}

/* With a handle and its entry on top. Pops the entry, and gives it to the handle. */
static void keep_unpinned(lua_State *L, ThreadLocal *local) {
  lua_setiuservalue(L, -2, LOCAL_ENTRY);
  local->is_unpinned = true;
}

/*
 * For the entry on top, whose thread local lives: true if only this state's handle has that by now.
 */
static bool unpin_if_alone(lua_State *L, const Lifetime *lifetime) {
  int entry = lua_gettop(L);
  lua_rawgeti(L, entry, ENTRY_LOCAL);
  const void *address = lua_touserdata(L, -1);
  context_get_at(L, context_of(L), TABLE_HANDLES, address);
  bool is_handle = handle_kind(L, context_of(L), -1) == KIND_LOCAL;
  ThreadLocal *local = is_handle ? ((Handle *)lua_touserdata(L, -1))->object : NULL;
  bool is_alone = local && local->lifetime == lifetime && local->object.references == 1;
  lua_pushvalue(L, entry);
  if (is_alone) keep_unpinned(L, local);
  lua_settop(L, entry);
  return is_alone;
}

static void sweep_entries(lua_State *L, int locals) {
  lua_rawgeti(L, locals, ADDITIONS_LEFT);
  lua_Integer left = lua_tointeger(L, -1) - 1;
  lua_pop(L, 1);
  if (left < 0) {
    left = 0;
    for (lua_pushnil(L); lua_next(L, locals); lua_pop(L, 1)) {
      if (!lua_istable(L, -1)) continue;
      const Lifetime *lifetime = lifetime_of(L);
      bool stays = lifetime && !lifetime->is_over && !unpin_if_alone(L, lifetime);
      left += stays;
      if (stays) continue;
      const void *key = lua_touserdata(L, -2);
      lua_pushnil(L);
      lua_rawsetp(L, locals, key);
    }
  }
  lua_pushinteger(L, left);
  lua_rawseti(L, locals, ADDITIONS_LEFT);
}

/* For the handle at index 1: pushes this state's value and returns true, or pushes nothing. */
static bool push_local_value(lua_State *L, const ThreadLocal *local) {
  int type = local->is_unpinned ? lua_getiuservalue(L, 1, LOCAL_ENTRY)
                                : context_get_at(L, context_of(L), TABLE_LOCALS, local->lifetime);
  bool has_value = type != LUA_TNIL && lifetime_of(L);
  if (has_value) {
    lua_rawgeti(L, -1, ENTRY_VALUE);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
  return has_value;
}

/*
 * If the supplier has yielded, another coroutine may have made a value first, and that value stays.
 */
static int keep_value(lua_State *L, int status, lua_KContext unused) {
  enum { VALUE = 2, LOCALS };
  Context *context = context_of(L);
  ThreadLocal *local = handle_object(L, 1);
  (void)status, (void)unused;
  if (push_local_value(L, local)) return 1;
  context_push_writable(L, context, TABLE_LOCALS);
  sweep_entries(L, LOCALS);
  lua_pushvalue(L, 1);
  lua_createtable(L, ENTRY_LOCAL, 0);
  handle_push_box(L, context, local->lifetime);
  lua_rawseti(L, -2, ENTRY_BOX);
  lua_pushvalue(L, VALUE);
  lua_rawseti(L, -2, ENTRY_VALUE);
  lua_pushlightuserdata(L, local);
  lua_rawseti(L, -2, ENTRY_LOCAL);
  if (local->object.references == 1)
    keep_unpinned(L, local);
  else
    lua_rawsetp(L, LOCALS, local->lifetime);
  lua_settop(L, VALUE);
  return 1;
}

/*
 * For a thread local that has arrived without its supplier. That happens if the supplier could not
 * cross, and the thread local came inside the supplier of another thread local.
 */
static void refuse_missing_supplier(lua_State *L) {
  lua_pushliteral(L, "a thread local");
  lua_pushliteral(L, "its supplier holds a value that cannot; Executors.explain(print, thatLocal) "
                     "in the state that made it says which");
  error_raise_transfer(L, context_of(L));
}

static int get_local(lua_State *L) {
  Context *context = context_of(L);
  ThreadLocal *local = handle_check(L, context, 1, KIND_LOCAL);
  if (push_local_value(L, local)) return 1;
  lua_settop(L, 1);
  if (lua_getiuservalue(L, 1, LOCAL_SUPPLIER) == LUA_TNIL) {
    lua_pop(L, 1);
    if (!local->supplier) refuse_missing_supplier(L);
    prelude_decode(L, context, message_in(local->supplier));
  }
  lua_callk(L, 0, 1, 0, keep_value);
  return keep_value(L, LUA_OK, 0);
}

INTERNAL_VARIABLE const luaL_Reg LOCAL_METHODS[] = {{"get", get_local}, {0}};
INTERNAL_VARIABLE const luaL_Reg SHARED_FUNCTIONS[] = {{"newAtomic", new_atomic},
                                                       {"newCountDownLatch", new_latch},
                                                       {"newBlockingQueue", new_channel},
                                                       {"newSemaphore", new_semaphore},
                                                       {"newThreadLocal", new_thread_local},
                                                       {0}};

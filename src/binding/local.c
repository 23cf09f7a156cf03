/*
 * Thread locals. TABLE_LOCALS leads from the address of a Lifetime to an entry, so a value lasts as
 * long as its thread local does in any state, whether or not this state has a handle meanwhile.
 */
#include "transfer/local.h"
#include "binding/arguments.h"
#include "transfer/prelude.h"

/* The fields of an entry. The box keeps the Lifetime's address from being used again. */
enum { ENTRY_BOX = 1, ENTRY_VALUE };

/* In TABLE_LOCALS: how many more entries may be added before the dead ones are looked for. */
enum { ADDITIONS_LEFT = 1 };

static void local_clear(Object *object) {
  ThreadLocal *local = (ThreadLocal *)object;
  if (local->lifetime) local->lifetime->is_over = true;
  object_release(local->lifetime);
  object_release(local->supplier);
}

static const ObjectType LOCAL = {KIND_LOCAL, true, .clear = local_clear};
static const ObjectType LIFETIME = {KIND_OPAQUE, true, .clear = NULL};

static int new_thread_local(lua_State *L) {
  check_callable(L, 1);
  Handle *handle = handle_new(L, context_of(L), KIND_LOCAL);
  ThreadLocal *local = handle_fill(L, handle, object_new(&LOCAL, sizeof *local));
  if (!(local->lifetime = object_new(&LIFETIME, sizeof(Lifetime)))) return raise_no_memory(L);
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

static void drop_dead_entries(lua_State *L, int locals) {
  lua_rawgeti(L, locals, ADDITIONS_LEFT);
  lua_Integer left = lua_tointeger(L, -1) - 1;
  lua_pop(L, 1);
  if (left < 0) {
    left = 0;
    for (lua_pushnil(L); lua_next(L, locals); lua_pop(L, 1)) {
      if (!lua_istable(L, -1)) continue;
      const Lifetime *lifetime = lifetime_of(L);
      left += lifetime && !lifetime->is_over;
      if (lifetime && !lifetime->is_over) continue;
      const void *key = lua_touserdata(L, -2);
      lua_pushnil(L);
      lua_rawsetp(L, locals, key);
    }
  }
  lua_pushinteger(L, left);
  lua_rawseti(L, locals, ADDITIONS_LEFT);
}

/* Pushes this state's value and returns true, or pushes nothing. */
static bool push_local_value(lua_State *L, const ThreadLocal *local) {
  context_push(L, context_of(L), TABLE_LOCALS);
  bool has_value = lua_rawgetp(L, -1, local->lifetime) != LUA_TNIL && lifetime_of(L);
  if (has_value) {
    lua_rawgeti(L, -1, ENTRY_VALUE);
    lua_insert(L, -3);
  }
  lua_pop(L, 2);
  return has_value;
}

/* If the supplier has yielded, another coroutine may have been faster; that one's value stays. */
static int keep_value(lua_State *L, int status, lua_KContext unused) {
  enum { VALUE = 2, LOCALS };
  Context *context = context_of(L);
  ThreadLocal *local = handle_object(L, 1);
  (void)status, (void)unused;
  if (push_local_value(L, local)) return 1;
  context_push_writable(L, context, TABLE_LOCALS);
  drop_dead_entries(L, LOCALS);
  lua_createtable(L, ENTRY_VALUE, 0);
  handle_push_box(L, context, local->lifetime);
  lua_rawseti(L, -2, ENTRY_BOX);
  lua_pushvalue(L, VALUE);
  lua_rawseti(L, -2, ENTRY_VALUE);
  lua_rawsetp(L, LOCALS, local->lifetime);
  lua_settop(L, VALUE);
  return 1;
}

/* It has come inside another thread local's supplier, while its own supplier was being refused. */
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
INTERNAL_VARIABLE const luaL_Reg LOCAL_FUNCTIONS[] = {{"newThreadLocal", new_thread_local}, {0}};

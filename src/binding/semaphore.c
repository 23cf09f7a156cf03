/* Semaphore, and the permits that its acquire returns. */
#include "shared/semaphore.h"
#include "binding/arguments.h"
#include "runtime/blocking.h"
#include "runtime/interrupt.h"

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

/* A permit's user value is its semaphore, until it is closed. */
static int close_permit(lua_State *L) {
  if (lua_getiuservalue(L, 1, 1) == LUA_TNIL) return 0;
  lua_pushnil(L);
  lua_setiuservalue(L, 1, 1);
  semaphore_release(handle_object(L, -1));
  return 0;
}

static bool try_semaphore(void *semaphore, Wait *wait) {
  return semaphore_try_acquire(semaphore, wait_waiter(wait));
}

/* An interrupt that came with the permit would be raised before a `<close>` could take it. */
static int finish_acquiring(lua_State *L, int status, lua_KContext unused) {
  Context *context = context_of(L);
  Semaphore *semaphore = handle_object(L, 1);
  (void)status, (void)unused;
  if (!blocking_repeat(L, context, try_semaphore, semaphore, kept_deadline(L), finish_acquiring)) {
    lua_pushboolean(L, false);
    return 1;
  }
  if (context->job && interrupt_is_due(context->job)) {
    semaphore_release(semaphore);
    interrupt_check(L, context->job);
  }
  lua_pop(L, 1);
  return 1;
}

/* The permit is made first, so that no lack of memory can lose what was acquired. */
static int acquire_until(lua_State *L, Nanos deadline) {
  lua_newuserdatauv(L, 0, 1);
  if (luaL_newmetatable(L, "executors.Permit")) {
    lua_pushcfunction(L, close_permit);
    lua_setfield(L, -2, "__close");
    lua_pushboolean(L, false);
    lua_setfield(L, -2, "__metatable");
  }
  lua_setmetatable(L, -2);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  keep_deadline(L, deadline);
  return finish_acquiring(L, LUA_OK, 0);
}

static int acquire_permit(lua_State *L) {
  check_semaphore(L);
  return acquire_until(L, NEVER);
}

static int try_acquire_permit(lua_State *L) {
  check_semaphore(L);
  return acquire_until(L, check_deadline(L, context_of(L), 2, 0));
}

static int release_permit(lua_State *L) {
  semaphore_release(check_semaphore(L));
  return 0;
}

static int available_permits(lua_State *L) {
  lua_pushinteger(L, check_semaphore(L)->permits);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg SEMAPHORE_METHODS[] = {{"acquire", acquire_permit},
                                                        {"tryAcquire", try_acquire_permit},
                                                        {"release", release_permit},
                                                        {"availablePermits", available_permits},
                                                        {0}};

INTERNAL_VARIABLE const luaL_Reg SEMAPHORE_FUNCTIONS[] = {{"newSemaphore", new_semaphore}, {0}};

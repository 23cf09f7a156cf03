/* A pool's lifecycle, and its queue. */
#include "binding/arguments.h"
#include "driver/manual.h"
#include "runtime/blocking.h"
#include "scheduler/shutdown.h"
#include "scheduler/stats.h"
#include "transfer/search.h"

static const char *const STATE_NAMES[] = {"RUNNING", "SHUTDOWN", "STOP", "TIDYING", "TERMINATED"};

static int push_futures(lua_State *L, const FutureList *list) {
  lua_createtable(L, (int)list->count, 0);
  for (size_t i = 0; i < list->count; i++) {
    handle_push(L, context_of(L), list->items[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static Handle *push_box_to_close(lua_State *L) {
  Handle *box = handle_new(L, context_of(L), KIND_OPAQUE);
  lua_toclose(L, -1);
  return box;
}

static int get_queue(lua_State *L) {
  Pool *pool = check_pool(L);
  Handle *box = push_box_to_close(L);
  return push_futures(L, handle_fill(L, box, pool_queued(pool)));
}

static int remove_task(lua_State *L) {
  Pool *pool = check_pool(L);
  lua_pushboolean(L, pool_remove(pool, handle_check(L, context_of(L), 2, KIND_FUTURE)));
  return 1;
}

/* As in the JDK, the hook of a pool that has no workers runs within the call that ends the pool. */
static void await_hook(lua_State *L, Pool *pool, bool was_running) {
  if (was_running && pool_only_tidies(pool))
    blocking_repeat(L, context_of(L), wait_for_termination, pool, clock_after(HOOK_PATIENCE), NULL);
}

static int shut_down(lua_State *L) {
  Pool *pool = check_pool_to_change(L);
  bool was_running = pool_state(pool) < POOL_TIDYING;
  pool_shutdown(pool);
  await_hook(L, pool, was_running);
  return 0;
}

static int shut_down_now(lua_State *L) {
  Pool *pool = check_pool_to_change(L);
  Handle *box = push_box_to_close(L);
  FutureList *drained = NULL;
  bool was_running = pool_state(pool) < POOL_TIDYING;
  pool_shutdown_now(pool, &drained);
  push_futures(L, handle_fill(L, box, drained));
  await_hook(L, pool, was_running);
  return 1;
}

static void check_not_own(lua_State *L, const Pool *pool) {
  const Worker *worker = worker_current();
  if (pool == context_of(L)->own_pool || (worker && worker->pool == pool))
    luaL_error(L, "a task or hook cannot wait for its own pool's termination");
}

typedef struct {
  Pool *pool;
  Mailbox *mailbox; /* the waiting state's own, if the wait has no timeout; else NULL */
  bool needs_poll;
} PoolWait;

static bool try_for_termination(void *argument, Wait *wait) {
  PoolWait *waiting = argument;
  waiting->needs_poll = waiting->mailbox && mailbox_blocks_pool(waiting->mailbox, waiting->pool);
  return waiting->needs_poll || wait_for_termination(waiting->pool, wait);
}

static bool await_pool(lua_State *L, Context *context, Pool *pool, Nanos deadline,
                       lua_KFunction retry) {
  PoolWait waiting = {pool, deadline == NEVER ? context_mailbox(context) : NULL, false};
  bool has_ended = blocking_repeat(L, context, try_for_termination, &waiting, deadline, retry);
  if (waiting.needs_poll) luaL_error(L, UNPOLLED_MESSAGE);
  return has_ended;
}

static int finish_awaiting(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  lua_pushboolean(
      L, await_pool(L, context_of(L), handle_object(L, 1), kept_deadline(L), finish_awaiting));
  return 1;
}

static int await_termination(lua_State *L) {
  Pool *pool = check_pool(L);
  Nanos deadline = check_deadline(L, context_of(L), 2, NEVER);
  if (!clock_passed(deadline)) check_not_own(L, pool);
  keep_deadline(L, deadline);
  return finish_awaiting(L, LUA_OK, 0);
}

static int wait_for_end(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  await_pool(L, lua_touserdata(L, 1), lua_touserdata(L, 2), NEVER, wait_for_end);
  return 0;
}

static int begin_waiting_for_end(lua_State *L) { return wait_for_end(L, LUA_OK, 0); }

/* As in the JDK, an interrupt of the wait stops the pool's tasks too. */
static int finish_ending(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  if (status == LUA_OK || status == LUA_YIELD) return 0;
  pool_shutdown_now(handle_object(L, 1), NULL);
  return lua_error(L);
}

static int end_pool(lua_State *L, bool abruptly) {
  Pool *pool = check_pool_to_change(L);
  check_not_own(L, pool);
  if (abruptly)
    pool_shutdown_now(pool, NULL);
  else
    pool_shutdown(pool);
  /* A continuation of a promise that this state has dropped would keep the pool for ever. */
  if (context_of(L)->open_promises && lua_gc(L, LUA_GCISRUNNING) == 1) lua_gc(L, LUA_GCCOLLECT);
  lua_pushcfunction(L, begin_waiting_for_end);
  lua_pushlightuserdata(L, context_of(L));
  lua_pushlightuserdata(L, pool);
  bool may_yield = context_of(L)->job != NULL;
  return finish_ending(L, lua_pcallk(L, 2, 0, 0, 0, may_yield ? finish_ending : NULL), 0);
}

static int close_pool(lua_State *L) { return end_pool(L, false); }

/*
 * A forked child that leaves the parent's scope has nothing to close; nor has an ended simulation.
 */
static int leave_scope(lua_State *L) {
  const Handle *handle = lua_touserdata(L, 1);
  if (!handle->object || object_is_stale(handle->object)) return 0;
  if (context_of(L)->simulating) context_of(L)->library->abandon_calls(context_of(L), L);
  if (object_is_across_simulation(handle->object) && ((Object *)handle->object)->system) return 0;
  if (lua_isnoneornil(L, 2)) return end_pool(L, false);
  unsigned handled = context_of(L)->ctrl_c.handled;
  end_pool(L, true);
  context_of(L)->ctrl_c.handled = handled; /* this wait is no sign that the error was caught */
  return 0;
}

static int run_pending(lua_State *L) {
  Pool *pool = check_pool(L);
  Nanos deadline = check_deadline(L, context_of(L), 2, NEVER);
  if (!pool->config.manual)
    return luaL_error(L, "runPending needs a pool that was made with manual = true");
  lua_pushinteger(L, (lua_Integer)manual_run_pending(
                         &(Turns){.group = group_of(pool), .pool = pool}, deadline));
  return 1;
}

static int is_shutdown(lua_State *L) {
  lua_pushboolean(L, pool_state(check_pool(L)) >= POOL_SHUTDOWN);
  return 1;
}

static int is_terminating(lua_State *L) {
  RunState state = pool_state(check_pool(L));
  lua_pushboolean(L, state != POOL_RUNNING && state != POOL_TERMINATED);
  return 1;
}

static int is_terminated(lua_State *L) {
  lua_pushboolean(L, pool_state(check_pool(L)) == POOL_TERMINATED);
  return 1;
}

static int get_pool_state(lua_State *L) {
  lua_pushstring(L, STATE_NAMES[pool_state(check_pool(L))]);
  return 1;
}

static int reload(lua_State *L) {
  search_invalidate(context_of(L));
  pool_reload(check_pool_to_change(L));
  return 0;
}

static int describe_pool(lua_State *L) {
  const Pool *pool = handle_check_anywhere(L, context_of(L), 1, KIND_POOL);
  lua_pushfstring(L, "executors.Pool (%s, %s): %p", pool->config.name,
                  STATE_NAMES[pool_state(pool)], (const void *)pool);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg POOL_METHODS[] = {{"getQueue", get_queue},
                                                   {"remove", remove_task},
                                                   {"shutdown", shut_down},
                                                   {"shutdownNow", shut_down_now},
                                                   {"awaitTermination", await_termination},
                                                   {"close", close_pool},
                                                   {"isShutdown", is_shutdown},
                                                   {"isTerminating", is_terminating},
                                                   {"isTerminated", is_terminated},
                                                   {"getState", get_pool_state},
                                                   {"reload", reload},
                                                   {"runPending", run_pending},
                                                   {0}};

INTERNAL_VARIABLE const luaL_Reg POOL_METAMETHODS[] = {
    {"__close", leave_scope}, {"__tostring", describe_pool}, {0}};

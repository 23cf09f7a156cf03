/* A pool's lifecycle, and its queue. */
#include "binding/arguments.h"
#include "core/submit.h"
#include "runtime/blocking.h"
#include "transfer/search.h"

static const char *const STATE_NAMES[] = {"RUNNING", "SHUTDOWN", "STOP", "TIDYING", "TERMINATED"};

static int push_futures(lua_State *L, const TaskList *list) {
  lua_createtable(L, (int)list->count, 0);
  for (size_t i = 0; i < list->count; i++) {
    handle_push(L, context_of(L), list->tasks[i]);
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

static int shut_down(lua_State *L) {
  pool_shutdown(check_pool(L));
  return 0;
}

static int shut_down_now(lua_State *L) {
  Pool *pool = check_pool(L);
  Handle *box = push_box_to_close(L);
  TaskList *drained = NULL;
  pool_shutdown_now(pool, &drained);
  return push_futures(L, handle_fill(L, box, drained));
}

static void check_not_own(lua_State *L, const Pool *pool) {
  const Worker *worker = worker_current();
  if (pool == context_of(L)->own_pool || (worker && worker->pool == pool))
    luaL_error(L, "a task or hook cannot wait for its own pool's termination");
}

static bool try_for_termination(void *pool, Wait wait) {
  return pool_await_termination(pool, wait);
}

static int await_termination(lua_State *L) {
  Pool *pool = check_pool(L);
  Nanos deadline = check_deadline(L, context_of(L), 2, NEVER);
  if (!clock_passed(deadline)) check_not_own(L, pool);
  lua_pushboolean(L, blocking_repeat(L, context_of(L), try_for_termination, pool, deadline));
  return 1;
}

static int wait_for_end(lua_State *L) {
  blocking_repeat(L, lua_touserdata(L, 1), try_for_termination, lua_touserdata(L, 2), NEVER);
  return 0;
}

/* As in the JDK, an interrupt of the wait stops the pool's tasks too. */
static int end_pool(lua_State *L, bool abruptly) {
  Pool *pool = check_pool(L);
  check_not_own(L, pool);
  if (abruptly)
    pool_shutdown_now(pool, NULL);
  else
    pool_shutdown(pool);
  lua_pushcfunction(L, wait_for_end);
  lua_pushlightuserdata(L, context_of(L));
  lua_pushlightuserdata(L, pool);
  if (lua_pcall(L, 2, 0, 0) == LUA_OK) return 0;
  pool_shutdown_now(pool, NULL);
  return lua_error(L);
}

static int close_pool(lua_State *L) { return end_pool(L, false); }

/* A forked child that leaves the parent's scope has nothing to close. */
static int leave_scope(lua_State *L) {
  const Handle *handle = lua_touserdata(L, 1);
  if (!handle->object || object_is_stale(handle->object)) return 0;
  if (lua_isnoneornil(L, 2)) return end_pool(L, false);
  unsigned handled = context_of(L)->ctrl_c.handled;
  end_pool(L, true);
  context_of(L)->ctrl_c.handled = handled; /* this wait is no sign that the error was caught */
  return 0;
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

static int get_state(lua_State *L) {
  lua_pushstring(L, STATE_NAMES[pool_state(check_pool(L))]);
  return 1;
}

static int reload(lua_State *L) {
  search_invalidate(context_of(L));
  pool_reload(check_pool(L));
  return 0;
}

static int describe(lua_State *L) {
  const Pool *pool = check_pool(L);
  lua_pushfstring(L, "executors.Pool (%s, %s): %p", pool->config.name,
                  STATE_NAMES[pool_state(pool)], (const void *)pool);
  return 1;
}

const luaL_Reg POOL_METHODS[] = {{"getQueue", get_queue},
                                 {"remove", remove_task},
                                 {"shutdown", shut_down},
                                 {"shutdownNow", shut_down_now},
                                 {"awaitTermination", await_termination},
                                 {"close", close_pool},
                                 {"isShutdown", is_shutdown},
                                 {"isTerminating", is_terminating},
                                 {"isTerminated", is_terminated},
                                 {"getState", get_state},
                                 {"reload", reload},
                                 {0}};

const luaL_Reg POOL_METAMETHODS[] = {{"__close", leave_scope}, {"__tostring", describe}, {0}};

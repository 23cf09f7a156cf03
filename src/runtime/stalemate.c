#include "runtime/stalemate.h"

#include "context/error.h"
#include "runtime/traceback.h"
#include "scheduler/stats.h"

/* The error's `waiters` has them all. */
#define MOST_IN_MESSAGE 20

INTERNAL_VARIABLE const char STALEMATE_KEY = 0;

/* Appends a waiter, whose name is on top and is popped, to the list below that. */
static void add_waiter(lua_State *L, const char *thread, lua_State *waiting) {
  lua_createtable(L, 0, 3);
  lua_insert(L, -2);
  lua_setfield(L, -2, "name");
  lua_pushstring(L, thread);
  lua_setfield(L, -2, "thread");
  char traceback[TRACEBACK_SIZE] = "stack traceback:\n\t[C]: in a C task";
  if (waiting) traceback_write(waiting, traceback);
  lua_pushstring(L, traceback);
  lua_setfield(L, -2, "traceback");
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

/* A task without a name goes by its worker's, and so does a hook. */
static void add_activity(lua_State *L, Activity activity) {
  const WorkerRuntime *runtime = activity.worker->runtime;
  const Job *job = activity.run ? activity.run->job : runtime ? runtime->job : NULL;
  bool is_c_task = activity.run && activity.run->task->flags & TASK_NATIVE && !job;
  if (!is_c_task && (!job || job->run != activity.run)) return;
  const Blob *name = task_options(is_c_task ? activity.run->task : job->task)->name;
  lua_pushstring(L, name ? name->bytes : activity.worker->name);
  add_waiter(L, activity.worker->name, job ? job->running : NULL);
}

/* The group keeps its pools, since no other thread runs. */
static void push_waiters(lua_State *L, PoolGroup *group) {
  lua_newtable(L);
  lua_pushliteral(L, "main");
  add_waiter(L, "main", L);
  for (Pool *pool = NULL; group && (pool = group_next_pool(group, object_retain(pool)));) {
    object_release(pool);
    size_t count = pool_activities(pool, NULL, 0);
    Activity *activities = lua_newuserdatauv(L, count * sizeof *activities, 0);
    lua_insert(L, -2);
    pool_activities(pool, activities, count);
    for (size_t i = 0; i < count; i++) add_activity(L, activities[i]);
    lua_remove(L, -2);
  }
}

static void push_message(lua_State *L, int waiters) {
  lua_Integer count = (lua_Integer)lua_rawlen(L, waiters);
  lua_pushliteral(L, "deadlock: everything in the simulation is waiting for ever");
  for (lua_Integer i = 1; i <= count && i <= MOST_IN_MESSAGE; i++) {
    lua_rawgeti(L, waiters, i);
    lua_getfield(L, -1, "name");
    lua_getfield(L, -2, "traceback");
    lua_pushfstring(L, "%s\n'%s' is waiting, with %s", lua_tostring(L, -4), lua_tostring(L, -2),
                    lua_tostring(L, -1));
    lua_replace(L, -5);
    lua_pop(L, 3);
  }
  if (count <= MOST_IN_MESSAGE) return;
  lua_pushfstring(L, "\nand %I more", count - MOST_IN_MESSAGE);
  lua_concat(L, 2);
}

static int push_stalemate_error(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  push_waiters(L, context->group);
  push_message(L, lua_gettop(L));
  error_make(L, context, "deadlock");
  lua_insert(L, -2);
  lua_setfield(L, -2, "waiters");
  lua_pushvalue(L, -1);
  if (context->simulating) lua_rawsetp(L, LUA_REGISTRYINDEX, &STALEMATE_KEY);
  return 1;
}

/* No finalizer may run meanwhile, since it could give the waiting threads a turn. */
void stalemate_check(lua_State *L, Context *context) {
  Simulation *simulation = simulation_current();
  if (!simulation || !simulation_take_deadlock(simulation)) return;
  luaL_checkstack(L, 2, NULL);
  bool collects = lua_gc(L, LUA_GCISRUNNING) == 1;
  if (collects) lua_gc(L, LUA_GCSTOP);
  lua_pushcfunction(L, push_stalemate_error);
  lua_pushlightuserdata(L, context);
  lua_pcall(L, 1, 1, 0);
  if (collects) lua_gc(L, LUA_GCRESTART);
  lua_error(L);
}

/* What the built-in scripts and the lab need beyond the API. Private: any of it may change. */
#include "binding/plan.h"
#include "binding/submit.h"
#include "driver/manual.h"
#include "driver/simulation.h"
#include "platform/stream.h"
#include "platform/thread.h"
#include "runtime/host_tasks.h"
#include "runtime/job.h"
#include "scheduler/stats.h"

#include <limits.h>
#include <math.h>

/* A pool that may grow without end gets this many tasks of one `map` for each processor. */
#define ELASTIC_WORKERS 4

/* (metatable) -> the running task's table, or nothing. If the task fails, its __close is called. */
static int task_locals(lua_State *L) {
  Job *job = context_of(L)->job;
  if (!job || !job->task) return 0;
  if (!job->task_locals) {
    lua_newtable(L);
    lua_pushvalue(L, 1);
    lua_setmetatable(L, -2);
    job->task_locals = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->task_locals);
  return 1;
}

/*
 * () -> a number that changes whenever the state gets another completion queue: in a forked child,
 * and at the edge of a simulation; and whether the state is running a simulation
 */
static int generation(lua_State *L) {
  bool simulates = context_of(L)->simulating != NULL;
  lua_pushinteger(L,
                  (lua_Integer)process_generation << SYSTEM_BITS | (simulates ? virtual_id() : 0));
  lua_pushboolean(L, simulates);
  return 2;
}

/* (deadline): runs the manual pools that this state has made -> how many tasks wait for the host */
static int run_manual_pools(lua_State *L) {
  Context *context = context_of(L);
  PoolGroup *group = context->group;
  context_switch_point(L, context);
  if (group && group->has_had_manual_pool && !object_is_stale(group) && context->completions)
    host_poll_manual_pools(L, context, nanos_from_seconds(luaL_checknumber(L, 1)));
  const Mailbox *mailbox = context_mailbox(context);
  lua_pushinteger(L, mailbox ? (lua_Integer)mailbox_size(mailbox) : 0);
  return 1;
}

/* () -> whether there was a task for the host to run */
static int run_host_task(lua_State *L) {
  lua_pushboolean(L, host_run_next(L, context_of(L)));
  return 1;
}

static int push_seconds(lua_State *L, Nanos nanos) {
  lua_pushnumber(L, nanos == NEVER ? HUGE_VAL : nanos_to_seconds(nanos));
  return 1;
}

static int deadline(lua_State *L) {
  if (lua_isnoneornil(L, 1)) return push_seconds(L, NEVER);
  if (lua_type(L, 1) != LUA_TNUMBER || isnan(lua_tonumber(L, 1)))
    return luaL_error(L, "a timeout or budget must be a number other than NaN, not %s",
                      luaL_tolstring(L, 1, NULL));
  return push_seconds(L, check_deadline(L, context_of(L), 1, NEVER));
}

/* () -> a number with which all the submissions of a bulk call compare each module only once */
static int new_comparison(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)++context_of(L)->last_comparison);
  return 1;
}

static Request request_by(lua_State *L, Route route) {
  return (Request){check_target(L, context_of(L), 1),
                   .first = 5,
                   .comparison = (uint64_t)lua_tointeger(L, 4),
                   .route = route,
                   .is_child = true,
                   .deadline = nanos_from_seconds(luaL_checknumber(L, 3))};
}

/* (target, waits for room whatever the handler, deadline, comparison, function, ...) */
static int submit_for_script(lua_State *L) {
  Request request = request_by(L, lua_toboolean(L, 2) ? ROUTE_WAITING : ROUTE_HANDLER);
  return submit_request(L, context_of(L), &request);
}

/*
 * (target, which argument is the first item, deadline, comparison, most bytes or 0, function, ...)
 * -> future, bytes
 */
static int submit_chunk(lua_State *L) {
  Request request = request_by(L, ROUTE_WAITING);
  request.most_bytes = (size_t)luaL_checkinteger(L, request.first++);
  request.first_item = request.first + (int)luaL_checkinteger(L, 2);
  request.returns_bytes = true;
  return submit_request(L, context_of(L), &request);
}

/* () -> the bytes that this state may still take, or nothing if it has no memoryLimit */
static int memory_room(lua_State *L) {
  const State *state = context_of(L)->state;
  if (!state || !state->blueprint->memory_limit) return 0;
  lua_pushinteger(L, (lua_Integer)state->memory.limit -
                         (lua_Integer)(state->memory.used + account_bytes(state->memory.account)));
  return 1;
}

static int result_bytes(lua_State *L) {
  const Future *future = handle_check(L, context_of(L), 1, KIND_FUTURE);
  lua_pushinteger(L,
                  future_is_done(future) ? (lua_Integer)message_weight(future_result(future)) : 0);
  return 1;
}

static int cancelled(lua_State *L) {
  Pool *pool = check_target(L, context_of(L), 1).pool;
  Handle *handle = handle_new(L, context_of(L), KIND_FUTURE);
  handle_fill(L, handle, future_new_cancelled(&pool->object));
  handle_intern(L, context_of(L));
  return 1;
}

static int likely_workers(Pool *pool) {
  Sizing sizing = pool_stats(pool).sizing;
  if (sizing.capacity == CAPACITY_UNLIMITED && !sizing.grows_first)
    return sizing.core > 0 ? sizing.core : 1;
  if (sizing.max < WORKERS_UNLIMITED) return sizing.max;
  int elastic = ELASTIC_WORKERS * processors_allowed();
  return sizing.core > elastic ? sizing.core : elastic;
}

/*
 * (target) -> workers, the view's window or nil, whether its options are meant for each call, and
 * its `progress`
 */
static int shape(lua_State *L) {
  Target target = check_target(L, context_of(L), 1);
  lua_pushinteger(L, likely_workers(target.pool));
  if (target.view && target.view->window)
    lua_pushinteger(L, target.view->window);
  else
    lua_pushnil(L);
  lua_pushboolean(L,
                  target.view && (target.view->options.time_limit || target.view->options.limits));
  if (target.view) lua_getiuservalue(L, 1, VIEW_PROGRESS);
  return 3 + (target.view != NULL);
}

/* (pool) -> whether nothing is running, queued or yet to be. A manual pool first runs what it can.
 */
static int is_pool_quiet(lua_State *L) {
  Pool *pool = check_pool(L);
  if (pool->config.manual)
    manual_run_pending(&(Turns){.group = group_of(pool), .pool = pool}, NEVER);
  PoolStats stats = pool_stats(pool);
  lua_pushboolean(L, stats.tasks == stats.completed && stats.reserved == 0);
  return 1;
}

/* () -> a list of the pools that this state and its tasks have made, but for the library's own */
static int list_pools(lua_State *L) {
  Context *context = context_of(L);
  PoolGroup *group = context_group(L, context);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  lua_newtable(L);
  for (Pool *pool; (pool = box->object = group_next_pool(group, box->object));) {
    if (pool->config.only_times) continue;
    handle_push(L, context, pool);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  return 1;
}

static int let_others_run(lua_State *L) {
  (void)L;
  if (simulation_current()) simulation_let_others_run(simulation_current());
  return 0;
}

static int is_future(lua_State *L) {
  lua_pushboolean(L, handle_test(L, context_of(L), 1, KIND_FUTURE) != NULL);
  return 1;
}

static int can_be_called(lua_State *L) {
  lua_pushboolean(L, is_callable(L, 1));
  return 1;
}

static int describe_non_list(lua_State *L) {
  lua_pushliteral(L, "a table with keys and no list part");
  return lacks_list_part(L, 1);
}

static int is_error(lua_State *L) {
  lua_pushboolean(L, error_is(L, context_of(L), 1, luaL_optstring(L, 2, NULL)));
  return 1;
}

static int raise_timeout(lua_State *L) {
  return error_raise(L, context_of(L), "timeout", "timed out in %s", luaL_checkstring(L, 1));
}

static int in_user_coroutine(lua_State *L) {
  const Job *job = context_of(L)->job;
  lua_pushboolean(L, lua_isyieldable(L) && L != context_of(L)->pulling &&
                         !(job && job->coroutine == L));
  return 1;
}

static int may_pull(lua_State *L) {
  lua_pushboolean(L, !context_of(L)->job && !lua_isyieldable(L));
  return 1;
}

/*
 * (may wait, function, ...) or (may wait, coroutine) -> false and the function's results; or, if it
 * would wait in this library and may not, a coroutine with which to go on
 */
static int pull_items(lua_State *L) {
  Context *context = context_of(L);
  int count = lua_gettop(L) - 2;
  if (!lua_isthread(L, 2)) {
    lua_State *made = lua_newthread(L);
    lua_insert(L, 2);
    lua_xmove(L, made, count + 1);
  }
  lua_State *coroutine = context->pulling = lua_tothread(L, 2);
  context->pull_may_wait = lua_toboolean(L, 1);
  int status = compat_resume(coroutine, L, count, &count);
  context->pulling = NULL;
  if (status == LUA_YIELD) return 1;
  if (status != LUA_OK) compat_reset_coroutine(coroutine);
  luaL_checkstack(L, status == LUA_OK ? count + 1 : 2, "too many results");
  lua_pushboolean(L, false);
  lua_xmove(coroutine, L, status == LUA_OK ? count : 1);
  return status == LUA_OK ? count + 1 : lua_error(L);
}

/* (coroutine): closes the variables of a call that pull_items has left waiting. */
static int abandon_pull(lua_State *L) {
  compat_reset_coroutine(lua_tothread(L, 1));
  return 0;
}

/* With room for that many items, so that filling it out of order does not make it a hash table. */
static int new_list(lua_State *L) {
  lua_Integer length = luaL_checkinteger(L, 1);
  lua_createtable(L, length > 0 && length <= INT_MAX ? (int)length : 0, 0);
  return 1;
}

/* table.unpack(list, 1, count), for a worker whose `libs` may leave that out. */
static int spread(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  int count = (int)luaL_checkinteger(L, 2);
  luaL_checkstack(L, count, "too many results");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, 1, i);
  return count;
}

/* (list, first, kept, ...) -> the first `kept` of those values. The rest go to list[first] on. */
static int gather(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_Integer first = luaL_checkinteger(L, 2);
  int rest = 4 + (int)luaL_checkinteger(L, 3);
  for (int top = lua_gettop(L); top >= rest; top--) lua_rawseti(L, 1, first + top - rest);
  return lua_gettop(L) - 3;
}

static int stderr_is_terminal(lua_State *L) {
  lua_pushboolean(L, stream_is_terminal(stderr));
  return 1;
}

static int script(lua_State *L) {
  script_push(L, luaL_checkstring(L, 1));
  return 1;
}

static void set_size(lua_State *L, const char *key, size_t size, size_t unlimited) {
  if (size == unlimited)
    lua_pushnumber(L, HUGE_VAL);
  else
    lua_pushinteger(L, (lua_Integer)size);
  lua_setfield(L, -2, key);
}

/* What newThreadPoolExecutor would make of these options. */
static int describe(lua_State *L) {
  Plan plan = plan_general(L);
  const Sizing *sizing = &plan.settings.sizing;
  lua_newtable(L);
  set_size(L, "corePoolSize", (size_t)sizing->core, CAPACITY_UNLIMITED);
  set_size(L, "maximumPoolSize", (size_t)sizing->max, WORKERS_UNLIMITED);
  set_size(L, "queueCapacity", sizing->capacity, CAPACITY_UNLIMITED);
  push_seconds(L, sizing->keep_alive);
  lua_setfield(L, -2, "keepAliveTime");
  lua_pushboolean(L, sizing->core_times_out);
  lua_setfield(L, -2, "allowCoreThreadTimeOut");
  if (sizing->grows_first) {
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "growFirst");
  }
  lua_pushstring(L, QUEUE_NAMES[plan.queue_type]);
  lua_setfield(L, -2, "queueType");
  if (plan.settings.rejection == REJECT_CUSTOM)
    lua_pushvalue(L, plan.handler);
  else
    lua_pushstring(L, REJECTION_NAMES[plan.settings.rejection]);
  lua_setfield(L, -2, "handler");
  if (plan.priority) {
    lua_pushvalue(L, plan.priority);
    lua_setfield(L, -2, "priority");
  }
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg INTERNAL_FUNCTIONS[] = {{"taskLocals", task_locals},
                                                         {"generation", generation},
                                                         {"runManualPools", run_manual_pools},
                                                         {"runHostTask", run_host_task},
                                                         {"deadline", deadline},
                                                         {"newComparison", new_comparison},
                                                         {"submit", submit_for_script},
                                                         {"submitChunk", submit_chunk},
                                                         {"memoryRoom", memory_room},
                                                         {"resultBytes", result_bytes},
                                                         {"cancelled", cancelled},
                                                         {"shape", shape},
                                                         {"isQuiet", is_pool_quiet},
                                                         {"pools", list_pools},
                                                         {"letOthersRun", let_others_run},
                                                         {"isFuture", is_future},
                                                         {"isCallable", can_be_called},
                                                         {"describeNonList", describe_non_list},
                                                         {"isError", is_error},
                                                         {"raiseTimeout", raise_timeout},
                                                         {"inUserCoroutine", in_user_coroutine},
                                                         {"stderrIsTerminal", stderr_is_terminal},
                                                         {"mayPull", may_pull},
                                                         {"pull", pull_items},
                                                         {"abandonPull", abandon_pull},
                                                         {"newList", new_list},
                                                         {"spread", spread},
                                                         {"gather", gather},
                                                         {"script", script},
                                                         {"describe", describe},
                                                         {0}};

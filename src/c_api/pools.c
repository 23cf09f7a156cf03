/* Pools for C. They are made by the Lua factories, so that there is one set of rules. */
#include "c_api/api.h"
#include "driver/manual.h"
#include "lua_api/plan.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "worker/blocking.h"
#include "worker/blueprint.h"
#include "worker/native.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const struct {
  const char *factory;
  bool takes_size;
} KINDS[] = {{"newFixedThreadPool", true},
             {"newSingleThreadExecutor", false},
             {"newCachedThreadPool", false},
             {"newScheduledThreadPool", true},
             {"newSingleThreadScheduledExecutor", false},
             {"newWorkStealingPool", true},
             {"newThreadPoolExecutor", false}};

/* These set a field of the table on top, unless it has its default. */
static void set_integer(lua_State *L, const char *key, lua_Integer value) {
  if (!value) return;
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

static void set_size_option(lua_State *L, const char *key, size_t value) {
  set_integer(L, key, value > PTRDIFF_MAX ? PTRDIFF_MAX : (lua_Integer)value);
}

static void set_if(lua_State *L, int condition, const char *key, bool value) {
  if (!condition) return;
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

static void set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

static void set_thread_factory(lua_State *L, const executors_pool_options *options) {
  lua_newtable(L);
  set_string(L, "name", options->name);
  set_if(L, options->daemon, "daemon", true);
  set_if(L, options->confined != 0, "confined", true);
  set_size_option(L, "stackSize", options->stack_size);
  set_size_option(L, "memoryLimit", options->memory_limit);
  set_size_option(L, "maxTasks", options->max_tasks);
  if (options->libs) {
    lua_newtable(L);
    for (int i = 0; options->libs[i]; i++) {
      lua_pushstring(L, options->libs[i]);
      lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, "libs");
  }
  lua_setfield(L, -2, "threadFactory");
}

static void set_sizing(lua_State *L, const executors_pool_options *options) {
  if (options->kind == EXECUTORS_GENERAL ||
      (options->threads && !KINDS[options->kind].takes_size)) {
    lua_pushinteger(L, options->threads);
    lua_setfield(L, -2, "corePoolSize");
  }
  set_integer(L, "maximumPoolSize", options->max_threads);
  set_if(L, options->allow_core_timeout, "allowCoreThreadTimeOut", true);
  if (options->keep_alive != 0) {
    lua_pushnumber(L, options->keep_alive < 0 ? 0 : options->keep_alive);
    lua_setfield(L, -2, "keepAliveTime");
  }
  if (!options->queue && !options->capacity) return;
  lua_newtable(L);
  set_string(L, "type", QUEUE_NAMES[options->queue]);
  set_size_option(L, "capacity", options->capacity);
  lua_setfield(L, -2, "workQueue");
}

/* Not from the module's table, which a script may have changed. */
static void push_factory(lua_State *L, const char *name) {
  lua_newtable(L);
  bind_functions(L, module_context(L), FACTORY_FUNCTIONS);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

static int make_pool(lua_State *L) {
  const executors_pool_options *options = lua_touserdata(L, 1);
  push_factory(L, KINDS[options->kind].factory);
  if (options->threads || options->kind == EXECUTORS_SCHEDULED)
    lua_pushinteger(L, options->threads);
  else
    lua_pushnil(L);
  if (!KINDS[options->kind].takes_size) lua_pop(L, 1);
  lua_newtable(L);
  set_sizing(L, options);
  set_thread_factory(L, options);
  set_string(L, "handler", REJECTION_NAMES[options->handler]);
  set_if(L, options->metrics, "metrics", true);
  set_if(L, options->manual != 0, "manual", true);
  set_if(L, options->no_spin, "spin", false);
  set_if(L, options->continue_periodic_after_shutdown, "continueExistingPeriodicTasksAfterShutdown",
         true);
  set_if(L, options->drop_delayed_after_shutdown, "executeExistingDelayedTasksAfterShutdown",
         false);
  lua_call(L, lua_gettop(L) - 2, 1);
  return 1;
}

/*
 * The factories' errors speak of Lua's options. The first word that an error has names the field.
 */
static executors_status name_the_field(executors_status status) {
  static const char *const FIELDS[][2] = {
      {"allowCoreThreadTimeOut", "allow_core_timeout"},
      {"continueExistingPeriodic", "continue_periodic_after_shutdown"},
      {"executeExistingDelayed", "drop_delayed_after_shutdown"},
      {"keepAliveTime", "keep_alive"},
      {"maximumPoolSize", "max_threads"},
      {"corePoolSize", "threads"},
      {"capacity", "capacity"},
      {"'handler'", "handler"},
      {"workQueue", "queue"},
      {"threadFactory.name", "name"},
      {"memoryLimit", "memory_limit"},
      {"libs", "libs"}};
  char text[512];
  const char *error = executors_last_error();
  size_t length = strcspn(error, "("); /* what follows may list every option */
  const char *field = NULL;
  for (size_t i = 0; !field && status == EXECUTORS_INVALID && i < sizeof FIELDS / sizeof *FIELDS;
       i++) {
    const char *found = strstr(error, FIELDS[i][0]);
    if (found && (size_t)(found - error) < length) field = FIELDS[i][1];
  }
  if (!field) return status;
  snprintf(text, sizeof text, "bad `%s`: %s", field, error);
  return api_fail(status, text);
}

static const char *find_bad_pool_field(const executors_pool_options *options) {
  if ((unsigned)options->kind > EXECUTORS_GENERAL)
    return "bad `kind`: it is not one of its constants";
  if ((unsigned)options->queue > EXECUTORS_PRIORITY)
    return "bad `queue`: it is not one of its constants";
  if ((unsigned)options->handler > EXECUTORS_BLOCK)
    return "bad `handler`: it is not one of its constants";
  int most = options->kind == EXECUTORS_WORK_STEALING ? PARALLELISM_LIMIT : WORKERS_UNLIMITED;
  if (options->threads < 0) return "bad `threads`: the number of workers cannot be negative";
  return options->threads > most ? "bad `threads`: no pool of this kind has so many workers" : NULL;
}

/* For a pool that has no worker yet, and no hook. */
static void give_callbacks(Pool *pool, Embedding *embedding) {
  object_release(blueprint_of(pool)->embedding);
  blueprint_of(pool)->embedding = object_retain(embedding);
  pool->config.has_init = embedding_sets_up_workers(embedding);
}

executors_status executors_pool_new(lua_State *L, const executors_pool_options *options,
                                    executors_pool **pool) {
  executors_pool_options chosen;
  executors_host_options callbacks;
  if (!pool) return api_fail(EXECUTORS_INVALID, "there is nowhere to put the pool");
  *pool = NULL;
  if (!api_read_options(&chosen, sizeof chosen, options) ||
      !api_read_options(&callbacks, sizeof callbacks, chosen.callbacks))
    return EXECUTORS_INVALID;
  const char *problem = callbacks.wake ? "bad `callbacks`: only executors_attach takes `wake`"
                                       : find_bad_pool_field(&chosen);
  if (problem) return api_fail(EXECUTORS_INVALID, problem);
  Embedding *embedding = chosen.callbacks ? api_new_embedding(&callbacks) : NULL;
  if (chosen.callbacks && !embedding) return api_no_memory();
  blocking_expect_strangers();
  executors_status status = api_call(L, make_pool, &chosen, 0, EXECUTORS_INVALID);
  if (status == EXECUTORS_OK) {
    /* The handle's lease becomes the caller's, so that the pool need not wait for a collection. */
    Handle *handle = lua_touserdata(L, -1);
    if (embedding) give_callbacks(handle->object, embedding);
    *pool = handle->object;
    handle->object = NULL;
    lua_pop(L, 1);
  }
  object_release(embedding);
  return status == EXECUTORS_OK ? status : name_the_field(status);
}

executors_pool *executors_current_pool(void) {
  blocking_expect_strangers();
  return (executors_pool *)native_current_pool();
}

const char *executors_pool_name(executors_pool *pool) {
  return pool ? ((Pool *)pool)->config.name : NULL;
}

executors_pool *executors_pool_retain(executors_pool *pool) {
  if (pool && !object_is_stale(pool)) pool_lease((Pool *)pool);
  return pool;
}

void executors_pool_release(executors_pool *pool) {
  if (pool) pool_end_lease((Pool *)pool);
}

/* As in the JDK, the hook of a pool that has no workers runs within the call that ends the pool. */
static executors_status shut_pool_down(Pool *pool, bool abruptly) {
  if (!api_is_usable(pool)) return EXECUTORS_INVALID;
  bool was_running = pool_state(pool) < POOL_TIDYING;
  if (abruptly)
    pool_shutdown_now(pool, NULL);
  else
    pool_shutdown(pool);
  if (was_running && pool_only_tidies(pool))
    api_wait(goal_termination(pool), clock_after(HOOK_PATIENCE));
  return EXECUTORS_OK;
}

executors_status executors_shutdown(executors_pool *pool) {
  return shut_pool_down((Pool *)pool, false);
}
executors_status executors_shutdown_now(executors_pool *pool) {
  return shut_pool_down((Pool *)pool, true);
}

executors_status executors_run_pending(executors_pool *handle, double budget, int *ran) {
  const Pool *pool = (Pool *)handle;
  if (ran) *ran = 0;
  if (!api_is_usable(pool)) return EXECUTORS_INVALID;
  if (!pool->config.manual) return api_fail(EXECUTORS_INVALID, "the pool is not manual");
  if (isnan(budget)) return api_fail(EXECUTORS_INVALID, "a budget cannot be NaN");
  size_t count = manual_run_pending(&(Turns){.group = group_of(pool), .pool = pool},
                                    clock_after(nanos_from_seconds(budget)));
  if (ran) *ran = count < INT_MAX ? (int)count : INT_MAX;
  return EXECUTORS_OK;
}

executors_status executors_await_termination(executors_pool *pool, double timeout) {
  const Worker *worker = worker_current();
  const Run *run = run_current();
  Nanos deadline;
  if (!api_is_usable(pool) || !api_read_timeout(timeout, &deadline)) return EXECUTORS_INVALID;
  bool is_own =
      (worker && worker->pool == (Pool *)pool) ||
      (run && task_pool(run->task) == (Pool *)pool && !(run->task->flags & TASK_FOR_HOST));
  if (timeout > 0 && is_own)
    return api_fail(EXECUTORS_DEADLOCK, "a task cannot wait for its own pool's termination");
  return api_wait(goal_termination((Pool *)pool), deadline);
}

executors_status executors_reload(executors_pool *pool) {
  if (!api_is_usable(pool)) return EXECUTORS_INVALID;
  pool_reload((Pool *)pool);
  return EXECUTORS_OK;
}

executors_status executors_resize(executors_pool *pool, int threads, int max_threads) {
  if (!api_is_usable(pool)) return EXECUTORS_INVALID;
  Settings sizes = {
      .sizing = {.core = threads,
                 .max = max_threads < WORKERS_UNLIMITED ? max_threads : WORKERS_UNLIMITED}};
  const char *problem = pool_configure((Pool *)pool, &sizes, SET_CORE | SET_MAX);
  return problem ? api_fail(EXECUTORS_INVALID, problem) : EXECUTORS_OK;
}

executors_status executors_get_stats(executors_pool *pool, executors_stats *stats) {
  if (!api_is_usable(pool)) return EXECUTORS_INVALID;
  if (!stats || stats->size < sizeof stats->size)
    return api_fail(EXECUTORS_INVALID, "set the struct's `size` field");
  PoolStats now = pool_stats((Pool *)pool);
  executors_stats all = {stats->size, now.size,  now.active,    now.largest, now.stuck,
                         now.queued,  now.tasks, now.completed, now.rejected};
  memset(stats, 0, all.size);
  memcpy(stats, &all, all.size < sizeof all ? all.size : sizeof all);
  return EXECUTORS_OK;
}

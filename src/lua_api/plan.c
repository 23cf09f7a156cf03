#include "lua_api/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "driver/pools.h"
#include "platform/thread.h"
#include "values/encode.h"
#include "values/prelude.h"
#include "worker/allocator.h"
#include "worker/ctrl_c.h"
#include "worker/libraries.h"
#include "worker/runner.h"

/* ---- Policy ---- */

INTERNAL_VARIABLE const char *const REJECTION_NAMES[] = {"abort",         "callerRuns", "discard",
                                                         "discardOldest", "block",      NULL};

void policy_read_handler(Options options, Context *context, Settings *settings) {
  static const char *const NAME[] = {"handler"};
  lua_State *L = options.L;
  if (is_callable(L, -1)) {
    lua_pushvalue(L, -1);
    settings->rejection = REJECT_CUSTOM;
    settings->handler =
        &encode_or_excuse(L, context, 1,
                          &(Roots){.names = NAME, .changes = CHANGES_LAST, .called = 1})
             ->object;
  } else {
    settings->rejection = option_choice(options, "handler", REJECTION_NAMES, " or a function");
    lua_settop(L, lua_gettop(L) + 2);
  }
}

void policy_check_handler(lua_State *L, const Blueprint *blueprint, const Settings *settings) {
  if (blueprint->is_confined && settings->rejection == REJECT_CALLER_RUNS)
    raise_mistake(
        L, "bad option 'handler' (\"callerRuns\" would run a confined pool's task outside it)");
}

void policy_keep_handler(lua_State *L, int pool, int index) {
  pool = lua_absindex(L, pool);
  lua_pushvalue(L, index);
  lua_setiuservalue(L, pool, POOL_HANDLER);
  lua_pushvalue(L, index + 1);
  lua_setiuservalue(L, pool, POOL_HANDLER_OWNER);
}

static void push_copy(lua_State *L, Context *context, const Message *message, const char *what) {
  if (prelude_decode(L, context, message) == 1) return;
  lua_pushfstring(L, "the pool's %s is needed outside the state that gave it, but %s", what,
                  lua_tostring(L, -1));
  error_make(L, context, "transfer");
  lua_pushstring(L, what);
  lua_setfield(L, -2, "path");
  lua_error(L);
}

bool policy_push_handler(lua_State *L, Context *context, Pool *pool) {
  int top = lua_gettop(L);
  handle_push(L, context, pool);
  lua_getiuservalue(L, top + 1, POOL_HANDLER);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  box->object = pool_settings(pool).handler;
  lua_getiuservalue(L, top + 1, POOL_HANDLER_OWNER);
  const Handle *owner = lua_touserdata(L, -1);
  if (box->object && (!owner || owner->object != box->object)) {
    push_copy(L, context, message_in(box->object), "handler");
    lua_replace(L, top + 2);
    policy_keep_handler(L, top + 1, top + 2);
  }
  lua_copy(L, top + 2, top + 1);
  lua_settop(L, top + (box->object != NULL));
  return lua_gettop(L) > top;
}

double policy_priority(lua_State *L, Context *context, Pool *pool, int first, int count) {
  int top = lua_gettop(L);
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  handle_push(L, context, pool);
  if (lua_getiuservalue(L, -1, POOL_PRIORITY) == LUA_TNIL) {
    push_copy(L, context, blueprint_of(pool)->priority, "priority function");
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, top + 1, POOL_PRIORITY);
  }
  for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
  lua_call(L, count, 1);
  double priority = lua_tonumber(L, -1);
  if (lua_type(L, -1) != LUA_TNUMBER || isnan(priority))
    raise_mistake(L, "the queue's priority function must return a number, not %s",
                  isnan(priority) ? "NaN" : luaL_typename(L, -1));
  lua_settop(L, top);
  return priority;
}

static bool read_size(Options options, const char *key, int least, int *size) {
  lua_Integer value;
  bool present = option_integer(options, key, least, WORKERS_UNLIMITED, &value);
  if (present) *size = (int)value;
  return present;
}

static bool read_keep_alive(Options options, const Context *context, Nanos *keep_alive) {
  double unit = 1;
  double amount;
  if (option_push(options, "unit")) {
    if (!handle_test(options.L, context, -1, KIND_UNIT))
      option_refuse(options, "unit", "one of Executors.TimeUnit");
    unit = check_last_unit(options.L, context, -1);
    lua_pop(options.L, 1);
  }
  if (!option_number(options, "keepAliveTime", &amount)) return false;
  if (amount < 0 && option_push(options, "keepAliveTime"))
    option_refuse(options, "keepAliveTime", "a duration that is not negative");
  *keep_alive = nanos_from_seconds(amount * unit);
  return true;
}

unsigned policy_read_sizing(Options options, const Context *context, Sizing *sizing) {
  unsigned fields = 0;
  if (read_size(options, "corePoolSize", 0, &sizing->core)) fields |= SET_CORE;
  if (read_size(options, "maximumPoolSize", 1, &sizing->max)) fields |= SET_MAX;
  if (read_keep_alive(options, context, &sizing->keep_alive)) fields |= SET_KEEP_ALIVE;
  if (option_boolean(options, "allowCoreThreadTimeOut", &sizing->core_times_out))
    fields |= SET_CORE_TIMEOUT;
  return fields;
}

/* ---- Plan ---- */

/* Lua's own limit on nested C calls lets a script use about half of this. */
#define LEAST_STACK ((size_t)1 << 20)
#define STACK_STEP ((size_t)64 << 10)

/* No system gives a thread this much, so a larger request fails too, and never gets less. */
#define MOST_STACK (sizeof(size_t) < 8 ? (lua_Integer)(UINT32_MAX - STACK_STEP) : LUA_MAXINTEGER)

INTERNAL_VARIABLE const char *const QUEUE_NAMES[] = {"linked", "array", "synchronous", "priority",
                                                     NULL};

Plan plan_new(int core, int max, Nanos keep_alive) {
  return (Plan){.config = {.spin = true,
                           .keeps_delayed = true,
                           .stack_size = DEFAULT_STACK,
                           .runner = &LUA_RUNNER},
                .settings.sizing = {core, max, CAPACITY_UNLIMITED, .keep_alive = keep_alive}};
}

static void read_capacity(Plan *plan, Options queue) {
  lua_Integer capacity = PTRDIFF_MAX;
  bool given = option_integer(queue, "capacity", 1, PTRDIFF_MAX, &capacity);
  if (plan->queue_type == QUEUE_ARRAY && capacity == PTRDIFF_MAX)
    raise_mistake(queue.L, "an \"array\" workQueue needs a finite 'workQueue.capacity'");
  if (plan->queue_type == QUEUE_SYNCHRONOUS && given)
    raise_mistake(queue.L, "a \"synchronous\" workQueue holds nothing, and takes no 'capacity'");
  if (plan->queue_type == QUEUE_SYNCHRONOUS) capacity = 0;
  plan->settings.sizing.capacity = capacity == PTRDIFF_MAX ? CAPACITY_UNLIMITED : (size_t)capacity;
}

static void read_queue(Plan *plan, Options options, Context *context, Blueprint *blueprint) {
  static const char *const NAME[] = {"workQueue.priority"};
  lua_State *L = options.L;
  Options queue = {L, 0, "workQueue."};
  if (!option_push(options, "workQueue")) return;
  if (!lua_istable(L, -1)) {
    plan->queue_type = option_choice(options, "workQueue", QUEUE_NAMES, " or a table");
  } else {
    queue = options_open(L, -1, queue.prefix, "type, capacity, priority");
    if (option_push(queue, "type"))
      plan->queue_type = option_choice(queue, "type", QUEUE_NAMES, "");
  }
  read_capacity(plan, queue);
  plan->config.order = plan->queue_type == QUEUE_PRIORITY ? ORDER_PRIORITY : ORDER_FIFO;
  if (!option_function(queue, "priority")) return;
  if (plan->queue_type != QUEUE_PRIORITY)
    raise_mistake(L, "'workQueue.priority' needs a workQueue of type \"priority\"");
  plan->priority = lua_gettop(L);
  lua_pushvalue(L, -1);
  BoxedMessage *copy = encode_or_excuse(
      L, context, 1, &(Roots){.names = NAME, .changes = CHANGES_LAST, .called = 1});
  blueprint->priority = message_in(object_retain(copy));
}

static void read_name(Plan *plan, Options factory) {
  size_t length;
  const char *name = option_string(factory, "name", &length);
  if (!name) return;
  if (length == 0 || length > POOL_NAME_LIMIT || strlen(name) != length)
    option_refuse(factory, "name", "1 to 100 bytes, none of them zero");
  memcpy(plan->config.name, name, length + 1);
}

static void read_libraries(Options factory, Blueprint *blueprint) {
  lua_State *L = factory.L;
  if (!option_push(factory, "libs")) return;
  if (!lua_istable(L, -1)) option_refuse(factory, "libs", "a list of library names");
  blueprint->libraries = 0;
  for (lua_pushnil(L); lua_next(L, -2);)
    blueprint->libraries |= 1U << option_choice(factory, "libs", LIBRARY_NAMES, "");
}

static void read_limits(Plan *plan, Options factory, Blueprint *blueprint) {
  lua_Integer value;
  if (option_integer(factory, "stackSize", 1, MOST_STACK, &value)) {
    size_t size = ((size_t)value + STACK_STEP - 1) / STACK_STEP * STACK_STEP;
    plan->config.stack_size = size < LEAST_STACK ? LEAST_STACK : size;
  }
  if (option_integer(factory, "memoryLimit", LEAST_MEMORY_LIMIT, PTRDIFF_MAX, &value))
    blueprint->memory_limit = (size_t)value;
  if (option_integer(factory, "maxTasks", 1, LUA_MAXINTEGER, &value))
    blueprint->max_tasks = (uint64_t)value;
}

static Options open_factory(Options options) {
  Options factory = {options.L, 0, "threadFactory."};
  if (!option_push(options, "threadFactory")) return factory;
  if (!lua_istable(options.L, -1)) option_refuse(options, "threadFactory", "a table");
  return options_open(
      options.L, -1, factory.prefix,
      "name, init, finalize, daemon, stackSize, memoryLimit, libs, maxTasks, confined");
}

static void read_hooks(Options options, Options factory, Context *context, Blueprint *blueprint,
                       PoolConfig *config) {
  static const char *const NAMES[] = {"init",         "finalize", "beforeExecute",
                                      "afterExecute", "onError",  "terminated"};
  lua_State *L = options.L;
  int first = lua_gettop(L) + 1;
  bool any = false;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (int hook = 0; hook < HOOK_COUNT; hook++)
    any |= option_function(hook <= HOOK_FINALIZE ? factory : options, NAMES[hook]);
  config->has_init =
      !lua_isnil(L, first + HOOK_INIT) || embedding_sets_up_workers(blueprint->embedding);
  config->has_finalize = !lua_isnil(L, first + HOOK_FINALIZE);
  blueprint->has_hooks = any;
  blueprint->has_on_error = !lua_isnil(L, first + HOOK_ERROR);
  if (any)
    blueprint->hooks =
        encode_message(L, context, first, HOOK_COUNT,
                       &(Roots){.names = NAMES, .changes = CHANGES_LAST, .called = HOOK_COUNT});
  if (option_function(options, NAMES[HOOK_COUNT]))
    blueprint->terminated =
        encode_message(L, context, lua_gettop(L), 1,
                       &(Roots){.names = NAMES + HOOK_COUNT, .changes = CHANGES_LAST, .called = 1});
  config->has_terminated_hook = blueprint->terminated != NULL;
}

static void read_switches(PoolConfig *config, Options options, Options factory) {
  option_boolean(factory, "daemon", &config->daemon);
  option_boolean(options, "metrics", &config->metrics);
  option_boolean(options, "manual", &config->manual);
  option_boolean(options, "spin", &config->spin);
  option_boolean(options, "continueExistingPeriodicTasksAfterShutdown", &config->keeps_periodic);
  option_boolean(options, "executeExistingDelayedTasksAfterShutdown", &config->keeps_delayed);
}

static void read_checks(Options options, Blueprint *blueprint) {
  const char *variable = getenv("EXECUTORS_CHECKS");
  blueprint->has_checks = variable && variable[0] && strcmp(variable, "0") != 0;
  option_boolean(options, "checks", &blueprint->has_checks);
}

static void check_sizes(lua_State *L, Plan *plan, unsigned given) {
  Sizing *sizing = &plan->settings.sizing;
  if (plan->takes_sizes && !(given & SET_CORE)) raise_mistake(L, "missing option 'corePoolSize'");
  if (plan->takes_sizes && !(given & SET_MAX)) sizing->max = sizing->core;
  const char *problem = rules_check(sizing);
  if (problem) raise_mistake(L, "%s", problem);
}

void plan_read(Plan *plan, Options options, Context *context) {
  lua_State *L = options.L;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  Blueprint *blueprint = blueprint_new(L, context, warnings_are_on(context));
  plan->config.blueprint = &blueprint->object;
  unsigned given = policy_read_sizing(options, context, &plan->settings.sizing);
  read_queue(plan, options, context, blueprint);
  if (option_push(options, "handler")) {
    plan->handler = lua_gettop(L);
    policy_read_handler(options, context, &plan->settings);
  }
  Options factory = open_factory(options);
  read_name(plan, factory);
  read_libraries(factory, blueprint);
  read_limits(plan, factory, blueprint);
  option_boolean(factory, "confined", &blueprint->is_confined);
  policy_check_handler(L, blueprint, &plan->settings);
  read_switches(&plan->config, options, factory);
  option_boolean(options, "growFirst", &plan->settings.sizing.grows_first);
  read_checks(options, blueprint);
  check_sizes(L, plan, given);
  if (blueprint->is_confined && blueprint->memory_limit &&
      !(blueprint->account = account_new(NULL)))
    raise_no_memory(L);
  read_hooks(options, factory, context, blueprint, &plan->config);
}

/* A manual pool that a manual pool's task makes is run by the same `poll`. */
TaskSet *plan_owner_of_manual_pools(lua_State *L, Context *context) {
  const Pool *own = context->own_pool;
  return own && own->config.manual ? member_of(own)->owner : completions_of(L, context);
}

int plan_build(lua_State *L, Context *context, const Plan *plan) {
  context_check_unconfined(L, context, "make a pool");
  ctrl_c_watch(L, context);
  PoolGroup *group = context_group(L, context);
  if (execution_of(context)->ctrl_c.is_watched && !group->simulation) group->is_stand_alone = true;
  if (!group->mailbox) {
    TaskSet *completions = completions_of(L, context);
    if (!(group->mailbox = mailbox_new(completions))) return raise_no_memory(L);
  }
  bool is_manual = plan->config.manual || pools_are_all_manual();
  TaskSet *owner = is_manual ? plan_owner_of_manual_pools(L, context) : NULL;
  Handle *handle = handle_new(L, context, KIND_POOL);
  handle_fill(L, handle, pools_new(group, plan->config, &plan->settings, owner));
  handle_intern(L, context);
  if (plan->handler) policy_keep_handler(L, -1, plan->handler);
  if (plan->priority) {
    lua_pushvalue(L, plan->priority);
    lua_setiuservalue(L, -2, POOL_PRIORITY);
  }
  return 1;
}

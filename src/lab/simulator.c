/*
 * Feeds a workload to a model. A Lua handler is not called from here: `run` returns the rejected
 * task, and executors.lab.virtual calls the handler, which acts through the other methods.
 */
#include "lab/simulator.h"

#include "lab/fields.h"
#include "lab/model.h"
#include "lab/workload.h"

#include <math.h>
#include <string.h>

#define SIMULATION_TYPE "executors.lab.simulation"

/* A simulation's user values, and where `run` keeps them on its stack. */
enum { PLAN_VALUE = 1, PRIORITY_VALUE };
enum { PLAN = 3, PRIORITY_FIELD };

typedef enum { ABORT, DISCARD, DISCARD_OLDEST, CALLER_RUNS, BLOCK, CUSTOM } Policy;

typedef struct {
  Model model;
  Workload workload;
  Policy policy;
  ModelTask task; /* the one being submitted */
  double priority;
} LabSimulation;

static LabSimulation *check_simulation(lua_State *L) {
  return luaL_checkudata(L, 1, SIMULATION_TYPE);
}

static void raise_failure(lua_State *L, const LabSimulation *simulation) {
  if (!simulation->model.failure) return;
  lua_pushstring(L, simulation->model.failure);
  lua_error(L);
}

static size_t size_or_unlimited(double number) {
  return number >= 0 && number < (double)SIZE_MAX ? (size_t)number : SIZE_MAX;
}

static int worker_count(double number) { return (int)fmax(fmin(number, WORKERS_UNLIMITED), -1); }

/* `pool` is the index of a result of executors.internal.describe. */
static Sizing check_sizing(lua_State *L, int pool) {
  Sizing sizing = {.core = worker_count(field_number(L, pool, "corePoolSize")),
                   .max = worker_count(field_number(L, pool, "maximumPoolSize")),
                   .capacity = size_or_unlimited(field_number(L, pool, "queueCapacity")),
                   .keep_alive = nanos_from_seconds(field_number(L, pool, "keepAliveTime"))};
  lua_getfield(L, pool, "allowCoreThreadTimeOut");
  sizing.core_times_out = lua_toboolean(L, -1);
  lua_getfield(L, pool, "growFirst");
  sizing.grows_first = lua_toboolean(L, -1);
  lua_pop(L, 2);
  if (rules_check(&sizing)) luaL_error(L, "%s", rules_check(&sizing));
  return sizing;
}

static Policy check_policy(lua_State *L, int pool) {
  static const char *const NAMES[] = {"abort",      "discard", "discardOldest",
                                      "callerRuns", "block",   NULL};
  bool custom = lua_getfield(L, pool, "handler") != LUA_TSTRING;
  lua_pop(L, 1);
  return custom ? CUSTOM : (Policy)field_option(L, pool, "handler", NAMES);
}

static int push_arguments(lua_State *L, ModelTask task) {
  lua_pushnumber(L, nanos_to_seconds(task.service));
  lua_pushinteger(L, task.number);
  return 2;
}

static double priority_of(lua_State *L, ModelTask task) {
  if (lua_isnil(L, PRIORITY_FIELD)) return 0;
  lua_pushvalue(L, PRIORITY_FIELD);
  lua_call(L, push_arguments(L, task), 1);
  double priority = lua_tonumber(L, -1);
  if (lua_type(L, -1) != LUA_TNUMBER || isnan(priority)) {
    lua_pushfstring(L, "workQueue.priority must return a number, got %s",
                    luaL_tolstring(L, -1, NULL));
    lua_error(L);
  }
  lua_pop(L, 1);
  return priority;
}

static bool offer_to_model(LabSimulation *simulation) {
  return model_offer(&simulation->model, simulation->task, simulation->priority);
}

/* False if the task is left to a Lua handler. */
static bool submit_to_model(LabSimulation *simulation) {
  Model *model = &simulation->model;
  if (simulation->policy == BLOCK) model_wait_for_room(model);
  if (offer_to_model(simulation)) return true;
  model_count_rejection(model);
  if (simulation->policy == CALLER_RUNS) model_run_in_caller(model, simulation->task);
  while (simulation->policy == DISCARD_OLDEST && model->backlog.size > 0) {
    backlog_take(&model->backlog, 0);
    if (offer_to_model(simulation)) break;
  }
  return simulation->policy != CUSTOM;
}

/*
 * simulation:run(count) submits up to `count` tasks. It returns "more" and the time, "done", or
 * "rejected" and the task's arguments.
 */
static int run_simulation(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  Model *model = &simulation->model;
  ModelTask *task = &simulation->task;
  lua_Integer count = luaL_checkinteger(L, 2);
  lua_settop(L, 2);
  lua_getiuservalue(L, 1, PLAN_VALUE);
  lua_getiuservalue(L, 1, PRIORITY_VALUE);
  for (; count > 0; count--) {
    raise_failure(L, simulation);
    if (!workload_next(&simulation->workload, L, PLAN, task)) {
      lua_pushliteral(L, "done");
      return 1;
    }
    simulation->priority = priority_of(L, *task);
    model_advance(model, task->arrival);
    histogram_record(&model->tally.producer_delay, model->now - task->arrival);
    if (!submit_to_model(simulation)) {
      lua_pushliteral(L, "rejected");
      return 1 + push_arguments(L, *task);
    }
  }
  lua_pushliteral(L, "more");
  lua_pushnumber(L, nanos_to_seconds(task->arrival));
  return 2;
}

/* simulation:resubmit() returns false if the rejected task is left to a Lua handler again. */
static int resubmit(lua_State *L) {
  lua_pushboolean(L, submit_to_model(check_simulation(L)));
  return 1;
}

static int run_in_caller(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  model_run_in_caller(&simulation->model, simulation->task);
  return 0;
}

static int pass_time(lua_State *L) {
  Model *model = &check_simulation(L)->model;
  model_advance(model, nanos_add(model->now, nanos_from_seconds(luaL_checknumber(L, 2))));
  return 0;
}

static int configure_model(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  simulation->policy = check_policy(L, 2);
  model_resize(&simulation->model, check_sizing(L, 2));
  return 0;
}

/* simulation:queued() lists the queued tasks' arguments, next to run first. */
static int queued(lua_State *L) {
  Backlog *backlog = &check_simulation(L)->model.backlog;
  backlog_sort(backlog);
  lua_newtable(L);
  for (size_t i = 0; i < backlog->size; i++) {
    lua_createtable(L, 0, 2);
    field_set_number(L, "service", nanos_to_seconds(backlog_at(backlog, i).service));
    field_set_integer(L, "number", backlog_at(backlog, i).number);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

/* simulation:remove(number) returns whether that task was queued. */
static int remove_queued(lua_State *L) {
  Backlog *backlog = &check_simulation(L)->model.backlog;
  lua_Integer number = luaL_checkinteger(L, 2);
  size_t position = 0;
  while (position < backlog->size && backlog_at(backlog, position).number != number) position++;
  lua_pushboolean(L, position < backlog->size);
  if (position < backlog->size) backlog_take(backlog, position);
  return 1;
}

/* simulation:stats() returns the counts of getStats, and the time. */
static int stats(lua_State *L) {
  const Model *model = &check_simulation(L)->model;
  int64_t completed = model->completed - model->caller_ran;
  int active = model->workers - model->idle;
  lua_createtable(L, 0, 8);
  field_set_integer(L, "poolSize", model->workers);
  field_set_integer(L, "activeCount", active);
  field_set_integer(L, "largestPoolSize", model->largest);
  field_set_integer(L, "queueSize", (lua_Integer)model->backlog.size);
  field_set_integer(L, "taskCount", completed + active + (lua_Integer)model->backlog.size);
  field_set_integer(L, "completedTaskCount", completed);
  field_set_integer(L, "rejectedCount", model->rejected);
  field_set_integer(L, "stuckCount", 0);
  lua_pushnumber(L, nanos_to_seconds(model->now));
  return 2;
}

/* simulation:finish() lets the accepted tasks end, and returns the result. */
static int finish_simulation(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  Model *model = &simulation->model;
  model_advance(model, model->tally.duration);
  model_drain(model);
  raise_failure(L, simulation);
  tally_push(&model->tally, L);
  field_set_integer(L, "submitted", simulation->workload.count);
  field_set_integer(L, "completed", model->completed);
  field_set_integer(L, "rejected", model->rejected);
  field_set_integer(L, "callerRan", model->caller_ran);
  field_set_integer(L, "largestPoolSize", model->largest);
  field_set_integer(L, "largestQueueSize", (lua_Integer)model->largest_queue);
  field_set_number(L, "offeredLoad",
                   simulation->workload.total_service / simulation->workload.duration);
  field_set_number(L, "elapsed", nanos_to_seconds(model->now));
  return 1;
}

static int release_simulation(lua_State *L) {
  model_free(&check_simulation(L)->model);
  return 0;
}

/* new(plan, pool) */
static int new_simulation(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TTABLE);
  LabSimulation *simulation = lua_newuserdatauv(L, sizeof *simulation, 2);
  memset(simulation, 0, sizeof *simulation);
  luaL_setmetatable(L, SIMULATION_TYPE);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, PLAN_VALUE);
  bool by_priority = lua_getfield(L, 2, "priority") != LUA_TNIL;
  lua_setiuservalue(L, -2, PRIORITY_VALUE);
  workload_init(&simulation->workload, L, 1);
  simulation->policy = check_policy(L, 2);
  double cores = field_number(L, 1, "cores");
  model_init(&simulation->model, check_sizing(L, 2),
             cores >= 1 ? size_or_unlimited(cores) : SIZE_MAX, by_priority,
             nanos_from_seconds(simulation->workload.duration));
  return 1;
}

static int iterate_arrivals(lua_State *L) {
  ModelTask task;
  Workload *workload = lua_touserdata(L, lua_upvalueindex(2));
  if (!workload_next(workload, L, lua_upvalueindex(1), &task)) return 0;
  lua_pushnumber(L, nanos_to_seconds(task.arrival));
  return 1 + push_arguments(L, task);
}

/* for arrival, service, number in tasks(plan): the very tasks that a simulation would get. */
static int tasks(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  workload_init(lua_newuserdatauv(L, sizeof(Workload), 0), L, 1);
  lua_pushcclosure(L, iterate_arrivals, 2);
  return 1;
}

/* The processor time of the calling thread, where os.clock gives the whole process's. */
static int thread_clock(lua_State *L) {
  lua_pushnumber(L, nanos_to_seconds(clock_thread_time()));
  return 1;
}

int simulator_open(lua_State *L) {
  static const luaL_Reg METHODS[] = {{"run", run_simulation},        {"resubmit", resubmit},
                                     {"runInCaller", run_in_caller}, {"sleep", pass_time},
                                     {"configure", configure_model}, {"queued", queued},
                                     {"remove", remove_queued},      {"stats", stats},
                                     {"finish", finish_simulation},  {NULL, NULL}};
  static const luaL_Reg METAMETHODS[] = {
      {"__gc", release_simulation}, {"__close", release_simulation}, {NULL, NULL}};
  static const luaL_Reg FUNCTIONS[] = {{"new", new_simulation},
                                       {"tasks", tasks},
                                       {"tally", tally_new},
                                       {"threadClock", thread_clock},
                                       {NULL, NULL}};
  luaL_newmetatable(L, SIMULATION_TYPE);
  luaL_setfuncs(L, METAMETHODS, 0);
  luaL_newlib(L, METHODS);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, FUNCTIONS);
  return 1;
}

/* The private module executors.lab.simulator, on which executors.lab is built. Any state. */
/*
 * Feeds traffic to a model. A Lua handler is not called from here: `run` returns the rejected
 * task, and executors.lab.virtual calls the handler, which acts through the other methods.
 */

#include "executors.h"
#include "lab/clients.h"
#include "lab/columns.h"
#include "lab/fields.h"
#include "lab/model.h"
#include "lab/workload.h"
#include "platform/memory.h"

#include <math.h>
#include <string.h>

#define SIMULATION_TYPE "executors.lab.simulation"

/* A simulation's user values, and where `run` keeps them on its stack. */
enum { PLAN_VALUE = 1, PRIORITY_VALUE };
enum { PLAN = 3, PRIORITY_FIELD };

typedef enum { ABORT, DISCARD, DISCARD_OLDEST, CALLER_RUNS, BLOCK, CUSTOM } Policy;

typedef struct {
  Model model;
  Policy policy;
  uint32_t base_limiter; /* the pool's own innermost, or 0 */
  ModelTask *task;       /* the one being submitted, until the pool or the caller takes it */
  Link evicted;          /* during that submission; their clients hear of it afterwards */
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
  sizing.core_times_out = field_is_set(L, pool, "allowCoreThreadTimeOut");
  sizing.grows_first = field_is_set(L, pool, "growFirst");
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

static int push_arguments(lua_State *L, const ModelTask *task) {
  lua_pushnumber(L, nanos_to_seconds(task->demand.service));
  lua_pushinteger(L, task->demand.number);
  return 2;
}

static double priority_of(lua_State *L, const ModelTask *task) {
  if (!isnan(task->demand.marks.priority)) return task->demand.marks.priority;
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

/*
 * False if the task is left to a Lua handler. A caller may not run a task with limits, so it waits.
 */
static bool submit_to_model(LabSimulation *simulation) {
  Model *model = &simulation->model;
  ModelTask *task = simulation->task, *oldest = NULL;
  Policy policy = simulation->policy;
  if (policy == BLOCK || (policy == CALLER_RUNS && model_is_limited(task)))
    model_wait_for_room(model, task);
  bool is_accepted = model_offer(model, task);
  if (!is_accepted) model_count_rejection(model);
  if (!is_accepted && policy == CALLER_RUNS) model_run_in_caller(model, task);
  if (!is_accepted && policy == DISCARD_OLDEST) oldest = model_replace_oldest(model, task);
  if (oldest) list_append(&simulation->evicted, &oldest->link);
  if (is_accepted || oldest || policy == CALLER_RUNS) simulation->task = NULL;
  return is_accepted || policy != CUSTOM;
}

static void end_submission(lua_State *L, LabSimulation *simulation) {
  Model *model = &simulation->model;
  if (simulation->task) list_append(&simulation->evicted, &simulation->task->link);
  simulation->task = NULL;
  for (Link *link; (link = list_pop(&simulation->evicted));)
    traffic_note_drop(&model->traffic, L, model_task_at(link), model->now, false);
}

/* Lets time pass until the clients' next step. False if they have none left. */
static bool reach_next_step(lua_State *L, Model *model) {
  Nanos due;
  while ((due = traffic_due(&model->traffic, L, PLAN)) != NEVER &&
         model_step(model, nanos_max(due, model->now)))
    continue;
  if (due != NEVER) model_advance(model, due);
  return due != NEVER;
}

/*
 * simulation:run(count) takes up to `count` steps of the clients. It returns "more", the time and
 * how many demands there have been; "done"; or "rejected", the task's arguments and whether it has
 * limits.
 */
static int run_simulation(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  Model *model = &simulation->model;
  lua_Integer count = luaL_checkinteger(L, 2);
  lua_settop(L, 2);
  lua_getiuservalue(L, 1, PLAN_VALUE);
  lua_getiuservalue(L, 1, PRIORITY_VALUE);
  for (ModelTask *task; count > 0; count--) {
    raise_failure(L, simulation);
    end_submission(L, simulation);
    if (!reach_next_step(L, model)) {
      lua_pushliteral(L, "done");
      return 1;
    }
    TrafficStep step = traffic_step(&model->traffic, L, model->now, &task);
    if (step == TRAFFIC_WITHDRAW && model_remove(model, task))
      list_append(&simulation->evicted, &task->link);
    if (step != TRAFFIC_SEND) continue;
    if (!task->demand.marks.limiter) task->demand.marks.limiter = simulation->base_limiter;
    task->demand.marks.priority = priority_of(L, task);
    simulation->task = task;
    if (submit_to_model(simulation)) continue;
    lua_pushliteral(L, "rejected");
    push_arguments(L, task);
    lua_pushboolean(L, model_is_limited(task));
    return 4;
  }
  lua_pushliteral(L, "more");
  lua_pushnumber(L, nanos_to_seconds(model->now));
  lua_pushinteger(L, model->traffic.workload.count);
  return 3;
}

static LabSimulation *check_in_submission(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  luaL_argcheck(L, simulation->task, 1, "no task is being submitted");
  return simulation;
}

/* simulation:resubmit() returns false if the rejected task is left to a Lua handler again. */
static int resubmit(lua_State *L) {
  lua_pushboolean(L, submit_to_model(check_in_submission(L)));
  return 1;
}

static int run_in_caller(lua_State *L) {
  LabSimulation *simulation = check_in_submission(L);
  model_run_in_caller(&simulation->model, simulation->task);
  simulation->task = NULL;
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
  Model *model = &check_simulation(L)->model;
  backlog_sort(&model->backlog);
  lua_newtable(L);
  lua_Integer count = 0;
  for (const ModelTask *task = NULL; (task = model_next_waiting(model, task));) {
    lua_createtable(L, 0, 3);
    field_set_number(L, "service", nanos_to_seconds(task->demand.service));
    field_set_integer(L, "number", task->demand.number);
    field_set_integer(L, "attempt", task->attempt);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

/* simulation:remove(number [, attempt]) returns whether that task was queued. */
static int remove_queued(lua_State *L) {
  LabSimulation *simulation = check_simulation(L);
  lua_Integer number = luaL_checkinteger(L, 2), attempt = luaL_optinteger(L, 3, 0);
  ModelTask *task = model_next_waiting(&simulation->model, NULL);
  while (task && (task->demand.number != number ||
                  (attempt ? task->attempt != attempt : !task->is_awaited)))
    task = model_next_waiting(&simulation->model, task);
  bool is_removed = task && model_remove(&simulation->model, task);
  if (is_removed) list_append(&simulation->evicted, &task->link);
  lua_pushboolean(L, is_removed);
  return 1;
}

/* simulation:stats() returns the counts of getStats, and the time. */
static int stats(lua_State *L) {
  const Model *model = &check_simulation(L)->model;
  int64_t completed = model->completed;
  lua_Integer waiting = (lua_Integer)model->backlog.size + (lua_Integer)model->holds.count;
  int active = model->workers - model->idle;
  lua_createtable(L, 0, 8);
  field_set_integer(L, "poolSize", model->workers);
  field_set_integer(L, "activeCount", active);
  field_set_integer(L, "largestPoolSize", model->largest);
  field_set_integer(L, "queueSize", waiting);
  field_set_integer(L, "taskCount", completed + active + waiting);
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
  traffic_push_result(&model->traffic, L);
  field_set_integer(L, "rejected", model->rejected);
  field_set_integer(L, "largestPoolSize", model->largest);
  field_set_integer(L, "largestQueueSize", (lua_Integer)model->largest_queue);
  field_set_number(L, "elapsed", nanos_to_seconds(model->now));
  return 1;
}

static int release_simulation(lua_State *L) {
  model_free(&check_simulation(L)->model);
  return 0;
}

/* From the list at that index, which executors.lab.limits has made. */
static void read_model_limiters(lua_State *L, int list, LabSimulation *simulation) {
  size_t count = (size_t)lua_rawlen(L, list);
  Limiter *all = simulation->model.limiters = memory_alloc((count + 1) * sizeof *all);
  if (!all) raise_no_memory(L);
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, list, (lua_Integer)i + 1);
    double rate = field_number(L, -1, "rate");
    size_t outer = (size_t)field_number(L, -1, "outer");
    limiter_init(&all[i], outer ? &all[outer - 1] : NULL,
                 rate > 0 ? 1 : size_or_unlimited(field_number(L, -1, "maxConcurrent")),
                 rate > 0 ? nanos_from_seconds(1 / rate) : 0);
  }
  simulation->base_limiter = (uint32_t)field_number(L, list, "base");
}

/* new(plan, pool, limiters) */
static int new_simulation(lua_State *L) {
  static const char *const QUEUES[] = {"priority", "linked", "array", "synchronous", NULL};
  static const luaL_Reg METHODS[] = {{"run", run_simulation},        {"resubmit", resubmit},
                                     {"runInCaller", run_in_caller}, {"sleep", pass_time},
                                     {"configure", configure_model}, {"queued", queued},
                                     {"remove", remove_queued},      {"stats", stats},
                                     {"finish", finish_simulation},  {NULL, NULL}};
  for (int i = 1; i <= 3; i++) luaL_checktype(L, i, LUA_TTABLE);
  LabSimulation *simulation = lua_newuserdatauv(L, sizeof *simulation, 2);
  Model *model = &((LabSimulation *)memset(simulation, 0, sizeof *simulation))->model;
  field_give_type(L, SIMULATION_TYPE, METHODS, release_simulation);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, PLAN_VALUE);
  lua_getfield(L, 2, "priority");
  lua_setiuservalue(L, -2, PRIORITY_VALUE);
  list_init(&simulation->evicted);
  simulation->policy = check_policy(L, 2);
  double cores = field_number(L, 1, "cores");
  model_init(model, check_sizing(L, 2), cores >= 1 ? size_or_unlimited(cores) : SIZE_MAX,
             field_option(L, 2, "queueType", QUEUES) == 0,
             nanos_from_seconds(field_number(L, 1, "duration")));
  traffic_init(&model->traffic, L, 1, &model->tally);
  read_model_limiters(L, 3, simulation);
  return 1;
}

EXECUTORS_API int luaopen_executors_lab_simulator(lua_State *L) {
  luaL_checkversion(L);
  static const luaL_Reg FUNCTIONS[] = {{"new", new_simulation},
                                       {"clients", clients_new},
                                       {"tally", tally_new},
                                       {"rows", columns_rows},
                                       {"sortedOrder", columns_order},
                                       {"pack", columns_pack},
                                       {NULL, NULL}};
  luaL_newlib(L, FUNCTIONS);
  return 1;
}

#include "lua_api/arguments.h"

#include <string.h>

#include "driver/group.h"
#include "driver/pools.h"
#include "scheduler/inspect.h"
#include "tracing/trace.h"
#include "worker/blocking.h"
#include "worker/ctrl_c.h"
#include "worker/dump.h"
#include "worker/failure.h"
#include "worker/interrupt.h"
#include "worker/job.h"

/* ---- Dump ---- */

static int list_running_tasks(lua_State *L) {
  context_check_unconfined(L, context_of(L), "look at other pools");
  context_group(L, context_of(L));
  dump_push_tasks(L, context_of(L));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg DUMP_FUNCTIONS[] = {{"runningTasks", list_running_tasks}, {0}};

/* ---- Tracing ---- */

int tracing_start(lua_State *L) {
  context_check_unconfined(L, context_of(L), "trace");
  luaL_argcheck(L, lua_isnoneornil(L, 1), 1, "it takes none; the path goes to stopTrace");
  TraceResult result = trace_start();
  if (result == TRACE_ALREADY_ON)
    return raise_mistake(L, "a trace is already running; call stopTrace first");
  if (result == TRACE_NO_MEMORY) return raise_mistake(L, "not enough memory");
  return 0;
}

int tracing_stop(lua_State *L) {
  size_t length;
  context_check_unconfined(L, context_of(L), "trace");
  luaL_checktype(L, 1, LUA_TSTRING);
  const char *path = lua_tolstring(L, 1, &length);
  luaL_argcheck(L, strlen(path) == length, 1, "the path contains a zero byte");
  TraceCounts counts;
  TraceResult result = trace_stop(path, &counts);
  if (result == TRACE_NOT_ON) return raise_mistake(L, "no trace is running; call startTrace first");
  if (result == TRACE_CANNOT_WRITE) {
    luaL_fileresult(L, 0, path);
    return raise_mistake(L, "cannot write the trace, which keeps running: %s", lua_tostring(L, -2));
  }
  lua_pushinteger(L, (lua_Integer)counts.events);
  lua_pushinteger(L, (lua_Integer)counts.dropped);
  return 2;
}

/* ---- Simulate ---- */

/* The simulation has pools and completions of its own. The state's are kept here meanwhile. */
typedef struct Simulating {
  Simulation *simulation;
  lua_State *coroutine;
  PoolGroup *group;
  TaskSet *completions;
  int watches; /* the registry reference of TABLE_WATCHES */
} Simulating;

static void enter_simulation(lua_State *L, Context *context, Simulating *simulating,
                             uint64_t seed) {
  lua_pushboolean(L, false);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &SIMULATED_DEADLOCK_KEY);
  *simulating = (Simulating){simulation_begin(seed), L, context->group, context->completions,
                             *context_reference(context, TABLE_WATCHES)};
  if (!simulating->simulation) raise_no_memory(L);
  context->group = NULL;
  context->completions = NULL;
  *context_reference(context, TABLE_WATCHES) = context->empty_table;
  api_of(context)->simulating = simulating;
}

/* In a forked child the simulation's threads are gone, and there is nothing to wait for. */
static void leave_simulation(Context *context, bool abruptly) {
  const Simulating *simulating = api_of(context)->simulating;
  api_of(context)->simulating = NULL;
  if (simulation_current() != simulating->simulation) return;
  if (context->completions) task_set_close(context->completions);
  if (context->group) group_close(context->group, abruptly, NULL);
  simulation_end(simulating->simulation);
  object_release(context->completions);
  object_release(context->group);
  context->group = simulating->group;
  context->completions = simulating->completions;
  *context_reference(context, TABLE_WATCHES) = simulating->watches;
}

static uint64_t check_seed(lua_State *L) {
  lua_Integer seed = 1;
  lua_settop(L, 2);
  option_integer(options_open(L, 2, "", "seed"), "seed", LUA_MININTEGER, LUA_MAXINTEGER, &seed);
  lua_settop(L, 1);
  return (uint64_t)seed;
}

int simulate_call(lua_State *L) {
  Context *context = context_of(L);
  Simulating simulating;
  check_callable(L, 1);
  uint64_t seed = check_seed(L);
  context_check_open(L, context);
  if (virtual_current()) return raise_mistake(L, "simulate cannot be called inside a simulation");
  if (worker_current()) return raise_mistake(L, "simulate cannot be called in a task or a hook");
  ctrl_c_watch(L, context);
  enter_simulation(L, context, &simulating, seed);
  int status = compat_pcall(L, 0, LUA_MULTRET, 0);
  int watches = *context_reference(context, TABLE_WATCHES);
  leave_simulation(context, ctrl_c_is_unhandled(context));
  luaL_checkstack(L, 2, "too many results");
  if (watches != *context_reference(context, TABLE_WATCHES) && watches != context->empty_table)
    luaL_unref(L, LUA_REGISTRYINDEX, watches);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &SIMULATED_DEADLOCK_KEY) == LUA_TTABLE) return lua_error(L);
  lua_pop(L, 1);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

void simulate_abandon(Context *context, lua_State *waiting) {
  const Simulating *simulating = api_of(context)->simulating;
  if (simulating &&
      (!waiting || call_is_abandoned(context, waiting, simulating->coroutine, simulate_call)))
    leave_simulation(context, ctrl_c_is_unhandled(context));
}

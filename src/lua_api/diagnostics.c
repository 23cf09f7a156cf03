#include "lua_api/diagnostics.h"

#include <string.h>

#include "driver/closing.h"
#include "driver/group.h"
#include "lua_api/arguments.h"
#include "scheduler/inspect.h"
#include "tracing/trace.h"
#include "worker/blocking.h"
#include "worker/ctrl_c.h"
#include "worker/failure.h"
#include "worker/interrupt.h"
#include "worker/job.h"

/* ---- Dump ---- */

typedef struct DumpedTask {
  struct DumpedTask *next;
  Task *task;      /* retained */
  Future *awaited; /* retained, or NULL */
  const char *state;
  Nanos age;
  char thread[POOL_NAME_LIMIT + 16];
  char traceback[]; /* empty if there is none */
} DumpedTask;

typedef struct {
  Object object;
  DumpedTask *first, **end;
  bool is_incomplete;
} DumpedTasks;

static void findings_clear(Object *object) {
  for (DumpedTask *finding = ((DumpedTasks *)object)->first, *next; finding; finding = next) {
    next = finding->next;
    object_release(finding->task);
    object_release(finding->awaited);
    memory_free(finding);
  }
}

static const Wait *wait_of(const Run *run) {
  return run->worker->active == run ? run->worker->waiting : NULL;
}

static const char *state_name_of(const Sighting *sighting) {
  if (sighting->is_suspended) return "suspended";
  if (!sighting->run) return "in a C call";
  return wait_of(sighting->run) ? "waiting" : "running";
}

static Future *awaited_in(const Sighting *sighting) {
  const Run *run = sighting->run;
  if (run && sighting->is_suspended) return run->suspension.awaited;
  return run && wait_of(run) ? wait_of(run)->future : NULL;
}

static void add_finding(const Sighting *sighting, void *argument) {
  DumpedTasks *findings = argument;
  const Job *job = sighting->run ? sighting->run->job : NULL;
  char traceback[TRACEBACK_SIZE] = "";
  if (job && job->running) traceback_write(job->running, traceback);
  size_t size = strlen(traceback) + 1;
  DumpedTask *finding = memory_alloc(sizeof *finding + size);
  findings->is_incomplete |= !finding;
  if (!finding) return;
  *finding = (DumpedTask){.task = object_retain(sighting->task),
                          .awaited = object_retain(awaited_in(sighting)),
                          .state = state_name_of(sighting),
                          .age = nanos_max(clock_coarse() - sighting->claimed_at, 0)};
  memcpy(finding->thread, sighting->worker_name, sizeof finding->thread);
  memcpy(finding->traceback, traceback, size);
  *findings->end = finding;
  findings->end = &finding->next;
}

/* Pushes a box, to be closed, that owns them. */
static DumpedTasks *push_findings(lua_State *L, Context *context) {
  static const ObjectType FINDINGS = {KIND_OPAQUE, true, .clear = findings_clear};
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  DumpedTasks *findings = handle_fill(L, box, object_new(&FINDINGS, sizeof *findings));
  findings->end = &findings->first;
  lua_toclose(L, -1);
  return findings;
}

static void inspect_into(DumpedTasks *findings, Pool *pool, const Task *task) {
  if (!pool->config.only_times &&
      !pool_inspect(pool, task, group_of(pool)->simulation != NULL, add_finding, findings))
    findings->is_incomplete = true;
}

void dump_push_traceback(lua_State *L, Context *context, Task *task) {
  DumpedTasks *findings = push_findings(L, context);
  Pool *pool = future_home(&task->future);
  inspect_into(findings, pool, task);
  object_release(pool);
  if (findings->is_incomplete) raise_no_memory(L);
  const DumpedTask *found = findings->first;
  lua_pushstring(L, found && found->traceback[0] ? found->traceback : NULL);
}

static void push_finding(lua_State *L, Context *context, const DumpedTask *finding) {
  const Blob *name = task_options(finding->task)->name;
  lua_createtable(L, 0, 8);
  handle_push(L, context, finding->task);
  lua_setfield(L, -2, "future");
  if (name) lua_pushlstring(L, name->bytes, name->size), lua_setfield(L, -2, "name");
  if (finding->awaited) handle_push(L, context, finding->awaited), lua_setfield(L, -2, "waitsFor");
  lua_pushstring(L, finding->thread);
  lua_setfield(L, -2, "thread");
  lua_pushstring(L, finding->state);
  lua_setfield(L, -2, "state");
  lua_pushnumber(L, nanos_to_seconds(finding->age));
  lua_setfield(L, -2, "age");
  lua_pushstring(L, finding->traceback[0] ? finding->traceback : NULL);
  lua_setfield(L, -2, "traceback");
}

/* () -> a list of the running and suspended tasks of every pool that closes with this state's */
static int list_running_tasks(lua_State *L) {
  Context *context = context_of(L);
  context_check_unconfined(L, context, "look at other pools");
  PoolGroup *group = context_group(L, context);
  DumpedTasks *findings = push_findings(L, context);
  uint64_t last = 0; /* the walk begins again when a pool leaves the group */
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));) {
    if (member_of(pool)->number <= last) continue;
    last = member_of(pool)->number;
    inspect_into(findings, pool, NULL);
  }
  if (findings->is_incomplete) return raise_no_memory(L);
  lua_newtable(L);
  lua_Integer count = 0;
  for (const DumpedTask *finding = findings->first; finding; finding = finding->next) {
    push_finding(L, context, finding);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg DUMP_FUNCTIONS[] = {{"runningTasks", list_running_tasks}, {0}};

/* ---- Tracing ---- */

int tracing_start(lua_State *L) {
  context_check_unconfined(L, context_of(L), "trace");
  luaL_argcheck(L, lua_isnoneornil(L, 1), 1, "it takes none; the path goes to stopTrace");
  TraceResult result = trace_start();
  if (result == TRACE_ALREADY_ON)
    return luaL_error(L, "a trace is already running; call stopTrace first");
  if (result == TRACE_NO_MEMORY) return luaL_error(L, "not enough memory");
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
  if (result == TRACE_NOT_ON) return luaL_error(L, "no trace is running; call startTrace first");
  if (result == TRACE_CANNOT_WRITE) {
    luaL_fileresult(L, 0, path);
    return luaL_error(L, "cannot write the trace, which keeps running: %s", lua_tostring(L, -2));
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
  CompletionQueue *completions;
  int watches; /* the registry reference of TABLE_WATCHES */
} Simulating;

static void enter_simulation(lua_State *L, Context *context, Simulating *simulating,
                             uint64_t seed) {
  lua_pushboolean(L, false);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &STALEMATE_KEY);
  *simulating = (Simulating){simulation_begin(seed), L, context->group, context->completions,
                             context->tables[TABLE_WATCHES]};
  if (!simulating->simulation) raise_no_memory(L);
  context->group = NULL;
  context->completions = NULL;
  context->tables[TABLE_WATCHES] = context->empty_table;
  context->simulating = simulating;
}

/* In a forked child the simulation's threads are gone, and there is nothing to wait for. */
static void leave_simulation(Context *context, bool abruptly) {
  const Simulating *simulating = context->simulating;
  context->simulating = NULL;
  if (simulation_current() != simulating->simulation) return;
  if (context->completions) completions_close(context->completions);
  if (context->group) group_close(context->group, abruptly, NULL);
  simulation_end(simulating->simulation);
  object_release(context->completions);
  object_release(context->group);
  context->group = simulating->group;
  context->completions = simulating->completions;
  context->tables[TABLE_WATCHES] = simulating->watches;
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
  if (virtual_current()) return luaL_error(L, "simulate cannot be called inside a simulation");
  if (worker_current()) return luaL_error(L, "simulate cannot be called in a task or a hook");
  ctrl_c_watch(L, context);
  enter_simulation(L, context, &simulating, seed);
  int status = compat_pcall(L, 0, LUA_MULTRET, 0);
  int watches = context->tables[TABLE_WATCHES];
  leave_simulation(context, ctrl_c_is_unhandled(context));
  luaL_checkstack(L, 2, "too many results");
  if (watches != context->tables[TABLE_WATCHES] && watches != context->empty_table)
    luaL_unref(L, LUA_REGISTRYINDEX, watches);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &STALEMATE_KEY) == LUA_TTABLE) return lua_error(L);
  lua_pop(L, 1);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

/*
 * When a finalizer runs is not the seed's to say. An interrupt that came meanwhile is due at once.
 */
void simulate_switch_point(lua_State *L, Context *context) {
  if (lua_gc(L, LUA_GCISRUNNING) < 0) return;
  simulation_switch(simulation_current());
  if (context->job) job_switch(context->job, context->job->running);
}

void simulate_abandon(Context *context, lua_State *waiting) {
  const Simulating *simulating = context->simulating;
  if (simulating &&
      (!waiting || call_is_abandoned(context, waiting, simulating->coroutine, simulate_call)))
    leave_simulation(context, ctrl_c_is_unhandled(context));
}

#include "binding/dump.h"

#include "driver/group.h"
#include "runtime/job.h"
#include "runtime/traceback.h"
#include "scheduler/inspect.h"

#include <string.h>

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

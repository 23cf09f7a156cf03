#include "worker/dump.h"

#include <string.h>

#include "scheduler/inspect.h"
#include "state/error.h"
#include "state/handle.h"
#include "worker/failure.h"
#include "worker/job.h"

/* The error's `waiters` has them all. */
#define MOST_WAITERS_IN_MESSAGE 20

typedef struct DumpedTask {
  struct DumpedTask *next;
  Task *task;      /* retained; NULL for a hook */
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

/* A task also waits for what a guest on top of it is waiting for. */
static const Wait *wait_of(const Run *run) {
  if (!run) return NULL;
  return !run->wait && run->above && run->above->kind != RUN_ON_WORKER ? run->above->wait
                                                                       : run->wait;
}

static const char *state_name_of(const Sighting *sighting) {
  const Wait *wait = wait_of(sighting->run);
  if (sighting->is_suspended) return wait && wait_holds_worker(wait) ? "waiting" : "suspended";
  if (!sighting->run) return "in a C call";
  return wait ? "waiting" : "running";
}

static Future *awaited_in(const Sighting *sighting) {
  const Wait *wait = wait_of(sighting->run);
  return wait && wait->need.kind == NEED_FUTURE ? wait->need.subject : NULL;
}

/* A worker that has claimed a task but not started it may be in a hook. */
static const Job *job_sighted(const Sighting *sighting) {
  const Run *run = sighting->run;
  if (sighting->task && (!run || run->has_started)) return run ? run->job : NULL;
  const WorkerRuntime *runtime = sighting->worker ? sighting->worker->runtime : NULL;
  return runtime ? runtime->job : NULL;
}

static void add_finding(const Sighting *sighting, void *argument) {
  DumpedTasks *findings = argument;
  const Job *job = job_sighted(sighting);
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

/* Pushes a box that owns a new list of findings, and marks the box to be closed. */
static DumpedTasks *push_findings(lua_State *L, Context *context) {
  static const ObjectType FINDINGS = {KIND_OPAQUE, .survives_fork = true, .clear = findings_clear};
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

static DumpedTasks *push_all_findings(lua_State *L, Context *context) {
  DumpedTasks *findings = push_findings(L, context);
  PoolGroup *group = context->group && !object_is_stale(context->group) ? context->group : NULL;
  uint64_t last = 0; /* the walk begins again when a pool leaves the group */
  for (Pool *pool = NULL; group && (pool = group_next_pool(group, pool));) {
    if (member_of(pool)->number <= last) continue;
    last = member_of(pool)->number;
    inspect_into(findings, pool, NULL);
  }
  if (findings->is_incomplete) raise_no_memory(L);
  return findings;
}

void dump_push_tasks(lua_State *L, Context *context) {
  const DumpedTask *finding = push_all_findings(L, context)->first;
  lua_newtable(L);
  for (lua_Integer count = 0; finding; finding = finding->next) {
    if (!finding->task) continue;
    push_finding(L, context, finding);
    lua_rawseti(L, -2, ++count);
  }
}

/* ---- The error for a deadlock ---- */

/* With the list of waiters and the message on top: appends to both. */
static void add_waiter(lua_State *L, const char *name, const char *thread, const char *traceback) {
  lua_Integer number = (lua_Integer)lua_rawlen(L, -2) + 1;
  lua_createtable(L, 0, 3);
  lua_pushstring(L, name);
  lua_setfield(L, -2, "name");
  lua_pushstring(L, thread);
  lua_setfield(L, -2, "thread");
  lua_pushstring(L, traceback);
  lua_setfield(L, -2, "traceback");
  lua_rawseti(L, -3, number);
  if (number > MOST_WAITERS_IN_MESSAGE) return;
  lua_pushfstring(L, "\n'%s' is waiting, with %s", name, traceback);
  lua_concat(L, 2);
}

/* A task without a name goes by its worker's, and so does a hook. */
void dump_push_deadlock(lua_State *L, Context *context) {
  char traceback[TRACEBACK_SIZE];
  traceback_write(L, traceback);
  const DumpedTask *finding = push_all_findings(L, context)->first;
  lua_newtable(L);
  lua_pushstring(L, virtual_current()
                        ? "deadlock: everything in the simulation is waiting for ever"
                        : "deadlock: the script and all its tasks are waiting for ever");
  add_waiter(L, "main", "main", traceback);
  for (; finding; finding = finding->next) {
    const Blob *name = task_options(finding->task)->name;
    add_waiter(L, name ? name->bytes : finding->thread, finding->thread,
               finding->traceback[0] ? finding->traceback : "stack traceback:\n\t[C]: in a C task");
  }
  lua_Integer more = (lua_Integer)lua_rawlen(L, -2) - MOST_WAITERS_IN_MESSAGE;
  if (more > 0) lua_pushfstring(L, "\nand %I more", more), lua_concat(L, 2);
  error_make(L, context, "deadlock");
  lua_insert(L, -2);
  lua_setfield(L, -2, "waiters");
}

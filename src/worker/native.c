#include "worker/native.h"

#include <stdio.h>
#include <string.h>

#include "base/object.h"
#include "platform/signals.h"
#include "scheduler/submit.h"
#include "values/encode.h"
#include "worker/blueprint.h"
#include "worker/failure.h"
#include "worker/job.h"

/* ---- Native ---- */

/* The one object of a task's values, if the host's argument has a `release`. */
typedef struct {
  Object object;
  void (*release)(void *);
  void *argument;
} NativeOwner;

static void release_argument(Object *object) {
  host_call_release(((NativeOwner *)object)->release, ((NativeOwner *)object)->argument);
}

Task *native_new(Pool *pool, Native native, void (*release)(void *), const TaskOptions *options,
                 unsigned flags) {
  static const ObjectType OWNER = {KIND_OPAQUE, .clear = release_argument};
  NativeOwner *owner = release ? object_new(&OWNER, sizeof *owner) : NULL;
  if (release && !owner) {
    release(native.argument);
    return NULL;
  }
  if (owner) owner->release = release, owner->argument = native.argument;
  Object *object = (Object *)owner;
  Draft values = {&native, sizeof native, &object, owner != NULL, 0};
  return task_new(pool, &values, options, flags | TASK_NATIVE);
}

/* Of the calls that are no task's. */
static THREAD_LOCAL NativeCall *innermost_call;

static inline void begin_call(NativeCall *call, Pool *pool, Worker *worker, Run *run) {
  call->pool = pool;
  call->worker = worker;
  call->run = run;
  call->ctrl_c_count = signals_ctrl_c_count();
  call->code = 0;
  call->stopped_by = 0;
  call->failure = NULL;
}

static inline void begin_tasks_call(NativeCall *call, Run *run) {
  memcpy(&call->native, message_bytes(run->task->values), sizeof call->native);
  begin_call(call, task_pool(run->task), run->worker, run);
  run->native = call;
}

static NOINLINE Outcome outcome_of_call(const NativeCall *call, bool has_thrown) {
  char text[48];
  bool has_failed = !call->stopped_by && (has_thrown || call->code != 0);
  if (has_failed && !has_thrown && call->failure)
    return (Outcome){.status = STATUS_FAILED, .result = call->failure};
  message_release(call->failure);
  if (!has_failed) return (Outcome){.status = call->stopped_by ? call->stopped_by : STATUS_OK};
  snprintf(text, sizeof text, "the C task returned %d", call->code);
  return (Outcome){.status = STATUS_FAILED,
                   .result = encode_text(has_thrown ? EXCEPTION_MESSAGE : text)};
}

static inline Outcome end_call(NativeCall *call, bool has_thrown) {
  bool is_plain = !has_thrown && call->code == 0 && !call->stopped_by && !call->failure;
  return is_plain ? (Outcome){.status = STATUS_OK} : outcome_of_call(call, has_thrown);
}

static void call_function(void *argument) {
  NativeCall *call = argument;
  call->code = call->native.function(call->native.argument);
}

/* A worker has a catcher of its own. Other threads share the pool's. */
static inline Outcome make_call(NativeCall *call) {
  WorkerRuntime *runtime = call->worker ? call->worker->runtime : NULL;
  Catcher *catcher = runtime ? &runtime->catcher : &blueprint_of(call->pool)->catcher;
  return end_call(call, !catcher_call(catcher, call_function, call));
}

Outcome native_run(Run *run) {
  NativeCall call;
  begin_tasks_call(&call, run);
  Outcome outcome = make_call(&call);
  run->native = NULL;
  return outcome;
}

Outcome native_call(Pool *pool, Native native) {
  NativeCall call = {.outer = innermost_call, .native = native};
  begin_call(&call, pool, worker_current(), run_current());
  innermost_call = &call;
  Outcome outcome = make_call(&call);
  innermost_call = call.outer;
  return outcome;
}

static int call_host_function(lua_State *L) {
  NativeCall *call = run_current()->native;
  call->code = call->native.host_function(L, call->native.argument);
  return 0;
}

Outcome native_run_for_host(lua_State *L, Run *run) {
  NativeCall call;
  lua_pushcfunction(L, call_host_function);
  begin_tasks_call(&call, run);
  int status = compat_pcall(L, 0, 0, 0);
  run->native = NULL;
  Outcome outcome = end_call(&call, false);
  if (status != LUA_OK) lua_error(L);
  return outcome;
}

/* NULL if no call is under way, or if a Lua task is running on top of it. */
static NativeCall *current_call(void) {
  NativeCall *call = innermost_call;
  Run *run = run_current();
  if (call && call->run == run && call->worker == worker_current()) return call;
  return run ? run->native : NULL;
}

void native_set_failure(const char *message) {
  NativeCall *call = current_call();
  if (!call) return;
  message_release(call->failure);
  call->failure = message ? encode_text(message) : NULL;
}

Pool *native_current_pool(void) {
  const NativeCall *call = current_call();
  const Worker *worker = worker_current();
  return call ? call->pool : worker ? worker->pool : NULL;
}

/* ---- Guests ---- */

static void announce_guest(const Task *task, executors_event event) {
  blueprint_announce(task_pool(task), event, task_options(task)->name, task);
}

void guest_enter(Run *run) {
  run_enter(run);
  announce_guest(run->task, EXECUTORS_TASK_BEGIN);
}

void guest_finish(Run *run, Outcome outcome) {
  announce_guest(run->task, EXECUTORS_TASK_END);
  run_leave(run, true);
  run_end(run, outcome);
}

void guest_run_native(Run *run, const char *thread) {
  Task *task = run->task;
  guest_enter(run);
  Outcome outcome = native_run(run);
  native_release_argument(task);
  if (thread && outcome.status == STATUS_FAILED && task->flags & TASK_DETACHED &&
      !task_is_done(task) && future_claim_report(&task->future))
    native_report(task, thread, outcome.status, outcome.result);
  guest_finish(run, outcome);
}

void native_report(const Task *task, const char *thread, Status status, const Message *result) {
  failure_print(blueprint_of(task_pool(task))->embedding, thread, task_options(task)->name, status,
                result);
}

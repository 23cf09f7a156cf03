#include "worker/native.h"

#include <stdio.h>
#include <string.h>

#include "base/object.h"
#include "platform/signals.h"
#include "scheduler/submit.h"
#include "values/decode.h"
#include "values/encode.h"
#include "worker/blueprint.h"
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
  static const ObjectType OWNER = {KIND_OPAQUE, false, .clear = release_argument};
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

static THREAD_LOCAL NativeCall *innermost_call;

static inline void enter_call(NativeCall *call, Pool *pool, Task *task) {
  const Worker *worker = worker_current();
  Run *active = worker ? worker->active : NULL;
  if (task) memcpy(&call->native, message_bytes(task->values), sizeof call->native);
  call->outer = innermost_call;
  call->pool = pool;
  call->task = task;
  call->run = active && active->task == task ? active : NULL;
  call->worker = worker;
  call->active = active;
  call->ctrl_c_count = signals_ctrl_c_count();
  call->code = 0;
  call->stopped_by = 0;
  call->failure = NULL;
  innermost_call = call;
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

static inline Outcome leave_call(NativeCall *call, bool has_thrown) {
  innermost_call = call->outer;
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
  return leave_call(call, !catcher_call(catcher, call_function, call));
}

Outcome native_run(Task *task) {
  NativeCall call;
  enter_call(&call, task_pool(task), task);
  return make_call(&call);
}

Outcome native_call(Pool *pool, Native native) {
  NativeCall call = {.native = native};
  enter_call(&call, pool, NULL);
  return make_call(&call);
}

static int call_host_function(lua_State *L) {
  NativeCall *call = innermost_call;
  call->code = call->native.host_function(L, call->native.argument);
  return 0;
}

Outcome native_run_for_host(lua_State *L, Task *task) {
  NativeCall call;
  lua_pushcfunction(L, call_host_function);
  enter_call(&call, task_pool(task), task);
  int status = compat_pcall(L, 0, 0, 0);
  Outcome outcome = leave_call(&call, false);
  if (status != LUA_OK) lua_error(L);
  return outcome;
}

/* `call` may be NULL. */
static NativeCall *unless_buried(NativeCall *call) {
  const Worker *worker = call ? worker_current() : NULL;
  return call && call->worker == worker && (!worker || call->active == worker->active) ? call
                                                                                       : NULL;
}

NativeCall *native_task_from(NativeCall *call) {
  while ((call = unless_buried(call)) && !call->task) call = call->outer;
  return call;
}

NativeCall *native_current_task(void) { return native_task_from(innermost_call); }

void native_set_failure(const char *message) {
  NativeCall *call = unless_buried(innermost_call);
  if (!call) return;
  message_release(call->failure);
  call->failure = message ? encode_text(message) : NULL;
}

Pool *native_current_pool(void) {
  const NativeCall *call = unless_buried(innermost_call);
  const Worker *worker = worker_current();
  return call ? call->pool : worker ? worker->pool : NULL;
}

/* ---- Outside ---- */

#define LONGEST_REPORT 4096

void outside_run_begin(Task *task, ScopeRun *in_scope) {
  const TaskOptions *options = task_options(task);
  if (options->scope) scope_enter_run(options->scope, in_scope, &task->future);
  blueprint_announce(task_pool(task), EXECUTORS_TASK_BEGIN, options->name, task);
}

void outside_run_end(Task *task, ScopeRun *in_scope) {
  blueprint_announce(task_pool(task), EXECUTORS_TASK_END, task_options(task)->name, task);
  if (task_options(task)->scope) scope_leave_run(in_scope);
}

Outcome outside_run_native(Task *task) {
  ScopeRun in_scope;
  outside_run_begin(task, &in_scope);
  Outcome outcome = native_run(task);
  native_release_argument(task);
  outside_run_end(task, &in_scope);
  return outcome;
}

void outside_report(const Task *task, const char *thread, Status status, const Message *result) {
  char report[LONGEST_REPORT];
  size_t length;
  const Blob *name = task_options(task)->name;
  const char *text = decode_text(result, &length);
  if (!text) length = strlen(text = status_message(status));
  snprintf(report, sizeof report, "error in %s%s%s%s: %.*s", thread, name ? ", task '" : "",
           name ? name->bytes : "", name ? "'" : "",
           length < LONGEST_REPORT ? (int)length : LONGEST_REPORT, text);
  embedding_report(blueprint_of(task_pool(task))->embedding, report);
}

/* Running C functions as tasks. */
#ifndef WORKER_NATIVE_H
#define WORKER_NATIVE_H

#include "lua_compat.h"
#include "scheduler/steps.h"

/* ---- Native ---- */

/* Tasks that are C functions, and calling the host's C code as a task. */

/* It is the bytes of the task's values. */
typedef struct {
  union {
    int (*function)(void *argument);
    int (*host_function)(lua_State *L, void *argument); /* with TASK_FOR_HOST */
  };
  void *argument;
} Native;

/* `release` is called exactly once, even if this returns NULL for want of memory. */
INTERNAL Task *native_new(Pool *pool, Native native, void (*release)(void *),
                          const TaskOptions *options, unsigned flags);

/*
 * For whoever has claimed the task. A task that has noticed its interrupt has not succeeded,
 * whatever it returns. The second may raise.
 */
INTERNAL Outcome native_run(Task *task);
INTERNAL Outcome native_run_for_host(lua_State *L, Task *task);

/* The same for a function that is no task, but works for the pool. */
INTERNAL Outcome native_call(Pool *pool, Native native);

/* After the task's last run, so that its argument goes before its future is done. */
static inline void native_release_argument(Task *task) {
  Message *values = task->values;
  task->values = NULL;
  if (values->object_count) message_release(values);
}

/* One of those calls, while it is under way. They nest, on the C stack. */
typedef struct NativeCall {
  struct NativeCall *outer;
  Native native;
  Pool *pool;
  Task *task; /* NULL for native_call */
  Run *run;   /* NULL unless the thread runs the task as its worker */
  /* What the thread was acting as. While they differ, another task is running on top. */
  const Worker *worker;
  Run *active;
  unsigned ctrl_c_count; /* at its start */
  int code;
  Status stopped_by; /* the interrupt that it has noticed, or 0 */
  Message *failure;
} NativeCall;

/* The C task that this thread is running, or NULL. A native_call is part of its caller's task. */
INTERNAL NativeCall *native_current_task(void);

/* The same, beginning with a call further out, which may be NULL. */
INTERNAL NativeCall *native_task_from(NativeCall *call);

/* Gives the innermost call on this thread a message, for when it fails. */
INTERNAL void native_set_failure(const char *message);

/* That call's pool, or else the pool of the worker that this thread is acting as; or NULL. */
INTERNAL Pool *native_current_pool(void);

/* ---- Outside ---- */

/* Running a task on a thread that is not its worker: the submitter's, a helper's or the host's. */

/* These two surround such a run of a claimed task, and tell its scope and the profiler. */
INTERNAL void outside_run_begin(Task *task, ScopeRun *in_scope);
INTERNAL void outside_run_end(Task *task, ScopeRun *in_scope);

/* The whole run of a claimed C task, but for ending its future. */
INTERNAL Outcome outside_run_native(Task *task);

/* Gives the host's `error` callback a failure that no future will show, with no use of Lua. */
INTERNAL void outside_report(const Task *task, const char *thread, Status status,
                             const Message *result);

#endif

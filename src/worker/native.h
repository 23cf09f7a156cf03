/* Running C functions as tasks. */
#ifndef WORKER_NATIVE_H
#define WORKER_NATIVE_H

#include "lua_compat.h"
#include "scheduler/steps.h"

/* ---- Native ---- */

/* A C task's values are the bytes of this struct. */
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
 * These two make the call of the current run. A task that has noticed its interrupt has not
 * succeeded, whatever it returns. The second function may raise.
 */
INTERNAL Outcome native_run(Run *run);
INTERNAL Outcome native_run_for_host(lua_State *L, Run *run);

/* The same for a function that is no task, but works for the pool. */
INTERNAL Outcome native_call(Pool *pool, Native native);

/* After the task's last run, so that its argument goes before its future is done. */
static inline void native_release_argument(Task *task) {
  Message *values = task->values;
  task->values = NULL;
  if (values->object_count) message_release(values);
}

/*
 * A call by one of the three functions above, while it is under way. Run.native points to a task's
 * call.
 */
typedef struct NativeCall {
  struct NativeCall *outer; /* with native_call: the one before on this thread */
  Native native;
  Pool *pool;
  /* What the thread was acting as. While they differ, another task is running on top. */
  Worker *worker;
  Run *run;
  unsigned ctrl_c_count; /* at its start */
  int code;
  Status stopped_by; /* the interrupt that it has noticed, or 0 */
  Message *failure;
} NativeCall;

/* Gives the innermost call on this thread a message, for when it fails. */
INTERNAL void native_set_failure(const char *message);

/* That call's pool, or else the pool of the worker that this thread is acting as; or NULL. */
INTERNAL Pool *native_current_pool(void);

/* ---- Guests ---- */

/* A guest is a run that is not on a worker of its pool, but on a helper's or a caller's thread. */

/* After run_begin or helper_begin: enters the run, and tells the profiler. */
INTERNAL void guest_enter(Run *run);

/* Tells the profiler, leaves the run, and ends it. */
INTERNAL void guest_finish(Run *run, Outcome outcome);

/*
 * Runs a C task between those two calls. With a `thread`, it reports a failure that no future will
 * show.
 */
INTERNAL void guest_run_native(Run *run, const char *thread);

/* Gives the host's `error` callback a failure that no future will show, with no use of Lua. */
INTERNAL void native_report(const Task *task, const char *thread, Status status,
                            const Message *result);

#endif

/* Running a task's body in a Lua state: receive its values, call it, send its results. */
#ifndef RUNTIME_TASK_H
#define RUNTIME_TASK_H

#include "runtime/job.h"

INTERNAL void task_prepare_state(lua_State *L, State *state, bool with_coroutines);

/* Runs the job to its end, in the running coroutine or else in the main one. */
INTERNAL void task_call(Job *job);

/* A job with a coroutine of its own, or NULL when out of memory. */
INTERNAL Job *task_take_job(State *state);
INTERNAL void task_return_job(Job *job);
INTERNAL void task_free_spares(State *state);

/* Starts or continues such a job. Afterwards its `pause` says whether it has ended. */
INTERNAL void task_resume(Job *job, bool starts);

/*
 * Claims and runs a rejected task in the submitter's state. Raises only for the submitter's
 * interrupt, or Ctrl-C.
 */
INTERNAL void task_run_in_caller(lua_State *L, Context *context, Task *task);

#endif

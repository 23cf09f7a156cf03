/* Running a task in a Lua state, be it a worker's or the host's. */
#ifndef WORKER_TASK_H
#define WORKER_TASK_H

#include "state/context.h"
#include "worker/job.h"

/* ---- Task ---- */

/* Running a task's body in a Lua state: receive its values, call it, send its results. */

INTERNAL void task_prepare_state(lua_State *L, State *state, bool with_coroutines);

/* Runs the job to its end, in the running coroutine or else in the main one. */
INTERNAL void task_call(Job *job);

/* A job with a coroutine of its own, or NULL when out of memory. */
INTERNAL Job *task_take_job(State *state);
INTERNAL void task_return_job(Job *job);
INTERNAL void task_free_spares(State *state);

/* Starts or continues such a job. Afterwards `is_paused` says whether it has ended. */
INTERNAL void task_resume(Job *job, bool starts);

/*
 * Claims and runs a rejected task in the submitter's state. Raises only for the submitter's
 * interrupt, or Ctrl-C.
 */
INTERNAL void task_run_in_caller(lua_State *L, Context *context, Task *task);

/* Ends the tasks that task_run_in_caller is running in a state which one of them has closed. */
INTERNAL void task_abandon_guests(const Context *context);

/* ---- Tasks for the host ---- */

/*
 * Running the tasks of a mailbox (scheduler/submit.h) in the host's state. Only that state's
 * thread.
 */

/*
 * Runs the oldest, and returns false if there is none. Raises only for Ctrl-C, or want of memory.
 */
INTERNAL bool host_run_next(lua_State *L, Context *context);

/*
 * manual_poll, for a state's `poll`. A C task of a manual pool cannot give the thread back to
 * `poll`, so if it waits for a task of the host's, host_serve_waiter runs that task on top of it.
 */
INTERNAL void host_poll_manual_pools(lua_State *L, Context *context, Nanos deadline);
/* The mailbox of the `poll` that the calling thread is in, or NULL. */
INTERNAL Mailbox *host_polling_mailbox(void);

/* Runs that mailbox's oldest task. False if it could not. */
INTERNAL bool host_serve_waiter(void);

#endif

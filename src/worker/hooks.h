/* The user's functions that a worker calls around a task. */
#ifndef WORKER_HOOKS_H
#define WORKER_HOOKS_H

#include "worker/job.h"

/* ---- Hooks ---- */

/* Calling a pool's hooks in a worker's state, and reporting the errors that no future shows. */

/* Calls `function(argument)` as a hook's job, in the running coroutine. It is never suspended. */
INTERNAL Outcome hooks_protect(State *state, lua_CFunction function, void *argument);

/* Pushes the hook and returns true, or pushes nothing. */
INTERNAL bool hooks_push(lua_State *L, const State *state, Hook hook);

/* Tells onError of a failure, or else the host, or else stderr. */
INTERNAL void hooks_report(State *state, Task *task, Status status, const Message *result);

/* The same, for an error of kind "check". */
INTERNAL void hooks_report_check(State *state, const char *text);

/*
 * For a hook's new task for the host. The first such task of an `onError` holds the error until the
 * host runs the task, so the error is printed if the host never does.
 */
INTERNAL void hooks_relay(State *state, Future *future);

/* hooks_protect, and reports a failure. */
INTERNAL void hooks_run(State *state, lua_CFunction function, void *argument);

/* ---- Errors beside the outcome ---- */

/*
 * For the job of a hand-over that has ended: the task succeeds, and holds the error of its calls.
 */
INTERNAL void hooks_conclude_handover(Job *job);

/*
 * For a job that has ended, once it is known whether the task runs again. The errors that the
 * future will not have as its outcome go to the future if someone is yet to look at it, and else to
 * onError.
 */
INTERNAL void hooks_place_errors(Job *job);

/* ---- Retry ---- */

/* Deciding whether a task that has failed is tried again, and when. */

/* For a job that has ended, of a task for which task_may_retry holds. Changes the job's outcome. */
INTERNAL void retry_consider(Job *job);

#endif

/* Waits as Lua code sees them. */
#ifndef WORKER_BLOCKING_H
#define WORKER_BLOCKING_H

#include "worker/job.h"

/* ---- Stalemate ---- */

/* The error for a simulation in which every thread waits for ever. */

/* Where the simulating state's registry keeps that error, so that no pcall can hide it. */
INTERNAL const char STALEMATE_KEY;

/* ---- Blocking ---- */

/*
 * Waiting on behalf of Lua code, in a way that interrupts and Ctrl-C can end. These may raise. In a
 * task of a manual or a work-stealing pool they may also yield instead of returning, unless `retry`
 * is NULL. `retry` is then called with the stack as it was, and must call the same function again,
 * with the same deadline.
 */

/* Whether L is a task of a manual pool that can give its thread back when it waits. */
static inline bool blocking_may_yield(lua_State *L, const Context *context) {
  return context->job && context->job->yieldable == L && lua_isyieldable(L);
}

/* Repeats the attempt until it succeeds, or until the deadline and then returns false. */
INTERNAL bool blocking_repeat(lua_State *L, Context *context, Attempt attempt, void *argument,
                              Nanos deadline, lua_KFunction retry);

/* Waits for a future that L's stack keeps alive; false at the deadline. */
INTERNAL bool blocking_await(lua_State *L, Context *context, Future *future, Nanos deadline,
                             lua_KFunction retry);

/* Whether the future is a task that is running, or suspended, on the calling thread's worker. */
INTERNAL bool blocking_runs_here(Future *future);

/*
 * For a wait that cannot be suspended: on a stealing worker, runs the task now if it is unstarted.
 */
INTERNAL void blocking_help(Future *future, Nanos deadline);

/* For the callers that cannot raise these themselves. */
#define CIRCLE_MESSAGE                                                                             \
  "deadlock: the awaited task is itself waiting for this one, directly or through others, for "    \
  "its result, its key or its place under maxConcurrent"
#define UNPOLLED_MESSAGE                                                                           \
  "deadlock: this wait needs a task that was submitted to the host, and the host runs those only " \
  "when it polls; use Executors.run, or wait with a timeout and poll"
#define NESTED_MESSAGE                                                                             \
  "deadlock: a task of a manual pool is waiting where it cannot yield, as in a callback, and no "  \
  "task that can run meanwhile will end the wait"

#endif

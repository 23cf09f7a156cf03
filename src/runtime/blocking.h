/* Waiting on behalf of Lua code, in a way that interrupts and Ctrl-C can end. These may raise. */
#ifndef RUNTIME_BLOCKING_H
#define RUNTIME_BLOCKING_H

#include "runtime/job.h"

/* One try at something, which may sleep as `wait` allows. It must not call Lua. */
typedef bool (*Attempt)(void *argument, Wait wait);

/* Repeats the attempt until it succeeds, or until the deadline and then returns false. */
bool blocking_repeat(lua_State *L, Context *context, Attempt attempt, void *argument,
                     Nanos deadline);

/*
 * Waits for a future that L's stack keeps alive; false at the deadline. In a stealing pool it may
 * yield instead of returning: `retry` is then called with the stack as it was, and must call this
 * again with the same deadline.
 */
bool blocking_await(lua_State *L, Context *context, Future *future, Nanos deadline,
                    lua_KFunction retry);

/* Whether the future's task is running, or suspended, on the calling thread. */
bool blocking_runs_here(Future *future);

/* For a wait that cannot yield: on a stealing worker, runs the task now if it is unstarted. */
void blocking_help(Future *future, Nanos deadline);

#endif

/* Making and closing a worker's Lua state, and running its hooks. */
#ifndef RUNTIME_STATE_H
#define RUNTIME_STATE_H

#include "runtime/job.h"

/* NULL if it cannot be made or its `init` raises; `failure` then says why. */
State *state_open(Pool *pool, WorkerRuntime *runtime, Outcome *failure);
void state_close(State *state);

/* Runs the pool's `terminated` hook in a state of its own. */
void state_run_terminated(Pool *pool);

/* Calls `function(argument)` as a hook's job, in the running coroutine. It is never suspended. */
Outcome state_protect(State *state, lua_CFunction function, void *argument);

/* Pushes the hook and returns true, or pushes nothing. */
bool state_push_hook(lua_State *L, const State *state, Hook hook);

/* Tells onError of a failure, or else the host, or else stderr. */
void state_report(State *state, Status status, const Message *result);

/* The same, for an error of kind "check". */
void state_report_check(State *state, const char *text);

/* state_protect, and reports a failure. */
void state_run_hook(State *state, lua_CFunction function, void *argument);

#endif

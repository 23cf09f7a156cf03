/* Calling a pool's hooks in a worker's state, and reporting the errors that no future shows. */
#ifndef RUNTIME_HOOKS_H
#define RUNTIME_HOOKS_H

#include "runtime/job.h"

/* Calls `function(argument)` as a hook's job, in the running coroutine. It is never suspended. */
INTERNAL Outcome hooks_protect(State *state, lua_CFunction function, void *argument);

/* Pushes the hook and returns true, or pushes nothing. */
INTERNAL bool hooks_push(lua_State *L, const State *state, Hook hook);

/* Tells onError of a failure, or else the host, or else stderr. */
INTERNAL void hooks_report(State *state, Task *task, Status status, const Message *result);

/* The same, for an error of kind "check". */
INTERNAL void hooks_report_check(State *state, const char *text);

/* hooks_protect, and reports a failure. */
INTERNAL void hooks_run(State *state, lua_CFunction function, void *argument);

#endif

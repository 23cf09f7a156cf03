/* Making and closing a worker's Lua state. */
#ifndef RUNTIME_STATE_H
#define RUNTIME_STATE_H

#include "runtime/job.h"

/* NULL if it cannot be made or its `init` raises; `failure` then says why. */
INTERNAL State *state_open(WorkerRuntime *runtime, Outcome *failure);
INTERNAL void state_close(State *state);

/* Runs the pool's `terminated` hook in a state of its own, memory permitting. */
INTERNAL void state_run_terminated(WorkerRuntime *runtime);

#endif

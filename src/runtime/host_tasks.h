/* Running the tasks of a mailbox (scheduler/mailbox.h) in the host's state. Only that state's
 * thread. */
#ifndef RUNTIME_HOST_TASKS_H
#define RUNTIME_HOST_TASKS_H

#include "context/context.h"

/* Runs the oldest, and returns false if there is none. Raises only for Ctrl-C, or want of memory.
 */
INTERNAL bool host_run_next(lua_State *L, Context *context);

/*
 * manual_poll, for a state's `poll`. A C task of a manual pool cannot give the thread back to
 * `poll`, so if it waits for a task of the host's, host_serve_waiter runs that task on top of it.
 */
INTERNAL void host_poll_manual_pools(lua_State *L, Context *context, Nanos deadline);
INTERNAL void host_serve_waiter(Future *awaited);

#endif

/*
 * Where tasks are and what they wait for, as `dump`, `getStackTrace` and a deadlock's error tell
 * it.
 */
#ifndef WORKER_DUMP_H
#define WORKER_DUMP_H

#include "scheduler/task.h"
#include "state/context.h"

/* Pushes the traceback of the task's run; or nil, if there is none or it is in a long C call. */
INTERNAL void dump_push_traceback(lua_State *L, Context *context, Task *task);

/* Pushes a list of the running and suspended tasks of every pool that closes with this state's. */
INTERNAL void dump_push_tasks(lua_State *L, Context *context);

/* Pushes an error of kind "deadlock" that lists L, and every task and hook of those pools. */
INTERNAL void dump_push_deadlock(lua_State *L, Context *context);

#endif

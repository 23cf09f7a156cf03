/* Describing a Lua error. */
#ifndef WORKER_FAILURE_H
#define WORKER_FAILURE_H

#include "lua_compat.h"
#include "worker/job.h"

/* ---- Traceback ---- */

/* The traceback of a coroutine of any Lua state, which must not be running on another thread. */

#define TRACEBACK_SIZE 8192

/* Unlike luaL_traceback it changes no state, allocates nothing and cannot raise. */
INTERNAL void traceback_write(lua_State *coroutine, char text[TRACEBACK_SIZE]);

/* ---- Failure ---- */

/* Pushes a message handler that keeps the traceback in whichever job `*job` is at the time. */
INTERNAL void failure_push_handler(lua_State *L, Job *volatile *job);

/* Keeps the traceback of an interrupt, and gives it to the future now, in case cleanup is slow. */
INTERNAL void failure_note_interrupt(lua_State *L, Job *job);

/* Pops the error of a protected call that returned `call_status`, and sets the job's outcome. */
INTERNAL void failure_record(lua_State *L, Job *job, int call_status);

#endif

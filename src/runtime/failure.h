/* Turning a Lua error into the outcome of a job. */
#ifndef RUNTIME_FAILURE_H
#define RUNTIME_FAILURE_H

#include "runtime/job.h"

/* Pushes a message handler that keeps the traceback in whichever job `*job` is at the time. */
INTERNAL void failure_push_handler(lua_State *L, Job *volatile *job);

/* Keeps the traceback of an interrupt, and offers it to the future in case cleanup is slow. */
INTERNAL void failure_note_interrupt(lua_State *L, Job *job);

/* Pops the error of a protected call that returned `call_status`, and sets the job's outcome. */
INTERNAL void failure_record(lua_State *L, Job *job, int call_status);

#endif

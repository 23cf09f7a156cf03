/* Describing the errors of a job, and showing those of a future. */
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

/*
 * Never raises. Keeps the error on top, which is on its way out of the job. The message handler
 * does the same, since a __close handler may raise another error in its place.
 */
INTERNAL void failure_note_error(lua_State *L, Job *job);

/* Pops the error of a wait into the index. The error that was there, if any, is not lost. */
static inline void failure_replace_error(lua_State *L, const Context *context, int index) {
  lua_pushvalue(L, index);
  if (job_in(context) && !lua_isnil(L, -1)) failure_note_error(L, job_in(context));
  lua_pop(L, 1);
  lua_replace(L, index);
}

/*
 * For a job whose call has returned: lets go of those errors, which something has caught after all.
 */
static inline void failure_forget_errors(lua_State *L, Job *job) {
  if (job->raised && lua_checkstack(L, 2)) luaL_unref(L, LUA_REGISTRYINDEX, job->raised);
  job->raised = 0;
}

/*
 * Pops the error of a protected call that returned `call_status`, and sets the job's outcome. Every
 * other error that the job has kept becomes a hidden error.
 */
INTERNAL void failure_record(lua_State *L, Job *job, int call_status);

/* Adds a hidden error to the end of the job's list, and takes over `result`. */
INTERNAL void failure_hide(Job *job, Status status, Message *result, FailureRole role);

/* Takes the first hidden error, whose result is then the caller's. False if there is none. */
INTERNAL bool failure_take_hidden(Job *job, HiddenError *error);

/* Makes the future hold all the job's hidden errors. */
INTERNAL void failure_attach_hidden(Job *job, Future *future);

/* ---- Showing ---- */

/* Gives the host's `error` callback an error, with no use of Lua. `name` may be NULL. */
INTERNAL void failure_print(const Embedding *embedding, const char *place, const Blob *name,
                            Status status, const Message *result);

/*
 * decode_outcome for a reader of the future. The error's `suppressed` has the future's other
 * failures, and none of them is reported any more.
 */
INTERNAL int failure_read_outcome(lua_State *L, Context *context, Future *future);

/*
 * Takes over the failure, which may be NULL. It goes into the `suppressed` of the error at the
 * index. It is reported instead if that is no error of the library's, or is an interrupt, which
 * nobody sees.
 */
INTERNAL void failure_show_beside(lua_State *L, Context *context, int error, Failure *failure);

#endif

/* The stock interpreter's Ctrl-C, and the end of a script. */
#ifndef WORKER_CTRL_C_H
#define WORKER_CTRL_C_H

#include "driver/wait.h"
#include "state/context.h"
#include "worker/job.h"

/* ---- Ctrl-C ---- */

/*
 * Ctrl-C in the stock interpreter, whose handler sets a hook on the main thread that raises
 * "interrupted!". That error must end the library's waits, must pass through a task that the caller
 * runs, and if it ends the script, must stop the tasks. These take a host's state.
 */

/* If the host looks like the stock interpreter, begins to count its Ctrl-Cs, in a wait or not. */
INTERNAL void ctrl_c_watch(lua_State *L, Context *context);

/* Changes each time that the error is raised. In a worker's state it is always 0. */
INTERNAL unsigned ctrl_c_count(const Context *context);

INTERNAL bool ctrl_c_is_on_its_way(const Context *context);

/* For a wait: raises the error if it is on its way. */
INTERNAL void ctrl_c_check(lua_State *L, Context *context);

/* Whether the error has been raised, and the script has not been seen to go on since. */
static inline bool ctrl_c_is_unhandled(const Context *context) {
  return context->is_host && ctrl_c_count(context) != execution_of(context)->ctrl_c.handled;
}

/* For a call that submits or waits: unless it is cleaning up, the script has caught the error. */
INTERNAL void ctrl_c_note_progress(Context *context);

/* ---- The script's end ---- */

/* Closing a host state's pools when its script has ended. */

/*
 * Waits for the tasks, or stops them if Ctrl-C ended the script. If stderr is a terminal, says
 * after a second what it is waiting for.
 */
INTERNAL void script_end_close_pools(const Context *context);

/*
 * After a wait for the pool's end: names on stderr the stuck workers that it has left, once each.
 */
INTERNAL void closing_name_left_workers(Pool *pool);

#endif

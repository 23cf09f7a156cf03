/* Finding the mistakes that copying would hide. */
#ifndef WORKER_CHECKS_H
#define WORKER_CHECKS_H

#include "state/context.h"
#include "worker/job.h"

/* ---- Checks ---- */

/*
 * The pool option `checks`. What to look for is in lua/executors/builtin/checks.lua; this module
 * carries the submitter's notes to the worker, calls that script, and reports each place once.
 */

/*
 * For a task's function and arguments, which start at the index. Pushes a box that owns the notes,
 * and returns them for Roots.attachment.
 */
INTERNAL Object *checks_push_notes(lua_State *L, Context *context, Pool *pool, int first,
                                   int count);

/* With the `count` values of the message on top, which stay there. */
INTERNAL void checks_begin(lua_State *L, Job *job, const Message *values, int count);

/* After a job for which checks_begin was called, however the job ended. */
INTERNAL void checks_end(Job *job);

/* Reports the options that have not arrived (values/overlay.h), with or without `checks`. */
INTERNAL void checks_report_notices(State *state);

/* From the script, on a worker: tells onError, unless the pool has been told of that place. */
INTERNAL void checks_report(lua_State *L, Context *context, const char *place, const char *text);

/* ---- Lost work ---- */

/*
 * Fails a task that returns nothing and has changed a copy to no purpose. The analysis is in
 * lua/executors/builtin/lostwork.lua. This module decides when the analysis is worth running, and
 * remembers the kinds of call in which it has found nothing.
 */

/* False for a call that has no copy to change. `task` has arrived with the call's values. */
static inline bool lost_work_is_possible(const Arriving *task) {
  return task->has_tables || task->may_assign;
}

/*
 * For a function and its arguments, which are the top `count` values. Pushes a watch (see the
 * script) and returns true, or pushes nothing. With `is_discarded`, nobody gets the results.
 */
INTERNAL bool lost_work_push_watch(lua_State *L, Context *context, const Arriving *task, int count,
                                   bool is_discarded);

/* After the call, for the watch at the index: raises if work has been lost. */
INTERNAL void lost_work_check(lua_State *L, Context *context, int watch, bool has_results);

/* Calls with the watch's key have returned values, and are no longer analysed. */
INTERNAL void lost_work_stop_watching(lua_State *L, Context *context, uint64_t key);

/* Raises the "transfer" error for the copy at `path`, such as "upvalue 'sum'". */
INTERNAL int lost_work_raise(lua_State *L, Context *context, const char *path);

#endif

/*
 * The pool option `checks`. What to look for is in lua/executors/builtin/checks.lua; this module
 * carries the submitter's notes to the worker, calls that script, and reports each place once.
 */
#ifndef RUNTIME_CHECKS_H
#define RUNTIME_CHECKS_H

#include "runtime/job.h"

/*
 * For a task's function and arguments, which start at the index. Pushes a box that owns the notes,
 * and returns them for Roots.attachment.
 */
INTERNAL Object *checks_push_notes(lua_State *L, Context *context, Pool *pool, int first,
                                   int count);

/* With the task's function and arguments on top, which stay there, before the task's values go. */
INTERNAL void checks_begin(lua_State *L, Job *job, int count);

/* After a job for which checks_begin was called, however the job ended. */
INTERNAL void checks_end(Job *job);

/* Reports the options that have not arrived (transfer/overlay.h), with or without `checks`. */
INTERNAL void checks_report_notices(State *state);

/* From the script, on a worker: tells onError, unless the pool has been told of that place. */
INTERNAL void checks_report(lua_State *L, Context *context, const char *place, const char *text);

#endif

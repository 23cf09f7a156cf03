/* Running a task on a thread that is not its worker: the submitter's, a helper's or the host's. */
#ifndef RUNTIME_OUTSIDE_H
#define RUNTIME_OUTSIDE_H

#include "runtime/native.h"

/* These two surround such a run of a claimed task, and tell its scope and the profiler. */
INTERNAL void outside_run_begin(Task *task, ScopeRun *in_scope);
INTERNAL void outside_run_end(Task *task, ScopeRun *in_scope);

/* The whole run of a claimed C task, but for ending its future. */
INTERNAL Outcome outside_run_native(Task *task);

/* Gives the host's `error` callback a failure that no future will show, with no use of Lua. */
INTERNAL void outside_report(const Task *task, const char *thread, Status status,
                             const Message *result);

#endif

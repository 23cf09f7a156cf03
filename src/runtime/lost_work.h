/*
 * Fails a task that returns nothing and has changed a copy to no purpose. The analysis is in
 * lua/executors/builtin/lostwork.lua. This module decides when the analysis is worth running, and
 * remembers the kinds of call in which it has found nothing.
 */
#ifndef RUNTIME_LOST_WORK_H
#define RUNTIME_LOST_WORK_H

#include "context/context.h"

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

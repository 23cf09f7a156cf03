/* Views and scopes, and their options. */
#ifndef LUA_API_VIEW_H
#define LUA_API_VIEW_H

#include "futures/roster.h"
#include "lua_api/arguments.h"
#include "scheduler/limits.h"
#include "scheduler/task.h"

/* ---- Limits ---- */

/* The options of a view that hold its tasks back: key, maxConcurrent, rate and retry. */

/* After a key's bytes, it tells a string from a number. */
#define STRING_KEY_SUFFIX "s"

/* ---- View ---- */

/* A pool, with options for the tasks that are submitted through it. */

/* Immutable, but for its members. */
typedef struct View {
  Object object;
  Lease *lease;
  struct View *parent;      /* the view it was made from, whose cancelAll reaches its tasks too */
  CompletionQueue *members; /* its unfinished futures, but for C tasks */
  Roster c_tasks;
  atomic_uint additions; /* rises after each addition to those two */
  TaskOptions options;
  bool has_priority;
  bool is_scope;      /* it made `options.scope`, and did not inherit it */
  lua_Integer window; /* 0 for the default */
} View;

/* What a method was called on. */
typedef struct {
  Pool *pool;
  const View *view; /* NULL for the pool itself */
} Target;

/* With the options of the target's view, if it is one. NULL when out of memory. */
INTERNAL View *view_new(Target target);

/* Its unfinished futures; or NULL when out of memory. */
INTERNAL FutureList *view_members(const View *view);

/* For a new view. `timer` is as for scope_new. False when out of memory. */
INTERNAL bool view_make_scope(View *view, Future *timer);

/* Raises for a scope that has been closed. */
INTERNAL Target check_target(lua_State *L, const Context *context, int index);

/* Makes the future one of the target's, and of the scope's, which may be NULL. False without
 * memory. */
INTERNAL bool target_adopt(Target target, Scope *scope, Future *future);

/* Wraps the `__close` of the table on top, so that no interrupt lets a scope's tasks outlive it. */
INTERNAL void guard_scopes_close(lua_State *L, Context *context);

#endif

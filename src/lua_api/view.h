/* Views and scopes, and their options. */
#ifndef LUA_API_VIEW_H
#define LUA_API_VIEW_H

#include "futures/task_set.h"
#include "lua_api/arguments.h"
#include "scheduler/task.h"

/* This follows a key's bytes, and tells a string from a number. */
#define STRING_KEY_SUFFIX "s"

/* The options of a view that only bulk calls read. Zero is each field's default. */
typedef struct {
  lua_Integer window, seed;
  bool has_seed, is_unordered;
} BulkOptions;

/*
 * A pool, with options for the tasks that are submitted through it. Immutable, but for its members.
 */
typedef struct View {
  Object object;
  Lease *lease;
  TaskSet *members; /* its outer set is that of the view that this view was made from */
  TaskOptions options;
  bool has_priority;
  bool is_scope; /* it made `options.scope`, and did not inherit it */
  BulkOptions bulk;
} View;

/* What a method was called on. */
typedef struct {
  Pool *pool;
  const View *view; /* NULL for the pool itself */
} Target;

/* With the options of the target's view, if it is one. NULL when out of memory. */
INTERNAL View *view_new(Target target);

/* For a new view. `timer` is as for scope_open. */
INTERNAL void view_make_scope(View *view, Future *timer);

/* Raises for a scope that has been closed. */
INTERNAL Target check_target(lua_State *L, const Context *context, int index);

/*
 * Makes the future one of the target's, and of the scope's, which may be NULL. False without
 * memory.
 */
INTERNAL bool target_adopt(Target target, TaskSet *scope, Future *future);

#endif

/* A pool, with options for the tasks that are submitted through it. */
#ifndef BINDING_VIEW_H
#define BINDING_VIEW_H

#include "binding/binding.h"
#include "scheduler/task.h"

/* Immutable. */
typedef struct View {
  Object object;
  Lease *lease;
  struct View *parent; /* the view it was made from, whose cancelAll reaches its tasks too */
  CompletionQueue *members;
  TaskOptions options;
  bool has_priority;
  lua_Integer window; /* 0 for the default */
} View;

/* What a method was called on. */
typedef struct {
  Pool *pool;
  const View *view; /* NULL for the pool itself */
} Target;

INTERNAL Target check_target(lua_State *L, const Context *context, int index);

/* Makes the task one of the view's. False when out of memory. */
INTERNAL bool view_adopt(const View *view, Future *task);

#endif

/* Making a task of Lua values, and giving it to a pool. */
#ifndef BINDING_SUBMIT_H
#define BINDING_SUBMIT_H

#include "binding/view.h"

typedef enum {
  ROUTE_HANDLER, /* the usual way */
  ROUTE_WAITING, /* waits for room, whatever the handler */
  ROUTE_FORK
} Route;

typedef struct {
  Target target;
  int first; /* the function; its arguments are everything above it */
  unsigned flags;
  Route route;
  Nanos deadline;             /* when the caller gives up on the task, or NEVER */
  const TaskOptions *options; /* if set, these instead of the view's */
  bool has_priority;          /* among those options */
  Nanos delay;                /* with TASK_SCHEDULED */
  bool is_child;              /* of a call such as invokeAll, which it must not outlive */
  int first_item;             /* set for a chunk of map, whose first argument is its function */
  size_t most_bytes;          /* see Roots.most_bytes */
  bool returns_bytes;         /* the weight of the values is a further result */
} Request;

/*
 * Pushes the future, unless the task is TASK_DETACHED, and returns the number of results. In a task
 * of a manual pool it may yield instead, so a function that Lua calls must return this at once.
 */
INTERNAL int submit_request(lua_State *L, Context *context, const Request *request);

/* Pushes the handle of a new task, made of the request's values, and does not submit it. */
INTERNAL Task *submit_make_future(lua_State *L, Context *context, const Request *request,
                                  const TaskOptions *options);

#endif

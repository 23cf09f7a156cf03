/* Submitting a task from Lua. */
#ifndef LUA_API_SUBMIT_H
#define LUA_API_SUBMIT_H

#include "lua_api/arguments.h"
#include "lua_api/view.h"
#include "scheduler/submit.h"

/* ---- Rejection ---- */

/* Raises the error for a verdict that is final. */
INTERNAL int rejection_raise(lua_State *L, Context *context, Pool *pool, Verdict verdict);

/* See Library.abandon_calls: discards the tasks that the state was dealing with. */
INTERNAL void rejection_abandon(Context *context, lua_State *waiting);

/* ---- Submit ---- */

typedef enum {
  ROUTE_HANDLER, /* the usual way */
  ROUTE_WAITING, /* waits for room, whatever the handler */
  ROUTE_FORK
} Route;

/* This struct is kept small, since each submission zeroes it. */
typedef struct {
  Target target;
  Nanos deadline;             /* when the caller gives up on the task, or NEVER */
  Nanos delay;                /* with TASK_SCHEDULED */
  const TaskOptions *options; /* if set, these instead of the view's */
  Future *const *after;       /* if set, the inputs of a continuation, which `options` counts */
  TaskSet *batch;      /* of a call such as invokeAll, which the task must not outlive; or NULL */
  int64_t tag;         /* in `batch` */
  Object *chunk;       /* if set, the task is that chunk (worker/chunk.h), and has no function */
  uint64_t comparison; /* see Roots.comparison */
  int first;           /* the function; its arguments are everything above it */

  uint8_t flags;       /* of the task */
  uint8_t route;       /* a Route */
  uint8_t role;        /* with `after`: a ContinuationRole */
  bool has_priority;   /* among `options` */
  bool calls_argument; /* its first argument is a function that it will call */
} Request;

/*
 * Pushes the future, unless the task is TASK_DETACHED, and returns the number of results. In a task
 * of a manual pool it may yield instead, so a function that Lua calls must return this at once.
 */
INTERNAL int submit_request(lua_State *L, Context *context, const Request *request);

/* Whether the request's task must have Extras, for those options or for itself. */
INTERNAL bool submit_needs_options(const Request *request, const TaskOptions *options);

/*
 * Gives a new task to the request's target, with no use of Lua. `forker` is NULL unless it is a
 * fork.
 */
INTERNAL Verdict submit_send(const Request *request, Task *task, Worker *forker);

/* Pushes the handle of a new task, made of the request's values, and does not submit it. */
INTERNAL Task *submit_make_future(lua_State *L, Context *context, const Request *request,
                                  const TaskOptions *options);

#endif

/* Making a task of Lua values, and giving it to a pool. */
#ifndef BINDING_SUBMIT_H
#define BINDING_SUBMIT_H

#include "binding/view.h"

typedef enum {
  ROUTE_HANDLER, /* the usual way */
  ROUTE_WAITING, /* waits for room, whatever the handler */
  ROUTE_FORK
} Route;

/* Beside a task's flags: the task's first argument is map's function, and will be called too. */
#define SUBMIT_IS_CHUNK 0x100U

typedef struct {
  Target target;
  int first; /* the function; its arguments are everything above it */
  unsigned flags;
  Route route;
  Nanos deadline;             /* when the caller gives up on the task, or NEVER */
  const TaskOptions *options; /* if set, these instead of the view's */
  bool has_priority;          /* among those options */
  Nanos delay;                /* with TASK_SCHEDULED */
  bool is_part;               /* of a call such as invokeAll, which it must not outlive */
  int first_item;             /* if set, a priority function gets this value alone */
  size_t *bytes;              /* if set, gets the weight of the values */
} Request;

/* Pushes the future and returns 1; with TASK_UNHEARD, returns 0. */
int submit_request(lua_State *L, Context *context, const Request *request);

/* Pushes the handle of a new task, made of the values from `first` up to the top. */
Future *submit_make_future(lua_State *L, Context *context, Pool *pool, int first,
                           const TaskOptions *options, unsigned flags);

#endif

/* Where tasks are, as getStackTrace and dump tell it. */
#ifndef BINDING_DUMP_H
#define BINDING_DUMP_H

#include "binding/binding.h"
#include "scheduler/task.h"

/* Pushes the traceback of the task's run; or nil, if there is none or it is in a long C call. */
INTERNAL void dump_push_traceback(lua_State *L, Context *context, Task *task);

#endif

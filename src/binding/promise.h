/* Futures that no task ends: promises and timers. */
#ifndef BINDING_PROMISE_H
#define BINDING_PROMISE_H

#include "binding/binding.h"

/* Pushes the handle of a new future that succeeds after that long. */
INTERNAL Future *push_delay(lua_State *L, Context *context, Nanos duration);

#endif

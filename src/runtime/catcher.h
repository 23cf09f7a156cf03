/*
 * C cannot catch a C++ exception, but a Lua that is built as C++ does so in each protected call. So
 * in a process that may throw, the host's C functions are called through a bare Lua state. It has
 * no library, and no code of the host's ever sees it.
 */
#ifndef RUNTIME_CATCHER_H
#define RUNTIME_CATCHER_H

#include "lua_compat.h"
#include "platform/process.h"

#include <stdatomic.h>

#define CATCHER_SPARES 4

/*
 * Keeps bare states from call to call: several, since calls nest and threads may share a catcher.
 * Zeroed to begin with.
 */
typedef struct {
  _Atomic(lua_State *) spares[CATCHER_SPARES]; /* whoever exchanges a state out owns the state */
} Catcher;

/* False if an exception has escaped `function`. `catcher` may be NULL. */
INTERNAL bool catcher_protect(Catcher *catcher, void (*function)(void *), void *argument);

/* The same, but in a process that cannot throw it only calls the function. */
static inline bool catcher_call(Catcher *catcher, void (*function)(void *), void *argument) {
  if (process_may_throw()) return catcher_protect(catcher, function, argument);
  function(argument);
  return true;
}

INTERNAL void catcher_free(Catcher *catcher);

#endif

/*
 * A stand-in is a function that a worker has in place of a standard one. Like the function that it
 * replaces, it has no upvalue, and it adds no frame to the stack.
 */
#ifndef WORKER_STAND_IN_H
#define WORKER_STAND_IN_H

#include "worker/job.h"

typedef struct {
  const char *name;
  lua_CFunction function;
  Stock stock; /* where the replaced function is kept */
} Replacement;

/*
 * Puts the functions into the table on top, which is the library `module`, or with NULL the methods
 * of files. They then cross states as the standard functions do. The list ends with a NULL name.
 */
INTERNAL void stand_in_install(lua_State *L, State *state, const char *module,
                               const Replacement *list);

/* Runs the replaced function in the stand-in's frame, so that its errors read as they should. */
static inline int stand_in_call_stock(lua_State *L, Stock stock) {
  return state_of(L)->stock[stock](L);
}

#endif

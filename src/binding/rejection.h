/* What the submitter does with a task that the pool has not accepted. */
#ifndef BINDING_REJECTION_H
#define BINDING_REJECTION_H

#include "binding/binding.h"
#include "scheduler/submit.h"

typedef struct {
  Pool *pool;
  Task *task;
  Verdict verdict;
  Nanos deadline; /* for waiting for room; after it, the task is cancelled */
} Offer;

/*
 * Waits, runs the task or calls the handler, as the verdict says. Afterwards the task is in a pool
 * or settled. Returns LUA_OK, or the status of an error on top that the caller must raise.
 */
INTERNAL int rejection_resolve(lua_State *L, Context *context, Offer offer);

/*
 * In place of rejection_resolve, for VERDICT_MUST_WAIT where blocking_may_yield. The caller returns
 * this at once, with that many results on top. A detached task's reference is taken over.
 */
INTERNAL int rejection_yield_for_room(lua_State *L, Task *task, Nanos deadline, int results);

/* `pool:execute(task)`, inside that task's handler. */
INTERNAL void rejection_pass_on(lua_State *L, Context *context, Pool *pool, Future *task);

/* Raises the error for a verdict that is final. */
INTERNAL int rejection_raise(lua_State *L, Context *context, Pool *pool, Verdict verdict);

/* See Library.abandon_calls: discards the tasks that the state was dealing with. */
INTERNAL void rejection_abandon(Context *context, lua_State *waiting);

#endif

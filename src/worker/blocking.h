/*
 * Waits as Lua code sees them: this translates between Lua and driver/wait.h. An interrupt, Ctrl-C
 * and a deadlock raise an error. In a task of a manual or a work-stealing pool a wait may also
 * yield instead of returning, unless `retry` is NULL. `retry` is then called with the stack as it
 * was, and must repeat the call for the same thing and with the same deadline.
 */
#ifndef WORKER_BLOCKING_H
#define WORKER_BLOCKING_H

#include "driver/wait.h"
#include "worker/job.h"

/* Where the simulating state's registry keeps a deadlock's error, so that no pcall can hide it. */
INTERNAL AddressKey SIMULATED_DEADLOCK_KEY;

/* Whether L belongs to a task that can give its thread back when it waits. */
static inline bool blocking_may_yield(lua_State *L, const Context *context) {
  return job_in(context) && job_in(context)->yieldable == L && lua_isyieldable(L);
}

/* False at the deadline. L's stack keeps alive whatever the goal refers to. */
INTERNAL bool blocking_wait(lua_State *L, Context *context, Goal goal, Nanos deadline,
                            lua_KFunction retry);

/* The same for a future. */
INTERNAL bool blocking_await(lua_State *L, Context *context, Future *future, Nanos deadline,
                             lua_KFunction retry);

/*
 * These two push a function and its two arguments. The call, which may yield, returns when no
 * member of the scope or batch is left; or when the job's hand-overs that are left have ended.
 */
INTERNAL void blocking_push_members_wait(lua_State *L, Context *context, TaskSet *set);
INTERNAL void blocking_push_handovers_wait(lua_State *L, Context *context);

/* From now on, threads that the library does not know may end a script's wait. Any thread. */
INTERNAL void blocking_expect_strangers(void);

#endif

/* What the functions of the C API have in common. */
#ifndef C_API_API_H
#define C_API_API_H

#include "driver/wait.h"
#include "executors.h"
#include "lua_api/arguments.h"
#include "worker/blocking.h"

/* Sets the text of executors_last_error(), and returns the status. */
INTERNAL executors_status api_fail(executors_status status, const char *text);
INTERNAL executors_status api_fail_with(executors_status status, const char *text, size_t length);

INTERNAL bool api_refuse_handle(const void *object);

/*
 * False, with the error set, for NULL and for an object from across a fork or a simulation's edge.
 */
static inline bool api_is_usable(const void *object) {
  return (object && !object_is_stale(object) && !object_is_across_simulation(object)) ||
         api_refuse_handle(object);
}

/*
 * Copies a caller's options, which may be NULL, shorter or longer, over zeroes. It does so even
 * when it refuses them, since a task's `release` must be called all the same.
 */
INTERNAL bool api_read_options(void *options, size_t size, const void *given);

/*
 * Calls `function` under protection with `argument` at index 1 and the top `nargs` values above it.
 * Its results stay on the stack. An error that is not one of the library's own gives `otherwise`.
 */
INTERNAL executors_status api_call(lua_State *L, lua_CFunction function, void *argument, int nargs,
                                   executors_status otherwise);

/* Pushes a function of the module. */
INTERNAL void api_push_function(lua_State *L, const char *name);

/* False, with the error set, for NaN. */
INTERNAL bool api_read_timeout(double timeout, Nanos *deadline);

/* wait_for, for C: OK, TIMEOUT, INTERRUPTED or DEADLOCK. */
INTERNAL executors_status api_wait(Goal goal, Nanos deadline);

/*
 * The same with a plan, whose `must_stop` may be set. If that stops the wait, the result is
 * PENDING.
 */
INTERNAL executors_status api_wait_as(WaitPlan *plan);

/* The waits of executors_wait and executors_help. Helping is for all the futures at once. */
INTERNAL executors_status api_await(Future *future, Nanos deadline);
INTERNAL executors_status api_help(Future *const *futures, size_t count, Nanos deadline);

/*
 * The public status for an ending. Unless it is OK, sets the error from `result`, which may be
 * NULL.
 */
INTERNAL executors_status api_status_of(Status status, const Message *result);

static inline executors_status api_no_memory(void) {
  return api_fail(EXECUTORS_NO_MEMORY, "not enough memory");
}

/* OK or INVALID. `field` is what an error calls the array. */
INTERNAL executors_status api_check_futures(executors_future *const *futures, size_t count,
                                            const char *field);

/* The option fields that tasks and groups share. Zero leaves the inherited value. */
typedef struct {
  const char *name;
  double priority, time_limit;
  const char *key;
  size_t key_length;
} SharedOptions;

/*
 * Overrides those fields in `options`, which holds references to its name and limits, also after a
 * failure. With a key or `needs_own_limits`, the limits are then a copy that nothing else shares.
 */
INTERNAL executors_status api_apply_options(TaskOptions *options, SharedOptions given,
                                            bool needs_own_limits);

/* For executors_host_options. NULL when out of memory. */
INTERNAL Embedding *api_new_embedding(const executors_host_options *options);

#endif

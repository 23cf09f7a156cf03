/* What the files of the C API share. */
#ifndef API_API_H
#define API_API_H

#include "binding/binding.h"
#include "executors.h"
#include "runtime/blocking.h"

/* Sets the text of executors_last_error(), and returns the status. */
INTERNAL executors_status api_fail(executors_status status, const char *text);
INTERNAL executors_status api_fail_with(executors_status status, const char *text, size_t length);

/*
 * False, with the error set, for NULL and for an object from across a fork or a simulation's edge.
 */
INTERNAL bool api_is_usable(const void *object);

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

/* blocking_repeat for C: OK, TIMEOUT, INTERRUPTED, DEADLOCK, or INVALID for NaN. */
INTERNAL executors_status api_repeat(Attempt attempt, void *argument, double timeout);

#endif

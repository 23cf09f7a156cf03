/* A future that waits for a first step, and then takes the outcome of another future. Any thread.
 */
#ifndef FUTURES_FOLLOWER_H
#define FUTURES_FOLLOWER_H

#include "futures/future.h"

/*
 * With `then` NULL, the other future is the one object in the step's result, and a step that does
 * not succeed gives its own outcome. Else it is `then`, and the step's failure counts only if
 * `then` has succeeded. Cancelling the follower cancels the step; and with an interrupt, also the
 * future in its result. NULL when out of memory.
 */
INTERNAL Future *follower_new(Future *step, Future *then);

#endif

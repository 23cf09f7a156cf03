/* allOf and anyOf: futures that follow from several others, and hold no thread. Any thread. */
#ifndef FUTURES_COMPOSE_H
#define FUTURES_COMPOSE_H

#include "futures/future.h"

/*
 * A future for the first of the inputs to finish; or, given `all_result`, for that result once all
 * have succeeded, or else for the first that does not. NULL when out of memory.
 * It has the home and the scope of `like`, which is an input or NULL.
 */
INTERNAL Future *compose_gather(const FutureList *inputs, Future *like, const Draft *all_result);

/* The same with `all_result`, but it waits for all, and then takes the first failure in the list.
 */
INTERNAL Future *compose_settled(const FutureList *inputs, Future *like, const Draft *all_result);

/*
 * A future with the outcome of `future`; or, if `timer` succeeds first, with STATUS_TIME_LIMIT, and
 * `future` is then cancelled and stopped. It cancels the timer when it ends. NULL when out of
 * memory.
 */
INTERNAL Future *compose_timeout(Future *future, Future *timer);

#endif

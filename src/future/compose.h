/* allOf and anyOf: futures that follow from several others, and hold no thread. Any thread. */
#ifndef FUTURE_COMPOSE_H
#define FUTURE_COMPOSE_H

#include "future/future.h"

/*
 * A future for the first of the inputs to finish; or, given `all_result`, for that result once all
 * have succeeded, or else for the first that does not. NULL when out of memory.
 */
INTERNAL Future *compose_gather(const FutureList *inputs, const Draft *all_result);

#endif

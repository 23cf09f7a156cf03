/*
 * Private to the scheduler.
 * A list of a pool's waiting tasks.
 */
#ifndef SCHEDULER_LISTING_H
#define SCHEDULER_LISTING_H

#include "scheduler/state.h"

/* With the pool and its deques locked. NULL when out of memory. */
INTERNAL FutureList *listing_of_waiting(Scheduler *self);

#endif

/* A waiting thread that runs the C tasks which it is waiting for (scheduler/helpers.h). Any thread.
 */
#ifndef RUNTIME_HELP_H
#define RUNTIME_HELP_H

#include "runtime/catcher.h"
#include "scheduler/task.h"

/*
 * Goes once through the futures and all that they wait for, inputs first, and runs each task that
 * it can get. It starts none after the deadline, or once the caller's own task is interrupted. Sets
 * `*next`, with a reference, to a future that ends when it is worth coming again; or to NULL if all
 * are done. False when out of memory.
 */
INTERNAL bool help_once(Future *const *futures, size_t count, Nanos deadline, Future **next);

#endif

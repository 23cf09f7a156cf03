/*
 * Notices tasks that wait for each other in a circle, in one pool or across several. Once a wait
 * with no timeout has lasted CIRCLE_DELAY, its worker examines it: the run publishes what it waits
 * for in `examined`, and the worker follows what that future waits for in turn. The last wait of a
 * circle to be examined finds all the others published. Shorter waits cost nothing.
 */
#ifndef SCHEDULER_CIRCLES_H
#define SCHEDULER_CIRCLES_H

#include "futures/dependencies.h"
#include "scheduler/task.h"

#define CIRCLE_DELAY (100 * MILLISECOND)

/* For the run's worker, with no lock held. True if the wait can never end; it is then forgotten. */
INTERNAL bool circles_examine(DependencySearch *search, Run *run, Future *awaited);

/*
 * The first step of circles_examine. A search remembers what can finish, so the waits that are to
 * share a search must all be published before it begins.
 */
INTERNAL void circles_publish(Run *run, Future *awaited);

/* For the run's worker, when the run's wait has ended other than by `awaited` being done. */
INTERNAL void circles_forget(Run *run);

#endif

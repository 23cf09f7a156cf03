/*
 * A depth-first search of what a future is waiting for. It holds no lock between its steps, and
 * other threads go on meanwhile. But a circle of waits cannot move, so a circle found is real.
 */
#ifndef FUTURES_DEPENDENCIES_H
#define FUTURES_DEPENDENCIES_H

#include "base/map.h"
#include "futures/future.h"

typedef struct DependencyNode DependencyNode;

/*
 * Zeroed to begin with. Several searches may share one, and then skip what the earlier have seen.
 */
typedef struct {
  /* Optional. Is shown each unfinished future that waits for nothing; true ends the search. */
  bool (*accepts)(Future *leaf, void *argument);
  bool shows_all; /* `accepts` is also shown the others, each after what it waits for */
  /* Optional. True for a future that cannot finish unless the waiter does first. */
  bool (*needs_waiter)(Future *future, void *argument);
  void *argument;
  Map numbers; /* a future's address -> 1 + the index of its node */
  DependencyNode *nodes;
  size_t count, capacity, round;
} DependencySearch;

/*
 * Whether `awaited` cannot finish unless `waiter` does first. False also when out of memory, and
 * when `accepts` has ended the search. After that the search can only be freed.
 */
INTERNAL bool dependencies_lead_back(DependencySearch *search, Future *awaited,
                                     const Future *waiter);
INTERNAL void dependency_search_free(DependencySearch *search);

#endif

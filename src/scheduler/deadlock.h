/*
 * The search of who waits for whom. Its graph leads from a wait to what the wait needs: from a
 * future to its inputs, from a running task to that task's own wait, from a held task to the
 * holders of its key or its places, from a queued task to the tasks that occupy the pool's workers,
 * and from a task for the host to the host. A wait is deadlocked if nothing that it needs can go
 * on, and its own task, or the host that is waiting, is among those things.
 *
 * The graph is built while other threads go on. So a deadlock counts only if two searches in a row
 * find the very same waits. Of the waiters that find one deadlock, only one is told.
 * Any thread, with no lock held.
 */
#ifndef SCHEDULER_DEADLOCK_H
#define SCHEDULER_DEADLOCK_H

#include "scheduler/run.h"

INTERNAL void wait_graph_free(WaitGraph *graph);

/* For an open wait, by its own thread. True if it has set Wait.deadlock; the wait must then end. */
INTERNAL bool deadlock_search(WaitGraph *graph, Wait *wait);

/* How long a wait lasts before a search with no limit, and the least time between two such. */
#define SEARCH_PAUSE (100 * MILLISECOND)

/*
 * If the review is due, searches with no limit, and returns as deadlock_search does. The more
 * `reviewers` the group has, the longer each pauses, so that together they take little time.
 */
INTERNAL bool deadlock_review(Review *review, Wait *wait, const struct Mailbox *mailbox,
                              unsigned reviewers);

/* A pause after which building that graph again takes only a small share of the time. */
static inline Nanos wait_graph_pause(const WaitGraph *graph, Nanos least) {
  return nanos_max(least, (Nanos)(graph->node_count + graph->edge_count) * 2 * MICROSECOND);
}

/* In a GRAPH_OF_TIMERS. */
INTERNAL bool wait_graph_never_finishes(WaitGraph *graph, Future *future);

/*
 * A walk in a GRAPH_OF_FUTURES, from a future that may be NULL. wait_graph_next returns that future
 * and the unfinished futures that it needs, each after its own needs, and then NULL. It returns
 * each only once in the graph's life, and the graph keeps them alive.
 */
INTERNAL void wait_graph_begin(WaitGraph *graph, Future *future);
INTERNAL Future *wait_graph_next(WaitGraph *graph);

#endif

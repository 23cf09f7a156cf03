/* Ending child programs together with the programs that they have started. */
#ifndef PLATFORM_CHILD_TREE_H
#define PLATFORM_CHILD_TREE_H

#include "platform/child.h"

/*
 * Sends SIGTERM to the children, which are chained by next_to_end, and to their descendants; and
 * SIGKILL to those that are left after `patience`. Returns when all have ended, and the children
 * are reaped; or after as long again, since a process may be beyond this one's right to signal.
 * Windows has no polite way, and ends them at once.
 */
INTERNAL void child_tree_end(Child *children, Nanos patience);

#endif

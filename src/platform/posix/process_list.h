/* What the system says about its processes. Any thread. */
#ifndef PLATFORM_POSIX_PROCESS_LIST_H
#define PLATFORM_POSIX_PROCESS_LIST_H

#include "platform/clock.h"

#include <stdbool.h>

typedef struct {
  int pid, parent;
  int64_t birth; /* tells it from a later process with the same pid; 0 if unknown */
  bool is_zombie;
} Process;

/* Visits every process that can be seen. Returns false if the system did not tell of all. */
INTERNAL bool process_list_each(void (*visit)(const Process *process, void *argument),
                                void *argument);

/*
 * Whether the process began after the instant, and was given that entry in its environment. Only
 * Linux tells.
 */
INTERNAL bool process_has_marker(const Process *process, Nanos since, const char *marker);

/* Whether a child has that pipe, given by its inode, as stdin or stdout. Only Linux tells. */
INTERNAL bool process_child_holds_pipe(uint64_t pipe);

#endif

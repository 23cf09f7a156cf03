/* A simulated pool's queue: first in first out, or by priority and then by age. One thread. */
#ifndef LAB_BACKLOG_H
#define LAB_BACKLOG_H

#include "lab/task.h"

typedef struct {
  bool by_priority;
  size_t size;
  Link list;
  Heap heap;
  uint64_t pushes;
} Backlog;

/* False when out of memory. */
INTERNAL bool backlog_push(Backlog *backlog, ModelTask *task);
INTERNAL void backlog_remove(Backlog *backlog, ModelTask *task);

/* The task that runs next, or NULL. */
INTERNAL ModelTask *backlog_first(const Backlog *backlog);

/* The task after that one, or NULL. They are in order after backlog_sort, until the next change. */
INTERNAL ModelTask *backlog_after(const Backlog *backlog, const ModelTask *task);
INTERNAL void backlog_sort(Backlog *backlog);

#endif

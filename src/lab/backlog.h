/* A simulated pool's queue: first in first out, or by priority and then by arrival. One thread. */
#ifndef LAB_BACKLOG_H
#define LAB_BACKLOG_H

#include "base/heap.h"
#include "lab/task.h"

/* A zeroed Backlog is an empty FIFO. */
typedef struct {
  bool by_priority;
  size_t size;
  ModelTask *ring;
  size_t head, capacity; /* the capacity is 0 or a power of two */
  Heap heap;
} Backlog;

/* False when out of memory. */
INTERNAL bool backlog_push(Backlog *backlog, ModelTask task, double priority);

/* Position 0 runs next. The others are in order after backlog_sort, until the next change. */
INTERNAL ModelTask backlog_at(const Backlog *backlog, size_t position);
INTERNAL ModelTask backlog_take(Backlog *backlog, size_t position);
INTERNAL void backlog_sort(Backlog *backlog);
INTERNAL void backlog_free(Backlog *backlog);

#endif

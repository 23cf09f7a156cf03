/* A pool's waiting tasks, in the order they will run. Guarded by the pool's lock. */
#ifndef CORE_QUEUE_H
#define CORE_QUEUE_H

#include "core/future.h"

typedef enum { ORDER_FIFO, ORDER_PRIORITY, ORDER_DELAY } Order;

typedef struct {
  Order order;
  size_t size;
  Link list; /* for ORDER_FIFO */
  Heap heap; /* for the others */
  uint64_t last_rank;
} Queue;

void queue_init(Queue *queue, Order order);

/* False when out of memory. */
bool queue_push(Queue *queue, Future *task);

/* Appends a chain that is linked by `link.next` from the newest task to the oldest. FIFO only. */
void queue_push_chain(Queue *queue, Link *newest);
void queue_remove(Queue *queue, Future *task);

/* The next to run, or NULL. */
Future *queue_head(const Queue *queue);

/* The next to run of those that lack the flag, or NULL. */
Future *queue_first_without(Queue *queue, unsigned flag);

/* Fills `tasks` with all of them, the next to run first. */
void queue_list(Queue *queue, Future **tasks);

/* When the head of a delay queue that is not empty falls due. */
static inline Nanos queue_due(const Queue *queue) { return queue->heap.entries[0].key; }

static inline Future *queue_at(const Queue *queue, size_t index) {
  return CONTAINER_OF(queue->heap.entries[index].item, Future, heap_index);
}

#endif

/*
 * Private to the scheduler.
 * The kinds of queue: first in first out, by priority, by due time, and a work-stealing pool's.
 */
#ifndef SCHEDULER_POLICIES_H
#define SCHEDULER_POLICIES_H

#include "scheduler/queue.h"

INTERNAL void queue_init(Queue *queue, Order order);
INTERNAL void queue_free(Queue *queue);

#endif

#include "core/queue.h"

void queue_init(Queue *queue, Order order) {
  *queue = (Queue){.order = order};
  list_init(&queue->list);
}

/* A periodic task keeps its first rank, so that ties always fall the same way. */
static HeapEntry entry_for(Queue *queue, Future *task) {
  Extras *extras = future_extras(task);
  HeapEntry entry = {.item = &task->heap_index};
  entry.rank = extras && extras->rank ? extras->rank : ++queue->last_rank;
  if (extras) extras->rank = entry.rank;
  if (queue->order == ORDER_PRIORITY)
    entry.key = heap_key(future_options(task)->priority);
  else
    entry.key = task->since;
  return entry;
}

bool queue_push(Queue *queue, Future *task) {
  if (queue->order == ORDER_FIFO)
    list_append(&queue->list, &task->link);
  else if (!heap_push(&queue->heap, entry_for(queue, task)))
    return false;
  task->queued = true;
  queue->size++;
  return true;
}

void queue_push_chain(Queue *queue, Link *newest) {
  Link *tail = queue->list.prev;
  for (Link *link = newest, *older; link; link = older) {
    older = link->next;
    list_insert_after(tail, link);
    future_of(link)->queued = true;
    queue->size++;
  }
}

void queue_remove(Queue *queue, Future *task) {
  if (queue->order == ORDER_FIFO)
    list_remove(&task->link);
  else
    heap_remove(&queue->heap, task->heap_index);
  task->queued = false;
  queue->size--;
}

Future *queue_head(const Queue *queue) {
  if (queue->size == 0) return NULL;
  return queue->order == ORDER_FIFO ? future_of(queue->list.next) : queue_at(queue, 0);
}

Future *queue_first_without(Queue *queue, unsigned flag) {
  if (queue->heap.size > 0 && queue_at(queue, 0)->flags & flag) heap_sort(&queue->heap);
  for (size_t i = 0; i < queue->heap.size; i++)
    if (!(queue_at(queue, i)->flags & flag)) return queue_at(queue, i);
  LIST_EACH(link, &queue->list) {
    if (!(future_of(link)->flags & flag)) return future_of(link);
  }
  return NULL;
}

void queue_list(Queue *queue, Future **tasks) {
  heap_sort(&queue->heap);
  for (size_t i = 0; i < queue->heap.size; i++) *tasks++ = queue_at(queue, i);
  LIST_EACH(link, &queue->list) *tasks++ = future_of(link);
}

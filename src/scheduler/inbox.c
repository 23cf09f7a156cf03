#include "scheduler/inbox.h"

#include "observe/trace.h"

INTERNAL_VARIABLE Link inbox_closed_marker;

/* A policy that takes posts keeps its tasks in the queue's list, in the order of arrival. */
static void queue_chain(Queue *queue, Link *newest) {
  Link *tail = queue->list.prev;
  size_t size = queue->size;
  for (Link *link = newest, *older; link; link = older) {
    older = link->next;
    list_insert_after(tail, link);
    ((Task *)future_of(link))->is_queued = true;
    size++;
  }
  queue_set_size(queue, size);
}

void inbox_collect(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  stress_point();
  if (self->inbox_is_open && self->inbox)
    queue_chain(&self->queue, atomic_exchange(&self->inbox, NULL));
}

void inbox_close(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  stress_point();
  if (!self->inbox_is_open) return;
  self->inbox_is_open = false;
  queue_chain(&self->queue, atomic_exchange(&self->inbox, INBOX_CLOSED));
}

bool inbox_may_open(const Scheduler *self) {
  const Workers *workers = &self->workers;
  const Sizing *sizing = &self->settings.sizing;
  return (workers->parked_count == 0 || workers->searching_count > 0) &&
         self->policy->takes_posts &&
         workers->size >= (sizing->grows_first ? sizing->max : sizing->core) && workers->size > 0 &&
         pool_state(&self->pool) == POOL_RUNNING && !trace_is_on() &&
         self->policy->is_searched(&self->settings.sizing);
}

void inbox_open(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  stress_point();
  self->inbox_is_open = true;
  atomic_store_explicit(&self->inbox, NULL, memory_order_release);
}

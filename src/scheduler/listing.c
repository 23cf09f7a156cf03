#include "scheduler/listing.h"

#include "scheduler/holds.h"
#include "scheduler/inbox.h"

static bool add_to_list(Task *task, void *argument) {
  FutureList *list = argument;
  list->items[list->count++] = object_retain(task);
  return true;
}

FutureList *listing_of_waiting(Scheduler *self) {
  FutureList *list;
  inbox_collect(self);
  /* Only under the lock is the count known. */
  UNDER_LOCK(list = future_list_new(scheduler_waiting(self) + deques_size(&self->deques)));
  if (!list) return NULL;
  self->policy->visit(&self->queue, add_to_list, list);
  deques_visit(&self->deques, add_to_list, list);
  holds_visit(self, add_to_list, list);
  return list;
}

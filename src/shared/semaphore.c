#include "shared/semaphore.h"

Semaphore *semaphore_new(int64_t permits) {
  static const ObjectType SEMAPHORE = {KIND_SEMAPHORE, false, .clear = NULL};
  Semaphore *semaphore = object_new(&SEMAPHORE, sizeof *semaphore);
  if (!semaphore) return NULL;
  semaphore->permits = permits;
  monitor_init(&semaphore->monitor, LOCK_LEAF);
  list_init(&semaphore->waiters);
  return semaphore;
}

/* A waiter that is woken may give up instead of trying again, so a release wakes them all. */
void semaphore_release(Semaphore *semaphore) {
  monitor_lock(&semaphore->monitor);
  semaphore->permits += semaphore->permits < INT64_MAX;
  monitor_wake_all(&semaphore->monitor, &semaphore->waiters);
  monitor_unlock(&semaphore->monitor);
}

bool semaphore_try_acquire(Semaphore *semaphore, Waiter *waiter) {
  monitor_lock(&semaphore->monitor);
  bool has_permit = semaphore->permits > 0;
  if (has_permit)
    semaphore->permits--;
  else
    monitor_enlist(&semaphore->monitor, &semaphore->waiters, waiter);
  monitor_unlock(&semaphore->monitor);
  return has_permit;
}

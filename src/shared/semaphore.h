/* A counting semaphore. Any thread. */
#ifndef SHARED_SEMAPHORE_H
#define SHARED_SEMAPHORE_H

#include "base/monitor.h"
#include "base/object.h"

typedef struct {
  Object object;
  Monitor monitor;
  _Atomic int64_t permits; /* written under the monitor */
  Link waiters;            /* guarded by the monitor */
} Semaphore;

INTERNAL Semaphore *semaphore_new(int64_t permits);

/* If there is no permit, it has enlisted the waiter, which may be NULL. */
INTERNAL bool semaphore_try_acquire(Semaphore *semaphore, Waiter *waiter);
INTERNAL void semaphore_release(Semaphore *semaphore);

#endif

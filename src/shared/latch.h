/* A count that threads wait to reach zero. Any thread. */
#ifndef SHARED_LATCH_H
#define SHARED_LATCH_H

#include "base/monitor.h"

typedef struct {
  Object object;
  Monitor monitor;
  _Atomic int64_t count; /* written under the lock */
  Link waiters;          /* guarded by the lock */
} Latch;

INTERNAL Latch *latch_new(int64_t count);
INTERNAL void latch_count_down(Latch *latch);

/* If the count is not zero, enlists the waiter, which may be NULL. */
INTERNAL bool latch_is_open(Latch *latch, Waiter *waiter);

#endif

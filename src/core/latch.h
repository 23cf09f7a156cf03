/* A count that threads wait to reach zero. Any thread. */
#ifndef CORE_LATCH_H
#define CORE_LATCH_H

#include "base/object.h"
#include "core/wait.h"

typedef struct {
  Object object;
  Mutex lock;
  _Atomic int64_t count; /* written under the lock */
  Link waiters;          /* guarded by the lock */
} Latch;

Latch *latch_new(int64_t count);
void latch_count_down(Latch *latch);
bool latch_wait(Latch *latch, Wait wait);

#endif

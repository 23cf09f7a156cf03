#include "shared/latch.h"

static const ObjectType LATCH = {KIND_LATCH, false, .clear = NULL};

Latch *latch_new(int64_t count) {
  Latch *latch = object_new(&LATCH, sizeof *latch);
  if (!latch) return NULL;
  latch->count = count;
  monitor_init(&latch->monitor, LOCK_LEAF);
  list_init(&latch->waiters);
  return latch;
}

void latch_count_down(Latch *latch) {
  monitor_lock(&latch->monitor);
  if (latch->count > 0 && --latch->count == 0) monitor_wake_all(&latch->monitor, &latch->waiters);
  monitor_unlock(&latch->monitor);
}

bool latch_is_open(Latch *latch, Waiter *waiter) {
  if (latch->count == 0 || !waiter) return latch->count == 0;
  monitor_lock(&latch->monitor);
  bool is_open = latch->count == 0;
  if (!is_open) monitor_enlist(&latch->monitor, &latch->waiters, waiter);
  monitor_unlock(&latch->monitor);
  return is_open;
}

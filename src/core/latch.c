#include "core/latch.h"

static const ObjectType LATCH = {KIND_LATCH, false, NULL};

Latch *latch_new(int64_t count) {
  Latch *latch = object_new(&LATCH, sizeof *latch);
  if (!latch) return NULL;
  latch->count = count;
  list_init(&latch->waiters);
  return latch;
}

void latch_count_down(Latch *latch) {
  mutex_lock(&latch->lock, LOCK_LEAF);
  if (latch->count > 0 && --latch->count == 0) waiters_wake_all(&latch->waiters);
  mutex_unlock(&latch->lock);
}

bool latch_wait(Latch *latch, Wait wait) {
  if (latch->count == 0) return true;
  mutex_lock(&latch->lock, LOCK_LEAF);
  if (latch->count > 0) waiters_wait(&latch->waiters, &latch->lock, wait);
  mutex_unlock(&latch->lock);
  return latch->count == 0;
}

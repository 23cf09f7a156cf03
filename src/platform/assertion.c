#include "platform/assertion.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Conditions ---- */

#if ASSERTS
_Noreturn void assertion_failed(const char *condition, const char *file, int line) {
  fprintf(stderr, "%s:%d: assertion failed: %s\n", file, line, condition);
  abort();
}
#endif

/* ---- The order of locks ---- */

#if ASSERTS

static THREAD_LOCAL struct { int by_rank[LOCK_RANKS], total, excuses; } held;

void lock_order_enter(LockRank rank) {
  ASSERT(held.by_rank[rank] == 0 || rank == LOCK_DEQUE || rank == LOCK_FUTURE);
  for (int inner = (int)rank + 1; inner < LOCK_RANKS; inner++) ASSERT(held.by_rank[inner] == 0);
  held.by_rank[rank]++;
  held.total++;
}

void lock_order_leave(LockRank rank) {
  ASSERT(held.by_rank[rank] > 0);
  held.by_rank[rank]--;
  held.total--;
}

bool lock_order_holds_none(void) { return held.total == 0; }
bool lock_order_allows_slow_call(void) { return held.total == 0 || held.excuses > 0; }
void lock_order_excuse(int change) { held.excuses += change; }
const void *lock_order_thread(void) { return &held; }

#endif

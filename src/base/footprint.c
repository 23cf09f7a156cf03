#include "base/footprint.h"

#include "platform/compiler.h"
/* A thread counts this much in private, so that small messages do not contend for the total. */
#define BATCH ((ptrdiff_t)16 << 10)

INTERNAL_VARIABLE _Atomic ptrdiff_t footprint_bytes;
static THREAD_LOCAL ptrdiff_t unflushed;

void footprint_flush(void) {
  atomic_fetch_add_explicit(&footprint_bytes, unflushed, memory_order_relaxed);
  unflushed = 0;
}

void footprint_add(size_t bytes) {
  if ((unflushed += (ptrdiff_t)bytes) >= BATCH) footprint_flush();
}

void footprint_remove(size_t bytes) {
  if ((unflushed -= (ptrdiff_t)bytes) <= -BATCH) footprint_flush();
}

/* Counting the memory that no Lua collector can see. */
#ifndef BASE_FOOTPRINT_H
#define BASE_FOOTPRINT_H

#include <stdatomic.h>
#include <stddef.h>

#include "base/object.h"
#include "platform/compiler.h"
#include "platform/memory.h"

/* ---- Footprint ---- */

/*
 * The memory of the whole process that handles may keep alive, and that no Lua collector can see:
 * messages, buffers, pools and worker states. Which handle holds which bytes is not recorded, since
 * a queue fills and a future completes on other threads. Instead, each state tells its collector
 * when the total grows (state/context.h). Any thread.
 */

/* Atomic. It lags by a few KiB for each thread, and so may be below zero. */
INTERNAL _Atomic ptrdiff_t footprint_bytes;

static inline ptrdiff_t footprint_total(void) {
  return atomic_load_explicit(&footprint_bytes, memory_order_relaxed);
}

INTERNAL void footprint_add(size_t bytes);
INTERNAL void footprint_remove(size_t bytes);

/* For a thread that is ending. */
INTERNAL void footprint_flush(void);

/* ---- Charges ---- */

/* An object that makes the bytes count against the account until it is destroyed; or NULL. */
INTERNAL Object *charge_new(Account *account, size_t bytes);

#endif

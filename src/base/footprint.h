/* Counting the memory that no Lua collector can see. */
#ifndef BASE_FOOTPRINT_H
#define BASE_FOOTPRINT_H

#include <stdatomic.h>
#include <stddef.h>

#include "base/object.h"
#include "platform/compiler.h"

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

/* ---- Account ---- */

/* Memory outside a Lua state that counts against the state's limit. Any thread. */

typedef struct {
  Object object;
  atomic_size_t bytes;
} Account;

/* NULL when out of memory. */
INTERNAL Account *account_new(void);

/* `account` may be NULL. */
static inline size_t account_bytes(const Account *account) { return account ? account->bytes : 0; }

/* Returns a charge: an object whose bytes count until it is destroyed. NULL when out of memory. */
INTERNAL Object *account_charge(Account *account, size_t bytes);

#endif

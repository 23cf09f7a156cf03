#include "base/footprint.h"

/* ---- Footprint ---- */

/*
 * A thread keeps a private count up to this size, so that small messages do not contend for the
 * total.
 */
#define FLUSHED_AT ((ptrdiff_t)16 << 10)

INTERNAL_VARIABLE _Atomic ptrdiff_t footprint_bytes;
static THREAD_LOCAL ptrdiff_t unflushed;

void footprint_flush(void) {
  atomic_fetch_add_explicit(&footprint_bytes, unflushed, memory_order_relaxed);
  unflushed = 0;
}

void footprint_add(size_t bytes) {
  if ((unflushed += (ptrdiff_t)bytes) >= FLUSHED_AT) footprint_flush();
}

void footprint_remove(size_t bytes) {
  if ((unflushed -= (ptrdiff_t)bytes) <= -FLUSHED_AT) footprint_flush();
}

/* ---- Charges ---- */

typedef struct {
  Object object;
  Account *account; /* immutable */
  size_t bytes;     /* immutable, and above zero */
} Charge;

static void refund(Object *object) {
  account_remove(((Charge *)object)->account, ((Charge *)object)->bytes);
}

Object *charge_new(Account *account, size_t bytes) {
  static const ObjectType CHARGE = {KIND_OPAQUE, .survives_fork = true, .clear = refund};
  Charge *charge = object_new(&CHARGE, sizeof *charge);
  if (!charge) return NULL;
  account_add(charge->account = account, charge->bytes = bytes + 1);
  return &charge->object;
}

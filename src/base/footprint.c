#include "base/footprint.h"

/* ---- Footprint ---- */

/*
 * A thread keeps a private count up to this size, so that small messages do not contend for the
 * total.
 */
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

/* ---- Account ---- */

typedef struct {
  Object object;
  Account *account; /* immutable, and retained */
  size_t bytes;     /* immutable */
} Charge;

Account *account_new(void) {
  static const ObjectType ACCOUNT = {KIND_OPAQUE, .survives_fork = true, .clear = NULL};
  return object_new(&ACCOUNT, sizeof(Account));
}

static void refund(Object *object) {
  Charge *charge = (Charge *)object;
  charge->account->bytes -= charge->bytes;
  object_release(charge->account);
}

Object *account_charge(Account *account, size_t bytes) {
  static const ObjectType CHARGE = {KIND_OPAQUE, .survives_fork = true, .clear = refund};
  Charge *charge = object_new(&CHARGE, sizeof *charge);
  if (!charge) return NULL;
  charge->account = object_retain(account);
  account->bytes += charge->bytes = bytes;
  return &charge->object;
}

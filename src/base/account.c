#include "base/account.h"

typedef struct {
  Object object;
  Account *account; /* immutable, and retained */
  size_t bytes;     /* immutable */
} Charge;

Account *account_new(void) {
  static const ObjectType ACCOUNT = {KIND_OPAQUE, true, .clear = NULL};
  return object_new(&ACCOUNT, sizeof(Account));
}

static void refund(Object *object) {
  Charge *charge = (Charge *)object;
  charge->account->bytes -= charge->bytes;
  object_release(charge->account);
}

Object *account_charge(Account *account, size_t bytes) {
  static const ObjectType CHARGE = {KIND_OPAQUE, true, .clear = refund};
  Charge *charge = object_new(&CHARGE, sizeof *charge);
  if (!charge) return NULL;
  charge->account = object_retain(account);
  account->bytes += charge->bytes = bytes;
  return &charge->object;
}

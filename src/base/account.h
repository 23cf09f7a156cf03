/* Memory outside a Lua state that counts against the state's limit. Any thread. */
#ifndef BASE_ACCOUNT_H
#define BASE_ACCOUNT_H

#include "base/object.h"

typedef struct {
  Object object;
  atomic_size_t bytes;
} Account;

/* NULL when out of memory. */
INTERNAL Account *account_new(void);

/* `account` may be NULL. */
static inline size_t account_bytes(const Account *account) { return account ? account->bytes : 0; }

/* A charge: the bytes count until this object is destroyed. NULL when out of memory. */
INTERNAL Object *account_charge(Account *account, size_t bytes);

#endif

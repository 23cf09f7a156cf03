/* What the states share of a thread local. Each state's own value is in its TABLE_LOCALS. */
#ifndef TRANSFER_LOCAL_H
#define TRANSFER_LOCAL_H

#include "base/message.h"

/* The user value of the handle that newThreadLocal returned. */
enum { LOCAL_SUPPLIER = 1 };

/* Outlives its thread local, so that a state can tell which of its values to drop. */
typedef struct {
  Object object;
  atomic_bool is_over;
} Lifetime;

typedef struct {
  Object object;
  Lifetime *lifetime; /* immutable, retained */
  _Atomic(BoxedMessage *)
      supplier; /* retained; set by the state that made it, before it first crosses */
} ThreadLocal;

#endif

/*
 * References to a shared object that one thread takes and returns in bulk, so that a submitter and
 * its workers do not write to the same count for every task. For that thread only.
 */
#ifndef BASE_CREDIT_H
#define BASE_CREDIT_H

#include "base/object.h"

typedef struct {
  void *object;   /* may be NULL */
  unsigned count; /* else at least one */
} Credit;

#define CREDIT_BATCH 256

/* The object, with one of the references. */
static inline void *credit_take(Credit *credit) {
  if (credit->count == 1) {
    object_retain_many(credit->object, CREDIT_BATCH);
    credit->count += CREDIT_BATCH;
  }
  credit->count--;
  return credit->object;
}

static inline void credit_return(Credit *credit) {
  if (++credit->count <= 2 * CREDIT_BATCH) return;
  credit->count -= CREDIT_BATCH;
  object_release_many(credit->object, CREDIT_BATCH);
}

/* Releases the references, and takes over one to another object, or NULL. */
static inline void credit_replace(Credit *credit, void *object) {
  Credit old = *credit;
  *credit = (Credit){object, object != NULL};
  if (old.object) object_release_many(old.object, old.count);
}

#endif

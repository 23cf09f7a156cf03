/*
 * What may hold a view's tasks back: a key, limits on their number and rate, and the pause before a
 * retry. holds.h applies them.
 */
#ifndef SCHEDULER_LIMITS_H
#define SCHEDULER_LIMITS_H

#include "base/heap.h"
#include "base/list.h"
#include "base/message.h"

/*
 * Lets at most `most` tasks through at a time. With an `interval` it is a rate: a task then keeps
 * its place only until it starts, and the next may pass that long afterwards.
 */
typedef struct Limiter {
  Object object;
  /* Immutable. */
  struct Limiter *outer; /* retained: the next that a task must pass, or NULL */
  uint64_t id;           /* for traces */
  size_t most;
  Nanos interval;
  /* Guarded by the lock of its view's pool. */
  size_t holders;
  Nanos opens_at;
  Link waiting;
  Timer timer; /* set while tasks wait only for `opens_at` */
} Limiter;

typedef struct {
  uint32_t attempts; /* 0 for no retry */
  double delay, factor, jitter;
  BoxedMessage *when; /* retained: the runner's own; may be NULL */
} Retry;

/* Immutable once shared. Each pointer is retained, and may be NULL. */
typedef struct {
  Object object;
  Blob *key;
  uint64_t key_hash;
  Limiter *limiter;
  Retry retry;
} Limits;

/* A copy of `like`, which may be NULL. These two return NULL, or false, when out of memory. */
INTERNAL Limits *limits_new(const Limits *like);

/* Puts a new limiter in front of the others. */
INTERNAL bool limits_add_limiter(Limits *limits, size_t most, Nanos interval);

INTERNAL bool limits_have_other_key(const Limits *limits, const void *bytes, size_t size);

/* Takes over the reference to the key. */
INTERNAL void limits_set_key(Limits *limits, Blob *key);

/* A task's part of all this. It lies after the task's Extras, and the pool's lock guards it. */
typedef struct Hold {
  enum {
    HOLD_OUTSIDE,    /* not yet submitted, or finished */
    HOLD_ON_TIMER,   /* until it is due, or its next attempt is */
    HOLD_ON_KEY,     /* its future's link is among the followers of its key's holder */
    HOLD_ON_LIMITER, /* that link is in the `waiting` of `next` */
    HOLD_RELEASED,   /* that link is in Holds.released */
    HOLD_PASSED      /* it is queued, or running */
  } stage;
  uint32_t failures; /* also its executor's to read */
  bool has_key, has_started;
  Limiter *next; /* it has passed those before this */
  Link link;     /* in Holds.all in the four middle stages, and then in Holds.passed */
  Timer timer;
  /* With `has_key`. */
  struct Task *next_in_bucket;
  Link followers;
} Hold;

#endif

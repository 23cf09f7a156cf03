/*
 * The rules for tasks that count as queued, but are not yet allowed to run. Such a task waits in
 * turn for its time, for its key, and for each limiter from the innermost out, and keeps what it
 * has passed. All tasks take these in one order, so none can deadlock. The task is then released.
 *
 * This module knows no pool and no task, so that the lab's simulator can use it too. The owner of a
 * Holds does the locking, for its holds and their limiters as well.
 */
#ifndef SCHEDULER_HOLDS_H
#define SCHEDULER_HOLDS_H

#include "base/heap.h"
#include "base/list.h"
#include "platform/memory.h"

/*
 * Lets at most `most` tasks through at a time. With an `interval` it is a rate: a task then keeps
 * its place only until it starts, and the next may pass that long afterwards. Waiting tasks pass by
 * priority.
 */
typedef struct Limiter {
  /* Immutable. */
  struct Limiter *outer; /* the next that a task must pass, or NULL */
  size_t most;
  Nanos interval;

  size_t holders;
  Nanos opens_at;
  Link waiting;
  Timers by_priority; /* the same tasks, each by its `timer`, with its priority for a deadline */
  Timer timer;        /* set while tasks wait only for `opens_at` */
} Limiter;

static inline void limiter_init(Limiter *limiter, Limiter *outer, size_t most, Nanos interval) {
  *limiter = (Limiter){outer, most, .interval = interval};
  list_init(&limiter->waiting);
}

/* Tasks with equal keys run one at a time, in their order. */
typedef struct {
  uint64_t hash;
  const char *bytes;
  size_t size; /* may be 0, if the hash says it all */
} HoldKey;

typedef enum {
  HOLD_OUTSIDE,    /* not yet submitted, or finished */
  HOLD_ON_TIMER,   /* until it is due, or its next attempt is */
  HOLD_ON_KEY,     /* its `turn` is among the followers of its key's holder */
  HOLD_ON_LIMITER, /* its `turn` is in the `waiting` of `next` */
  HOLD_RELEASED,   /* its `turn` is in Holds.released */
  HOLD_PASSED      /* it is queued, or running */
} HoldStage;

/* One task's part in all this. Set the first three fields, and zero the rest. */
typedef struct Hold {
  const HoldKey *key; /* or NULL */
  Limiter *first;     /* likewise */
  int64_t priority;   /* a heap_key: the least goes through a limiter first */
  HoldStage stage;
  bool has_key, has_started;
  Limiter *next; /* it has passed the limiters before this */
  Link link;     /* in Holds.all in the four middle stages, and then in Holds.passed */
  Link turn;
  Timer timer;
  /* With `has_key`. */
  struct Hold *next_in_bucket;
  Link followers;
} Hold;

#define FEW_KEY_BUCKETS 8

/* The holders of keys. The table is chained through them, so an unused key takes no memory. */
typedef struct {
  size_t count, bucket_count; /* `bucket_count` is 0 while `few` is in use */
  Hold **buckets, *few[FEW_KEY_BUCKETS];
} Keys;

typedef struct Holds {
  Nanos (*now)(const struct Holds *holds);
  Link all;          /* the holds of one key are in their order */
  size_t count;      /* of `all`, which includes the released */
  Link *last_passed; /* see holds_first_that */
  Link released;
  Link passed;       /* no longer held, and still with a key or a place */
  bool has_loosened; /* a task has given up a key or a place since the owner cleared this */
  uint64_t arrivals; /* at limiters, so far */
  Keys keys;
  Timers task_timers, limiter_timers;
} Holds;

INTERNAL void holds_init(Holds *holds, Nanos (*now)(const Holds *holds));
INTERNAL void holds_free(Holds *holds);

/* For a link of Holds.all or Holds.passed. */
static inline Hold *hold_at(Link *link) { return CONTAINER_OF(link, Hold, link); }

static inline bool hold_is_waiting(const Hold *hold) {
  return hold->stage != HOLD_OUTSIDE && hold->stage != HOLD_PASSED;
}

/* Whether a task that has yet to be admitted would have to wait for its key or for a limiter. */
INTERNAL bool holds_would_wait(Holds *holds, const Hold *hold);

/* For a task that would not have to wait: takes its key and its places. */
INTERNAL void holds_pass(Holds *holds, Hold *hold);

/* For a task that would have to wait, or that is not to go on before `until`, which may be 0. */
INTERNAL void holds_add(Holds *holds, Hold *hold, Nanos until);

/* The next released task, which has then passed; or NULL. */
INTERNAL Hold *holds_take_released(Holds *holds);

/* For a task at any stage. */
INTERNAL void holds_set_priority(Hold *hold, int64_t priority);

/* As a task starts: its rates count from now. */
INTERNAL void holds_note_start(Holds *holds, Hold *hold);

/*
 * At any stage: the task stops waiting, and gives up its places and, unless it `keeps_key`, its
 * key.
 */
INTERNAL void holds_leave(Holds *holds, Hold *hold, bool keeps_key);

/* When holds_ring is next needed. */
static inline Nanos holds_due(const Holds *holds) {
  return nanos_min(timers_due(&holds->task_timers), timers_due(&holds->limiter_timers));
}

INTERNAL void holds_ring(Holds *holds, Nanos now);

/* A task that is waiting for a timer, its own or a limiter's; or NULL. */
INTERNAL Hold *holds_first_timed(Holds *holds);

/*
 * The oldest of Holds.all whose link is accepted, or NULL. Every call must pass the same `accepts`.
 */
INTERNAL Hold *holds_first_that(Holds *holds, bool (*accepts)(Link *link));

/* The holder of that key, or NULL. */
INTERNAL Hold *holds_find_key(Holds *holds, const HoldKey *key);

/* Visits the tasks that have a place in the limiter, until `visit` returns false. */
INTERNAL void holds_visit_holders(Holds *holds, const Limiter *limiter,
                                  bool (*visit)(Hold *hold, void *argument), void *argument);

#endif

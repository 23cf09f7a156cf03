/*
 * The tasks of a simulated pool that a key or a limiter holds back, by the rules of
 * the scheduler's holds. One thread.
 */
#ifndef LAB_MODEL_HOLDS_H
#define LAB_MODEL_HOLDS_H

#include "base/map.h"
#include "lab/task.h"

/* As a Limiter of scheduler/limits.h. */
typedef struct {
  size_t most, holders;
  Nanos interval, opens_at;
  uint32_t outer; /* from 1, or 0 */
  bool is_timed;  /* it is in ModelHolds.timers */
  HeapIndex index;
  Link waiting;
} ModelLimiter;

typedef struct {
  const Nanos *now;
  ModelLimiter *limiters;
  Map keys;    /* a key -> the task that has it */
  Heap timers; /* the limiters at which tasks wait only for the time */
  Link all, released;
  size_t count;      /* of `all`, which includes the released */
  bool has_loosened; /* a task has given up its key or its places since this was cleared */
  bool lacks_memory;
} ModelHolds;

static inline bool model_is_limited(const ModelTask *task) {
  return task->demand.marks.key || task->demand.marks.limiter;
}

INTERNAL bool model_holds_would_wait(const ModelHolds *holds, const ModelTask *task);

/* Takes the task's key and places as far as it can. A task that need not wait is released at once.
 */
INTERNAL void model_holds_add(ModelHolds *holds, ModelTask *task);

/* The next released task, or NULL. */
INTERNAL ModelTask *model_holds_take_released(ModelHolds *holds);

INTERNAL void model_holds_note_start(ModelHolds *holds, ModelTask *task);

/* For a task at any stage after model_holds_add: it stops waiting, and gives up all that it has. */
INTERNAL void model_holds_leave(ModelHolds *holds, ModelTask *task);

static inline Nanos model_holds_due(const ModelHolds *holds) {
  return holds->timers.size ? holds->timers.entries[0].key : NEVER;
}

/* At that instant. */
INTERNAL void model_holds_ring(ModelHolds *holds);

INTERNAL void model_holds_free(ModelHolds *holds);

#endif

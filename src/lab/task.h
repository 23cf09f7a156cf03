/* What the lab's clients ask for, and the tasks that they send for it. */
#ifndef LAB_TASK_H
#define LAB_TASK_H

#include "base/heap.h"
#include "base/list.h"
#include "platform/clock.h"

/* As the lab's Lua packs it for each task of a trace. */
typedef struct {
  uint64_t key;         /* 0 for none */
  double priority;      /* NaN for none */
  uint32_t limiter;     /* from 1: the innermost of the plan's that applies; or 0 */
  uint32_t class_index; /* from 0 */
} Marks;

typedef struct {
  Nanos arrival; /* when it was due to be submitted, even if the producer was held up */
  Nanos service;
  int64_t number; /* from 1 */
  Marks marks;
} Demand;

typedef enum {
  STAGE_OUTSIDE,
  STAGE_HELD,
  STAGE_QUEUED,
  STAGE_RUNNING,
  STAGE_ENDED /* it has run, or has been dropped */
} Stage;

/* One attempt at a demand. */
typedef struct {
  Link link; /* in the list for its stage, or among the spares */
  Demand demand;
  /* traffic.c */
  Nanos deadline;
  HeapIndex agenda_index;
  uint16_t attempt; /* from 1 */
  bool is_sent, is_awaited;
  /* The model's. */
  uint8_t stage;
  HeapIndex queue_index;
  struct ModelHold *hold; /* while it is in the pool, if it has a key or a limiter; else NULL */
} ModelTask;

static inline ModelTask *model_task_at(Link *link) { return (ModelTask *)link; }

#endif

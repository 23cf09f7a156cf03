/*
 * A pool and its one producer in virtual time. Admission and keep-alive come from
 * scheduler/rules.h. One thread.
 *
 * Running tasks share the cores equally. So they all gain service at the same rate, and one clock,
 * `work`, orders their ends however that rate changes. With enough cores it keeps up with `now`.
 *
 * After a failure the model does nothing more, and can only be freed.
 */
#ifndef LAB_MODEL_H
#define LAB_MODEL_H

#include "base/list.h"
#include "lab/backlog.h"
#include "lab/tally.h"

typedef struct {
  Sizing sizing;
  size_t cores;
  Nanos now, work;
  int workers, idle, largest;
  size_t largest_queue;
  Backlog backlog;
  Heap running;      /* by the `work` at which each ends */
  Heap keep_alives;  /* every idle worker, by when it times out */
  Link idle_workers; /* the one that fell idle last is at the end */
  bool caller_is_busy;
  int64_t completed, caller_ran, rejected;
  const char *failure;
  Tally tally;
} Model;

/* `model` is zeroed. `cores` is SIZE_MAX for tasks that only wait. */
INTERNAL void model_init(Model *model, Sizing sizing, size_t cores, bool by_priority,
                         Nanos duration);
INTERNAL void model_free(Model *model);

/* False if the pool is full. */
INTERNAL bool model_offer(Model *model, ModelTask task, double priority);
INTERNAL void model_count_rejection(Model *model);
INTERNAL void model_resize(Model *model, Sizing sizing);

/* These let time pass. */
INTERNAL void model_advance(Model *model, Nanos until);
INTERNAL void model_run_in_caller(Model *model, ModelTask task);
INTERNAL void model_wait_for_room(Model *model);
INTERNAL void model_drain(Model *model);

#endif

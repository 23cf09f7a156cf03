/*
 * A pool and its one producer in virtual time. It has the scheduler's own rules for admission
 * and keep-alive (scheduler/rules.h), and for held tasks (scheduler/holds.h). One thread.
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
#include "lab/traffic.h"
#include "scheduler/holds.h"

typedef struct {
  Sizing sizing;
  size_t cores;
  Nanos now, work;
  int workers, idle, largest;
  size_t largest_queue;
  Backlog backlog;
  Holds holds;
  Limiter *limiters; /* those of the plan, which Marks.limiter counts from 1 */
  Heap running;      /* by the `work` at which each ends */
  Heap keep_alives;  /* every idle worker, by when it times out */
  Link idle_workers; /* the one that fell idle last is at the end */
  enum { PRODUCER_AWAKE, PRODUCER_WAITS, PRODUCER_WAITS_TO_HOLD } producer; /* for room */
  bool caller_is_busy;
  bool has_overstayer;         /* a worker that has timed out is staying for held tasks */
  int64_t completed, rejected; /* `completed` counts only what workers have run */
  const char *failure;
  Traffic traffic;
  Tally tally;
} Model;

/* `model` is zeroed. `cores` is SIZE_MAX for tasks that only wait. The caller sets up `traffic`. */
INTERNAL void model_init(Model *model, Sizing sizing, size_t cores, bool by_priority,
                         Nanos duration);
INTERNAL void model_free(Model *model);

/* Whether the task has a key or a limiter, which may hold it back. */
static inline bool model_is_limited(const ModelTask *task) {
  return task->demand.marks.key || task->demand.marks.limiter;
}

/* False if the pool is full. */
INTERNAL bool model_offer(Model *model, ModelTask *task);

/*
 * Accepts the task in place of the first that waits, and returns that; or does nothing, for NULL.
 */
INTERNAL ModelTask *model_replace_oldest(Model *model, ModelTask *task);

INTERNAL void model_count_rejection(Model *model);
INTERNAL void model_resize(Model *model, Sizing sizing);

/*
 * The waiting task after that one, or for NULL the first; or NULL. The held come after the queued.
 */
INTERNAL ModelTask *model_next_waiting(Model *model, const ModelTask *task);

/* Takes the task out of the pool, if it is waiting there. */
INTERNAL bool model_remove(Model *model, ModelTask *task);

/* These let time pass. The first handles the next event, unless that comes after `limit`. */
INTERNAL bool model_step(Model *model, Nanos limit);
INTERNAL void model_advance(Model *model, Nanos until);
INTERNAL void model_run_in_caller(Model *model, ModelTask *task);
INTERNAL void model_wait_for_room(Model *model, const ModelTask *task);
INTERNAL void model_drain(Model *model);

#endif

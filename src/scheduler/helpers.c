#include "scheduler/helpers.h"

#include "scheduler/dispatch.h"
#include "scheduler/holds.h"
#include "scheduler/lock.h"

bool helper_claim(Task *task, bool (*takes_helpers)(const Pool *pool)) {
  Pool *pool = future_home(&task->future);
  Scheduler *self = pool_lock(pool);
  bool is_taken = takes_helpers(pool) && dispatch_take_out(self, task);
  bool is_claimed = is_taken && task_claim(task, NULL);
  if (is_taken && !is_claimed) list_append(&self->decided, &task->future.link);
  if (is_claimed && task->flags & TASK_LIMITED) holds_note_start(self, task);
  self->helped.begun += is_claimed;
  pool_unlock(self);
  object_release(pool);
  return is_claimed;
}

/*
 * A shutdown writes the pool's state and then reads `ended`, and this does the reverse. So one of
 * the two threads moves the pool on.
 */
void helper_finish(Task *task, Outcome outcome) {
  Pool *pool = task_pool(task);
  Scheduler *self = scheduler_of(pool);
  self->helped.completed++;
  worker_settle(pool, task, outcome);
  self->helped.ended++;
  stress_point();
  if (pool_state(pool) != POOL_RUNNING) pool_unlock(pool_lock(pool));
}

#include "scheduler/helpers.h"

#include "scheduler/dispatch.h"
#include "scheduler/holds.h"
#include "scheduler/lock.h"
#include "scheduler/stalls.h"

static THREAD_LOCAL const Help *innermost_help;

bool helper_is_helping(const Pool *pool) { return innermost_help && innermost_help->pool == pool; }

bool helper_claim(Help *help, Task *task, bool (*takes_helpers)(const Pool *pool)) {
  Pool *pool = future_home(&task->future);
  const Worker *worker = worker_current();
  Scheduler *self = pool_lock(pool);
  bool is_taken = takes_helpers(pool) && dispatch_take_out(self, task);
  bool is_claimed = is_taken && task_claim(task, NULL);
  if (is_taken && !is_claimed) list_append(&self->decided, &task->future.link);
  if (is_claimed) {
    *help = (Help){innermost_help, pool, task, !worker || worker->pool != pool};
    innermost_help = help;
    future_unlock(&task->future, future_lock(&task->future) | STATE_IS_HELPED);
    if (task->flags & TASK_LIMITED) holds_note_start(self, task);
    self->helped.begun++;
    self->helped.strangers += help->is_stranger;
  }
  pool_unlock(self);
  object_release(pool);
  return is_claimed;
}

void helper_finish(const Help *help, Outcome outcome) {
  ASSERT(innermost_help == help);
  innermost_help = help->outer;
  scheduler_of(help->pool)->helped.completed++;
  worker_settle(help->pool, help->task, outcome);
  if (!help->is_stranger) return;
  Scheduler *self = pool_lock(help->pool);
  if (--self->helped.strangers == 0) stalls_review(self);
  pool_unlock(self);
}

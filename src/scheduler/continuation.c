#include "scheduler/continuation.h"

#include "scheduler/submit.h"

/* True if the task has been decided here. */
static bool submit_continuation(Task *task) {
  future_unlock(&task->future, future_lock(&task->future) & ~(unsigned)STATE_FOREIGN);
  Verdict verdict = pool_submit_exempt(task_pool(task), task);
  Status refusal = verdict == VERDICT_SHUT_DOWN ? STATUS_SHUT_OUT : STATUS_NO_MEMORY;
  return verdict != VERDICT_ACCEPTED && future_decide(&task->future, refusal, true);
}

static Future *on_input_done(Listener *listener, Future *input) {
  Task *task = (Task *)CONTAINER_OF(listener, Extras, on_input) - 1;
  bool runs = (future_status(input) == STATUS_OK) != ((task->flags & TASK_RECOVERS) != 0);
  bool is_decided = runs ? submit_continuation(task) : future_decide_like(&task->future, input);
  pool_end_reservation(task_pool(task));
  if (is_decided) return &task->future;
  object_release(task);
  return NULL;
}

bool continuation_start(Task *task, Future *input) {
  if (!pool_reserve(task_pool(task))) return false;
  Extras *extras = task_extras(object_retain(task));
  task->flags |= TASK_EXEMPT;
  if (!future_is_local_to(input, task_pool(task))) task->future.state |= STATE_FOREIGN;
  extras->input = object_retain(input);
  extras->on_input.notify = on_input_done;
  future_listen_or_notify(input, &extras->on_input);
  return true;
}

void continuation_abandon(Task *task, Future *input) {
  if (!future_unlisten(input, &task_extras(task)->on_input)) return;
  pool_end_reservation(task_pool(task));
  object_release(task);
}

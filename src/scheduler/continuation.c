#include "scheduler/continuation.h"

#include "scheduler/submit.h"

/* True if the task has been decided here. */
static bool submit_continuation(Task *task) {
  unsigned state = future_lock(&task->future);
  future_unlock(&task->future, state & ~(unsigned)STATE_FOREIGN);
  if (status_is_done(status_in(state))) return false;
  Verdict verdict = pool_submit_exempt(task_pool(task), task);
  Status refusal = verdict == VERDICT_SHUT_DOWN ? STATUS_SHUT_OUT : STATUS_NO_MEMORY;
  return verdict != VERDICT_ACCEPTED && future_decide(&task->future, refusal, true);
}

static Future *on_input_done(Listener *listener, Future *input) {
  Task *task = (Task *)CONTAINER_OF(listener, Extras, on_input) - 1;
  ContinuationRole role = task_extras(task)->role;
  bool runs =
      role >= ROLE_HANDLES || (future_status(input) == STATUS_OK) != (role == ROLE_RECOVERS);
  bool is_decided = runs ? submit_continuation(task) : future_decide_like(&task->future, input);
  pool_end_reservation(task);
  if (is_decided) return &task->future;
  object_release(task);
  return NULL;
}

void continuation_prepare(Task *task, Future *input, ContinuationRole role) {
  Extras *extras = task_extras(task);
  task->flags |= TASK_EXEMPT;
  if (!future_is_local_to(input, task_pool(task))) task->future.state |= STATE_FOREIGN;
  extras->role = role;
  extras->input = object_retain(input);
  extras->on_input.notify = on_input_done;
}

/* A cancellation that came before the listener was in place has not found it. */
bool continuation_start(Task *task, Future *input) {
  if (!pool_reserve(task)) return false;
  future_listen_or_notify(input, &task_extras(object_retain(task))->on_input);
  if (task_is_done(task)) continuation_abandon(task, input);
  return true;
}

void continuation_abandon(Task *task, Future *input) {
  if (!future_unlisten(input, &task_extras(task)->on_input)) return;
  pool_end_reservation(task);
  object_release(task);
}

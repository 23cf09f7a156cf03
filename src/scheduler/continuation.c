#include "scheduler/continuation.h"

#include "scheduler/mailbox.h"
#include "scheduler/submit.h"

/* Ends the task's reservation, and queues the task unless it is done. True if it is decided here.
 */
static bool submit_continuation(Task *task) {
  bool is_for_host = task->flags & TASK_FOR_HOST;
  if (!is_for_host && task->future.state & STATE_FOREIGN)
    future_unlock(&task->future, future_lock(&task->future) & ~(unsigned)STATE_FOREIGN);
  Verdict verdict = pool_end_reservation(task, !is_for_host && !task_is_done(task));
  if (is_for_host && !task_is_done(task)) verdict = mailbox_post(task, NULL);
  Status refusal = verdict == VERDICT_SHUT_DOWN ? STATUS_SHUT_OUT : STATUS_NO_MEMORY;
  return verdict != VERDICT_ACCEPTED && future_decide(&task->future, refusal, true);
}

/*
 * While anything is missing, the task has a reservation and a reference. Returns the task, with
 * that reference, if it is yet to be published; else NULL.
 */
static Future *count_down_inputs(Task *task) {
  if (--continuation_in(task)->missing > 0) return NULL;
  if (submit_continuation(task)) return &task->future;
  object_release(task);
  return NULL;
}

static void count_down_and_publish(Task *task) {
  Future *decided = count_down_inputs(task);
  if (decided) future_publish(decided);
  object_release(decided);
}

static Future *on_input_done(Listener *listener, Future *input) {
  Task *task = ((InputTie *)listener)->task;
  ContinuationRole role = continuation_in(task)->role;
  bool may_run =
      role >= ROLE_HANDLES || (future_status(input) == STATUS_OK) != (role == ROLE_RECOVERS);
  if (may_run || !future_decide_like(&task->future, input)) return count_down_inputs(task);
  count_down_inputs(object_retain(task));
  return &task->future;
}

void continuation_prepare(Task *task, Future *const *inputs, ContinuationRole role) {
  Continuation *continuation = continuation_in(task);
  uint32_t count = task_options(task)->input_count;
  task->flags |= TASK_EXEMPT;
  continuation->role = (uint8_t)role;
  continuation->has_inputs = true;
  for (uint32_t i = 0; i < count; i++) {
    if (!(task->future.state & STATE_FOREIGN) && !future_is_local_to(inputs[i], task_pool(task)))
      task->future.state |= STATE_FOREIGN;
    continuation->ties[i] = (InputTie){{.notify = on_input_done}, object_retain(inputs[i]), task};
  }
}

/* A cancellation that came before a listener was in place has not found it. */
bool continuation_start(Task *task) {
  Continuation *continuation = continuation_in(task);
  uint32_t count = task_options(task)->input_count;
  if (!pool_reserve(task)) return false;
  object_retain(task);
  continuation->missing = count + 1;
  for (uint32_t i = 0; i < count; i++)
    future_listen_or_notify(continuation->ties[i].input, &continuation->ties[i].listener);
  if (task_is_done(task)) continuation_abandon(task);
  count_down_and_publish(task);
  return true;
}

void continuation_abandon(Task *task) {
  Continuation *continuation = continuation_in(task);
  for (uint32_t i = 0; i < task_options(task)->input_count && continuation->missing > 0; i++)
    if (future_unlisten(continuation->ties[i].input, &continuation->ties[i].listener))
      count_down_and_publish(task);
}

#include "scheduler/task.h"

Message *task_make_result(Task *task, const Draft *draft) {
  if (task->values || draft->weight || message_footprint(draft) > INLINE_RESULT)
    return message_new(draft);
  return message_write(task_inline_space(task), draft);
}

Leftovers task_take_leftovers(Task *task) {
  Continuation *continuation = task_continuation(task);
  Leftovers leftovers = {task->values,
                         continuation && continuation->has_inputs ? continuation : NULL};
  ASSERT(task->future.state & STATE_LOCKED);
  task->values = NULL;
  if (continuation) continuation->has_inputs = false;
  return leftovers;
}

void leftovers_release(Leftovers leftovers) {
  message_release(leftovers.values);
  const Continuation *continuation = leftovers.with_inputs;
  for (uint32_t i = 0; continuation && i < task_options(continuation->task)->input_count; i++)
    object_release(continuation->ties[i].input);
}

Status task_share_values(Task *task, Message **values, Future **input) {
  unsigned state = future_lock(&task->future);
  Status status = status_in(state);
  if ((status == STATUS_PENDING || status == STATUS_DRAINED) && task->values) {
    UNDER_LOCK(*values = message_share(task->values)); /* copies at most a task's inline space */
    *input = *values ? object_retain(task_input(task)) : NULL;
    status = *values ? STATUS_OK : STATUS_NO_MEMORY;
  } else {
    status = STATUS_FAILED;
  }
  future_unlock(&task->future, state);
  return status;
}

bool task_move(Task *task, Pool *pool) {
  Object *unused = object_retain(pool);
  unsigned state = future_lock(&task->future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  if (is_pending) {
    unused = task->future.home;
    if (unused != &pool->object) state &= ~(unsigned)STATE_IS_TRACED;
    task->future.home = &pool->object;
  }
  future_unlock(&task->future, state);
  object_release(unused);
  return is_pending;
}

void task_note_stop(Task *task, Message *note) {
  unsigned state = future_lock(&task->future);
  Message *unused = task->future.result;
  ASSERT(state & STATE_EXECUTING);
  task->future.result = note;
  future_unlock(&task->future, state | STATE_HAS_STOP_NOTE);
  message_release(unused);
}

Message *task_share_stop(Task *task) {
  unsigned state = future_lock(&task->future);
  Message *note = state & STATE_HAS_STOP_NOTE ? task->future.result : NULL;
  if (note) object_retain(message_box(note));
  future_unlock(&task->future, state);
  return note;
}

#include "scheduler/task.h"

/* The bits that belong to one execution. */
#define EXECUTION_BITS (STATE_EXECUTING | STATE_UNSTARTED | ~0U << STATE_INTERRUPT_SHIFT)

bool task_claim(Task *task, Run *run) {
  unsigned bits = STATE_EXECUTING | (run && run->worker->pool->config.manual ? STATE_UNSTARTED : 0);
  unsigned state = future_lock(&task->future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  ASSERT(!is_pending || !(state & EXECUTION_BITS));
  if (is_pending && run) run->ready_since = task->ready_since;
  if (is_pending) task->executor = run;
  future_unlock(&task->future, is_pending ? with_status(state, STATUS_RUNNING) | bits : state);
  return is_pending;
}

void task_mark_started(Task *task) {
  future_unlock(&task->future, future_lock(&task->future) & ~(unsigned)STATE_UNSTARTED);
}

unsigned task_flag_interrupt(Task *task, unsigned state, Status reason) {
  if (state >> STATE_INTERRUPT_SHIFT) return state;
  if (task_run(task)) task_run(task)->answer_due = clock_now();
  return state | (unsigned)reason << STATE_INTERRUPT_SHIFT;
}

bool task_is_on(Task *task, const Worker *worker) {
  unsigned state = future_lock(&task->future);
  bool is_on = task_run(task) && task_run(task)->worker == worker;
  future_unlock(&task->future, state);
  return is_on;
}

Message *task_make_result(Task *task, const Draft *draft) {
  if (task->values || draft->weight || message_footprint(draft) > INLINE_RESULT)
    return message_new(draft);
  return message_write(task_inline_space(task), draft);
}

Leftovers task_take_leftovers(Task *task) {
  Extras *extras = task_extras(task);
  Leftovers leftovers = {.values = task->values};
  ASSERT(task->future.state & STATE_LOCKED);
  task->values = NULL;
  if (extras) {
    Continuation *continuation = task_continuation(task);
    leftovers.with_inputs = continuation && continuation->has_inputs ? continuation : NULL;
    leftovers.parent = extras->options.parent;
    if (continuation) continuation->has_inputs = false;
    extras->options.parent = NULL;
  }
  return leftovers;
}

void leftovers_release(Leftovers leftovers) {
  message_release(leftovers.values);
  const Continuation *continuation = leftovers.with_inputs;
  for (uint32_t i = 0; continuation && i < task_options(continuation->task)->input_count; i++)
    object_release(continuation->ties[i].input);
  object_release(leftovers.parent);
}

void task_finish(Task *task, Status status, Message *result) {
  Future *future = &task->future;
  unsigned state = future_lock(future);
  ASSERT(status_is_done(status));
  Leftovers leftovers = task_take_leftovers(task);
  Message *unused = result;
  if (status_is_done(status_in(state))) {
    status = status_in(state);
  } else if (result || status == STATUS_OK) {
    unused = future->result;
    future->result = result;
  }
  bool has_listeners = future->listeners != NULL;
  future_unlock(future, with_status(state & ~EXECUTION_BITS, status));
  if (has_listeners) future_publish(future);
  leftovers_release(leftovers);
  message_release(unused);
}

bool task_rewind(Task *task, Message **stale_result) {
  unsigned state = future_lock(&task->future);
  bool is_running = status_in(state) == STATUS_RUNNING;
  if (is_running) {
    *stale_result = task->future.result;
    task->future.result = NULL;
    task->ready_since = task->executor->ready_since;
    state = with_status(state & ~(EXECUTION_BITS | STATE_IS_TRACED), STATUS_PENDING);
  }
  future_unlock(&task->future, state);
  return is_running;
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

#include "scheduler/new_task.h"

#include "scheduler/continuation.h"
#include "scheduler/submit.h"
#include "scheduler/watchdog.h"

/* Values up to this size lie inside the task. */
#define INLINE_VALUES 104

/* A pool's own workers count their references in private, so as not to contend for the count. */
static Credit *credit_for(const Pool *pool) {
  Worker *worker = worker_current();
  return worker && worker->pool == pool ? &worker->pool_credit : NULL;
}

static void task_clear(Object *object) {
  Task *task = (Task *)object;
  const Extras *extras = task_extras(task);
  ASSERT(!task->run && !task->is_queued);
  /* The watchdog may have come to a parent from its child, and holds no reference (alarms.c). */
  if (task->future.state & STATE_IS_PARENT)
    future_unlock(&task->future, future_lock(&task->future));
  message_release(task->values);
  if (extras) {
    object_release(extras->options.name);
    object_release(extras->options.limits);
    object_release(extras->options.scope);
    object_release(extras->options.parent);
    object_release(extras->input);
  }
  Credit *credit = credit_for(task_pool(task));
  if (credit) {
    task->future.home = NULL;
    credit_return(credit);
  }
  future_clear(object);
}

static bool cancel_task(Future *future, bool interrupt) {
  return task_cancel((Task *)future, interrupt);
}

static void drop_values(Future *future) {
  Task *task = (Task *)future;
  Leftovers leftovers = {0};
  unsigned state = future_lock(future);
  bool may_be_resubmitted = status_in(state) == STATUS_DRAINED && !(task->flags & TASK_NATIVE);
  if (!(state & STATE_EXECUTING) && !may_be_resubmitted) leftovers = task_take_leftovers(task);
  future_unlock(future, state);
  if (leftovers.input) continuation_abandon(task, leftovers.input);
  leftovers_release(leftovers);
}

/*
 * A continuation's input, what a run has published (circles.h), or the task that holds this task
 * back. With a reference, or NULL.
 */
static Future *awaited_by(Task *task) {
  Future *awaited = NULL;
  unsigned state = future_lock(&task->future);
  if (status_in(state) == STATUS_PENDING && task_extras(task)) awaited = task_extras(task)->input;
  if (task->run && !(state >> STATE_INTERRUPT_SHIFT)) awaited = task->run->examined;
  awaited = awaited && !future_is_done(awaited) ? object_retain(awaited) : NULL;
  future_unlock(&task->future, state);
  bool may_be_held = task->flags & TASK_LIMITED && status_in(state) == STATUS_PENDING;
  return !awaited && may_be_held ? task_blocker(task) : awaited;
}

static FutureList *list_awaited(Future *future, bool *needs_all) {
  Future *awaited = awaited_by((Task *)future);
  FutureList *list = awaited ? future_list_new(1) : NULL;
  if (list)
    list->items[list->count++] = awaited;
  else
    object_release(awaited);
  *needs_all = true;
  return list;
}

static Scope *scope_of_task(const Future *future) {
  return task_options((const Task *)future)->scope;
}

static void interrupt_task(Future *future) {
  if (!task_interruption((Task *)future)) watchdog_interrupt((Task *)future, STATUS_CANCELLED);
}

static const FutureType TASK = {{KIND_FUTURE, false, task_clear},
                                cancel_task,
                                drop_values,
                                list_awaited,
                                scope_of_task,
                                interrupt_task};

static void set_options(Task *task, const TaskOptions *options) {
  *task_extras(task) = (Extras){.options = *options};
  if (options->limits) *task_hold(task) = (Hold){.stage = HOLD_OUTSIDE};
  object_retain(options->name);
  object_retain(options->limits);
  object_retain(options->scope);
  Future *parent = object_retain(options->parent);
  if (parent && !(parent->state & STATE_IS_PARENT))
    future_unlock(parent, future_lock(parent) | STATE_IS_PARENT);
}

Task *task_new(Pool *pool, const Draft *values, const TaskOptions *options, unsigned flags) {
  size_t space = message_footprint(values);
  bool fits = space <= INLINE_VALUES && values->weight == 0;
  if (!fits || space < INLINE_RESULT) space = INLINE_RESULT;
  if (options) flags |= TASK_HAS_EXTRAS | (options->limits ? TASK_LIMITED : 0);
  Task *task = memory_alloc(task_size(flags) + space);
  if (!task) {
    draft_discard(values);
    return NULL;
  }
  Credit *credit = credit_for(pool);
  *task = (Task){.future.state = STATE_IS_TASK | (pool->config.spin ? STATE_SPINS : 0),
                 .future.home = credit ? credit_take(credit) : object_retain(pool),
                 .flags = (uint8_t)flags};
  object_init(&task->future.object, &TASK.object, 1);
  if (options) set_options(task, options);
  task->values = fits ? message_write(task_inline_space(task), values) : message_new(values);
  if (task->values) return task;
  object_release(task);
  return NULL;
}

#include "scheduler/new_task.h"

#include "scheduler/continuation.h"
#include "scheduler/state.h"
#include "scheduler/submit.h"
#include "scheduler/watchdog.h"

/* Values up to this size lie inside the task. */
#define INLINE_VALUES 104

/* A pool's own workers count their references in private, so as not to contend for the count. */
static Credit *credit_for(const Pool *pool) {
  Worker *worker = worker_current();
  return worker && worker->pool == pool ? &worker->pool_credit : NULL;
}

/* A C task's values always lie inside it, and no result takes their place. */
static size_t size_of_c_task(Task *task) {
  const Message *values = task_inline_space(task);
  return (size_t)(message_bytes(values) + values->size - (unsigned char *)task);
}

static void task_clear(Object *object) {
  Task *task = (Task *)object;
  const Extras *extras = task_extras(task);
  ASSERT(!task_run(task) && !task_is_enqueued(task));
  /* The watchdog may have come to a parent from its child, and holds no reference (alarms.c). */
  if (task->future.state & STATE_IS_PARENT)
    future_unlock(&task->future, future_lock(&task->future));
  Continuation *continuation = task_continuation(task);
  leftovers_release((Leftovers){
      task->values, continuation && continuation->has_inputs ? continuation : NULL, NULL});
  if (extras) {
    object_release(extras->options.name);
    object_release(extras->options.limits);
    object_release(extras->options.scope);
    object_release(extras->options.parent);
  }
  Pool *pool = task_pool(task);
  Credit *credit = credit_for(pool);
  task->future.home = NULL;
  future_clear(object);
  if (task->flags & TASK_NATIVE && !credit)
    spare_blocks_give(&scheduler_of(pool)->spare_tasks, task, size_of_c_task(task));
  else
    memory_free(task);
  if (credit)
    credit_return(credit);
  else
    object_release(pool);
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
  if (leftovers.with_inputs) continuation_abandon(task);
  leftovers_release(leftovers);
}

/* A continuation's unfinished inputs, or NULL. */
static FutureList *list_inputs(Task *task, const Continuation *continuation) {
  uint32_t count = task_options(task)->input_count;
  FutureList *list = future_list_new(count);
  if (!list) return NULL;
  unsigned state = future_lock(&task->future);
  for (uint32_t i = 0; continuation->has_inputs && i < count; i++)
    if (!future_is_done(continuation->ties[i].input))
      list->items[list->count++] = object_retain(continuation->ties[i].input);
  future_unlock(&task->future, state);
  if (list->count > 0) return list;
  object_release(list);
  return NULL;
}

/* What a run has published (circles.h), or the task that holds this task back. Retained, or NULL.
 */
static Future *awaited_by(Task *task) {
  unsigned state = future_lock(&task->future);
  Future *awaited =
      task_run(task) && !(state >> STATE_INTERRUPT_SHIFT) ? task_run(task)->examined : NULL;
  awaited = awaited && !future_is_done(awaited) ? object_retain(awaited) : NULL;
  future_unlock(&task->future, state);
  bool may_be_held = task->flags & TASK_LIMITED && status_in(state) == STATUS_PENDING;
  return !awaited && may_be_held ? task_blocker(task) : awaited;
}

static FutureList *list_awaited(Future *future, bool *needs_all) {
  Task *task = (Task *)future;
  const Continuation *continuation = task_continuation(task);
  *needs_all = true;
  if (continuation && continuation->missing > 0) return list_inputs(task, continuation);
  Future *awaited = awaited_by(task);
  FutureList *list = awaited ? future_list_new(1) : NULL;
  if (list)
    list->items[list->count++] = awaited;
  else
    object_release(awaited);
  return list;
}

static Scope *scope_of_task(const Future *future) {
  return task_options((const Task *)future)->scope;
}

static void interrupt_task(Future *future) {
  if (!task_interruption((Task *)future)) watchdog_interrupt((Task *)future, STATUS_CANCELLED);
}

static const FutureType TASK = {{KIND_FUTURE, false, .clear = task_clear, .frees_itself = true},
                                cancel_task,
                                drop_values,
                                list_awaited,
                                scope_of_task,
                                interrupt_task};

static void set_options(Task *task, const TaskOptions *options) {
  Extras *extras = task_extras(task);
  extras->options = *options;
  atomic_init(&extras->due, 0);
  extras->rank = 0;
  if (options->input_count) *continuation_in(task) = (Continuation){.task = task};
  if (options->limits) *task_hold(task) = (Hold){.stage = HOLD_OUTSIDE};
  object_retain(options->name);
  object_retain(options->limits);
  object_retain(options->scope);
  Future *parent = object_retain(options->parent);
  if (parent && !(parent->state & STATE_IS_PARENT))
    future_unlock(parent, future_lock(parent) | STATE_IS_PARENT);
}

/* Field by field: a compound literal becomes a string instruction, which costs as much as the rest.
 */
static void init_task(Task *task, Pool *pool, unsigned flags) {
  Future *future = &task->future;
  object_init(&future->object, &TASK.object, 1);
  atomic_init(&future->state, STATE_IS_TASK | (pool->config.spin ? STATE_SPINS : 0) |
                                  (flags & TASK_FOR_HOST ? STATE_FOREIGN : 0));
  future->handle_slot = 0;
  future->link = (Link){NULL, NULL};
  future->listeners = NULL;
  future->result = NULL;
  future->home = &pool->object;
  task->ready_since = 0;
  task->heap_index = 0;
  task->deque = 0;
  task->is_queued = false;
  task->flags = (uint8_t)flags;
}

Task *task_new(Pool *pool, const Draft *values, const TaskOptions *options, unsigned flags) {
  size_t space = message_footprint(values);
  bool fits = space <= INLINE_VALUES && values->weight == 0;
  bool has_inline_result = !(flags & TASK_NATIVE);
  if (!fits || (has_inline_result && space < INLINE_RESULT)) space = INLINE_RESULT;
  if (options) flags |= TASK_HAS_EXTRAS | (options->limits ? TASK_LIMITED : 0);
  size_t size = task_size(flags, options ? options->input_count : 0) + space;
  Credit *credit = credit_for(pool);
  ASSERT(fits || !(flags & TASK_NATIVE));
  Task *task = flags & TASK_NATIVE && !credit
                   ? spare_blocks_take(&scheduler_of(pool)->spare_tasks, size)
                   : memory_alloc(size);
  if (!task) {
    draft_discard(values);
    return NULL;
  }
  init_task(task, credit ? credit_take(credit) : object_retain(pool), flags);
  if (options) set_options(task, options);
  task->values = fits ? message_write(task_inline_space(task), values) : message_new(values);
  if (task->values) return task;
  object_release(task);
  return NULL;
}

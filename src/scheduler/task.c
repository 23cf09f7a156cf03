#include "scheduler/task.h"

#include <string.h>

/* ---- Options ---- */

static void limiter_clear(Object *object) {
  const Limiter *limiter = &((SharedLimiter *)object)->limiter;
  ASSERT(limiter->holders == 0 && list_is_empty(&limiter->waiting));
  object_release(limiter_owner(limiter->outer));
}

static void limits_clear(Object *object) {
  const Limits *limits = (Limits *)object;
  object_release(limits->key);
  object_release(limiter_owner(limits->limiter));
  object_release(limits->retry.functions);
}

Limits *limits_new(const Limits *like) {
  static const ObjectType LIMITS = {KIND_OPAQUE, .clear = limits_clear};
  Limits *limits = object_new(&LIMITS, sizeof *limits);
  if (!limits || !like) return limits;
  limits->key = object_retain(like->key);
  limits->hold_key = like->hold_key;
  limits->limiter = like->limiter;
  object_retain(limiter_owner(limits->limiter));
  limits->retry = like->retry;
  object_retain(limits->retry.functions);
  return limits;
}

bool limits_add_limiter(Limits *limits, size_t most, Nanos interval) {
  static _Atomic uint64_t last_id;
  static const ObjectType LIMITER = {KIND_OPAQUE, .clear = limiter_clear};
  SharedLimiter *shared = object_new(&LIMITER, sizeof *shared);
  if (!shared) return false;
  shared->id = ++last_id;
  limiter_init(&shared->limiter, limits->limiter, most, interval);
  limits->limiter = &shared->limiter;

  return true;
}

bool limits_have_other_key(const Limits *limits, const void *bytes, size_t size) {
  const Blob *key = limits->key;
  return key && (key->size != size || memcmp(key->bytes, bytes, size) != 0);
}

/* The hash is FNV-1a, with its upper half folded into the bits that choose a bucket. */
void limits_set_key(Limits *limits, Blob *key) {
  uint64_t hash = 0xCBF29CE484222325U;
  for (size_t i = 0; i < key->size; i++)
    hash = (hash ^ (unsigned char)key->bytes[i]) * 0x100000001B3U;
  object_release(limits->key);
  limits->key = key;
  limits->hold_key = (HoldKey){hash ^ hash >> 32, key->bytes, key->size};
}

/* Padding that is not zero only gives a task options that it does not need. */
bool task_options_are_set(const TaskOptions *options) {
  static const unsigned char ZEROES[sizeof *options];
  return memcmp((const unsigned char *)options, ZEROES, sizeof ZEROES) != 0;
}

/* ---- The task ---- */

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

#include "lab/model_holds.h"

#include "platform/memory.h"

static ModelLimiter *limiter_at(const ModelHolds *holds, uint32_t number) {
  return &holds->limiters[number - 1];
}

static ModelTask *key_holder(const ModelHolds *holds, const ModelTask *task) {
  uint64_t key = task->demand.marks.key;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a Map's values are numbers */
  return key ? (ModelTask *)(uintptr_t)map_get(&holds->keys, key) : NULL;
}

static bool has_free_place(const ModelHolds *holds, const ModelLimiter *limiter) {
  return limiter->holders < limiter->most && limiter->opens_at <= *holds->now;
}

static bool lets_pass(const ModelHolds *holds, uint32_t number) {
  const ModelLimiter *limiter = limiter_at(holds, number);
  return list_is_empty(&limiter->waiting) && has_free_place(holds, limiter);
}

bool model_holds_would_wait(const ModelHolds *holds, const ModelTask *task) {
  uint32_t number = task->demand.marks.limiter;
  while (number && lets_pass(holds, number)) number = limiter_at(holds, number)->outer;
  return number || key_holder(holds, task);
}

static void time_limiter(ModelHolds *holds, ModelLimiter *limiter) {
  if (limiter->is_timed) heap_remove(&holds->timers, limiter->index);
  limiter->is_timed = !list_is_empty(&limiter->waiting) && limiter->holders < limiter->most;
  if (limiter->is_timed &&
      !heap_push(&holds->timers, (HeapEntry){limiter->opens_at, 0, &limiter->index})) {
    limiter->is_timed = false;
    holds->lacks_memory = true;
  }
}

static void give_key(ModelHolds *holds, ModelTask *task) {
  task->has_key = true;
  list_init(&task->followers);
  holds->lacks_memory |= !map_add(&holds->keys, task->demand.marks.key, (uintptr_t)task);
}

static void occupy_place(ModelHolds *holds, ModelTask *task) {
  ModelLimiter *limiter = limiter_at(holds, task->next_limiter);
  limiter->holders++;
  task->next_limiter = limiter->outer;
}

static void move_on(ModelHolds *holds, ModelTask *task) {
  ModelTask *holder = task->has_key ? NULL : key_holder(holds, task);
  if (holder) {
    task->stage = STAGE_ON_KEY;
    list_append(&holder->followers, &task->link);
    return;
  }
  if (task->demand.marks.key && !task->has_key) give_key(holds, task);
  while (task->next_limiter && lets_pass(holds, task->next_limiter)) occupy_place(holds, task);
  task->stage = task->next_limiter ? STAGE_ON_LIMITER : STAGE_RELEASED;
  ModelLimiter *next = task->next_limiter ? limiter_at(holds, task->next_limiter) : NULL;
  list_append(next ? &next->waiting : &holds->released, &task->link);
  if (next) time_limiter(holds, next);
}

static void admit_waiting(ModelHolds *holds, ModelLimiter *limiter) {
  while (!list_is_empty(&limiter->waiting) && has_free_place(holds, limiter)) {
    ModelTask *task = model_task_at(list_pop(&limiter->waiting));
    occupy_place(holds, task);
    move_on(holds, task);
  }
  time_limiter(holds, limiter);
}

void model_holds_add(ModelHolds *holds, ModelTask *task) {
  task->next_limiter = task->demand.marks.limiter;
  list_append(&holds->all, &task->held);
  holds->count++;
  move_on(holds, task);
  if (task->stage != STAGE_RELEASED) return;
  list_remove(&task->link); /* it has not been held, so it goes before those that a drop released */
  list_insert_after(&holds->released, &task->link);
}

static void end_holding(ModelHolds *holds, ModelTask *task) {
  list_remove(&task->link);
  list_remove(&task->held);
  holds->count--;
}

ModelTask *model_holds_take_released(ModelHolds *holds) {
  if (list_is_empty(&holds->released)) return NULL;
  ModelTask *task = model_task_at(holds->released.next);
  end_holding(holds, task);
  return task;
}

void model_holds_note_start(ModelHolds *holds, ModelTask *task) {
  task->has_started = true;
  for (uint32_t number = task->demand.marks.limiter; number;) {
    ModelLimiter *limiter = limiter_at(holds, number);
    number = limiter->outer;
    if (!limiter->interval) continue;
    limiter->opens_at = nanos_add(*holds->now, limiter->interval);
    limiter->holders--;
    time_limiter(holds, limiter);
  }
}

static void pass_key_on(ModelHolds *holds, ModelTask *task) {
  ModelTask *heir = model_task_at(list_pop(&task->followers));
  map_remove(&holds->keys, task->demand.marks.key);
  if (!heir) return;
  give_key(holds, heir);
  list_splice(&heir->followers, &task->followers);
  move_on(holds, heir);
}

void model_holds_leave(ModelHolds *holds, ModelTask *task) {
  holds->has_loosened = true;
  if (task->stage < STAGE_QUEUED) end_holding(holds, task);
  if (task->stage == STAGE_ON_LIMITER) time_limiter(holds, limiter_at(holds, task->next_limiter));
  for (uint32_t number = task->demand.marks.limiter; number != task->next_limiter;) {
    ModelLimiter *limiter = limiter_at(holds, number);
    number = limiter->outer;
    if (limiter->interval && task->has_started) continue;
    limiter->holders--;
    admit_waiting(holds, limiter);
  }
  if (task->has_key) pass_key_on(holds, task);
}

void model_holds_ring(ModelHolds *holds) {
  admit_waiting(holds, CONTAINER_OF(holds->timers.entries[0].item, ModelLimiter, index));
}

void model_holds_free(ModelHolds *holds) {
  memory_free(holds->limiters);
  holds->limiters = NULL;
  map_clear(&holds->keys);
  heap_free(&holds->timers);
}

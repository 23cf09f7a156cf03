#include "scheduler/policies.h"

static Placement place_as_the_jdk(const Sizing *sizing, Load load) {
  Admission admission = rules_admit(sizing, load);
  if (admission == ADMIT_START) return PLACE_ON_NEW_WORKER;
  return admission == ADMIT_QUEUE ? PLACE_IN_QUEUE : PLACE_NOWHERE;
}

static bool always(const Sizing *sizing) { return (void)sizing, true; }
static bool never(const Sizing *sizing) { return (void)sizing, false; }
static bool if_unbounded(const Sizing *sizing) { return sizing->capacity == CAPACITY_UNLIMITED; }

/* ---- In a list ---- */

static bool list_push(Queue *queue, Task *task) {
  list_append(&queue->list, &task->future.link);
  return true;
}

static void list_take(Queue *queue, Task *task) {
  (void)queue;
  list_remove(&task->future.link);
}

static Task *list_first(const Queue *queue) { return (Task *)future_of(queue->list.next); }

static void list_visit(Queue *queue, TaskVisitor visit, void *argument) {
  LIST_EACH(link, &queue->list) {
    if (!visit((Task *)future_of(link), argument)) return;
  }
}

static const QueuePolicy FIFO = {place_as_the_jdk,    list_push,
                                 list_take,           list_first,
                                 list_visit,          .is_searched = if_unbounded,
                                 .takes_posts = true, .has_capacity = true};

/* Further workers start when none is idle (dispatch.c), for queued tasks and for forks alike. */
static Placement place_for_thieves(const Sizing *sizing, Load load) {
  (void)sizing;
  return load.workers > 0 ? PLACE_IN_QUEUE : PLACE_ON_NEW_WORKER;
}

static const QueuePolicy STEALING = {place_for_thieves,   list_push,          list_take,
                                     list_first,          list_visit,         .is_searched = always,
                                     .takes_posts = true, .takes_forks = true};

/* ---- In a heap ---- */

/* A periodic task keeps its first rank, so that ties always fall the same way. */
static bool heap_push_with(Queue *queue, Task *task, int64_t key) {
  Extras *extras = task_extras(task);
  uint64_t rank = extras && extras->rank ? extras->rank : ++queue->last_rank;
  bool has_room;
  if (extras) extras->rank = rank;
  /* The heap allocates once for each doubling. */
  UNDER_LOCK(has_room = heap_push(&queue->heap, (HeapEntry){key, rank, &task->heap_index}));
  return has_room;
}

/* The heap allocates once for each halving. */
static void heap_take(Queue *queue, Task *task) {
  UNDER_LOCK(heap_remove(&queue->heap, task->heap_index));
}

static Task *heap_at(const Queue *queue, size_t index) {
  return CONTAINER_OF(queue->heap.entries[index].item, Task, heap_index);
}

static Task *heap_first(const Queue *queue) { return heap_at(queue, 0); }

/* A visit that ends at the first task needs no sorting. */
static void heap_visit(Queue *queue, TaskVisitor visit, void *argument) {
  if (queue->size == 0 || !visit(heap_first(queue), argument)) return;
  heap_sort(&queue->heap);
  for (size_t i = 1; i < queue->size && visit(heap_at(queue, i), argument); i++) continue;
}

static bool push_by_priority(Queue *queue, Task *task) {
  return heap_push_with(queue, task, heap_key(task_options(task)->priority));
}

static const QueuePolicy PRIORITY = {place_as_the_jdk,    push_by_priority, heap_take,
                                     heap_first,          heap_visit,       .is_searched = never,
                                     .has_capacity = true};

static Placement place_for_later(const Sizing *sizing, Load load) {
  return rules_admit(sizing, load) == ADMIT_START ? PLACE_IN_QUEUE_AND_START : PLACE_IN_QUEUE;
}

static Nanos due_time(const Task *task) { return task->ready_since; }

static bool push_by_due_time(Queue *queue, Task *task) {
  return heap_push_with(queue, task, due_time(task));
}

/* A task that never falls due would hold off termination for ever. */
static bool timer_outlives_shutdown(const PoolConfig *config, const Task *task) {
  Nanos due = task->flags & TASK_SCHEDULED ? task_extras(task)->due : 0;
  if (due == NEVER) return false;
  if (task_options(task)->period) return config->keeps_periodic;
  return config->keeps_delayed || clock_passed(due);
}

static const QueuePolicy DELAY = {place_for_later,
                                  push_by_due_time,
                                  heap_take,
                                  heap_first,
                                  heap_visit,
                                  .allowed_from = due_time,
                                  .outlives_shutdown = timer_outlives_shutdown,
                                  .is_searched = always};

void queue_init(Queue *queue, Order order) {
  static const QueuePolicy *const POLICIES[] = {[ORDER_FIFO] = &FIFO,
                                                [ORDER_PRIORITY] = &PRIORITY,
                                                [ORDER_DELAY] = &DELAY,
                                                [ORDER_STEALING] = &STEALING};
  *queue = (Queue){.policy = POLICIES[order]};
  list_init(&queue->list);
}

void queue_free(Queue *queue) {
  ASSERT(queue->size == 0);
  heap_free(&queue->heap);
}

#include "scheduler/queue.h"

/* ---- The kinds of queue ---- */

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
  list_forget(&queue->last_exempt, &task->future.link);
}

static bool is_discardable(Link *link) { return !(((Task *)future_of(link))->flags & TASK_EXEMPT); }

static Task *list_first_discardable(Queue *queue) {
  return (Task *)future_of(list_first_after(&queue->list, &queue->last_exempt, is_discardable));
}

static Task *list_first(const Queue *queue) { return (Task *)future_of(queue->list.next); }

static void list_visit(Queue *queue, TaskVisitor visit, void *argument) {
  LIST_EACH(link, &queue->list) {
    if (!visit((Task *)future_of(link), argument)) return;
  }
}

static const QueuePolicy FIFO = {place_as_the_jdk,
                                 list_push,
                                 list_take,
                                 list_first,
                                 list_first_discardable,
                                 list_visit,
                                 .is_searched = if_unbounded,
                                 .takes_posts = true,
                                 .has_capacity = true};

/* Further workers start when none is idle (dispatch.c), for queued tasks and for forks alike. */
static Placement place_for_thieves(const Sizing *sizing, Load load) {
  (void)sizing;
  return load.workers > 0 ? PLACE_IN_QUEUE : PLACE_ON_NEW_WORKER;
}

static const QueuePolicy STEALING = {place_for_thieves,
                                     list_push,
                                     list_take,
                                     list_first,
                                     list_first_discardable,
                                     list_visit,
                                     .is_searched = always,
                                     .takes_posts = true,
                                     .takes_forks = true};

/* ---- In a heap ---- */

static Heap *heap_for(Queue *queue, const Task *task) {
  return &queue->heaps[(task->flags & TASK_EXEMPT) != 0];
}

/* A periodic task keeps its first rank, so that ties are always broken in the same way. */
static bool heap_push_with(Queue *queue, Task *task, int64_t key) {
  Extras *extras = task_extras(task);
  uint64_t rank = extras && extras->rank ? extras->rank : ++queue->last_rank;
  bool has_room;
  if (extras) extras->rank = rank;
  /* The heap allocates once for each doubling. */
  UNDER_LOCK(has_room =
                 heap_push(heap_for(queue, task), (HeapEntry){key, rank, &task->heap_index}));
  return has_room;
}

/* The heap allocates once for each halving. */
static void heap_take(Queue *queue, Task *task) {
  UNDER_LOCK(heap_remove(heap_for(queue, task), task->heap_index));
}

static Task *heap_at(const Heap *heap, size_t index) {
  return index < heap->size ? CONTAINER_OF(heap->entries[index].item, Task, heap_index) : NULL;
}

/* Of the entries at `next[0]` and `next[1]` in the two heaps: the heap whose entry goes first. */
static int earlier_heap(const Heap *heaps, const size_t *next) {
  if (next[0] == heaps[0].size || next[1] == heaps[1].size) return next[0] == heaps[0].size;
  const HeapEntry *plain = &heaps[0].entries[next[0]], *exempt = &heaps[1].entries[next[1]];
  return exempt->key != plain->key ? exempt->key < plain->key : exempt->rank < plain->rank;
}

static Task *heap_first(const Queue *queue) {
  return heap_at(&queue->heaps[earlier_heap(queue->heaps, (size_t[]){0, 0})], 0);
}

static Task *heap_first_discardable(Queue *queue) { return heap_at(&queue->heaps[0], 0); }

/* A visit that ends at the first task needs no sorting. */
static void heap_visit(Queue *queue, TaskVisitor visit, void *argument) {
  size_t next[2] = {0, 0};
  for (size_t i = 0; i < queue->size; i++) {
    if (i == 1) heap_sort(&queue->heaps[0]), heap_sort(&queue->heaps[1]);
    int heap = earlier_heap(queue->heaps, next);
    if (!visit(heap_at(&queue->heaps[heap], next[heap]++), argument)) return;
  }
}

void queue_reorder(Queue *queue, Task *task) {
  heap_change_key(heap_for(queue, task), task->heap_index, heap_key(task_options(task)->priority));
}

static bool push_by_priority(Queue *queue, Task *task) {
  return heap_push_with(queue, task, heap_key(task_options(task)->priority));
}

static const QueuePolicy PRIORITY = {place_as_the_jdk,     push_by_priority,       heap_take,
                                     heap_first,           heap_first_discardable, heap_visit,
                                     .is_searched = never, .has_capacity = true};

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
                                  heap_first_discardable,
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
  heap_free(&queue->heaps[0]);
  heap_free(&queue->heaps[1]);
}

/* ---- Deque ---- */

bool deques_init(Deques *deques, int count) {
  deques->all = memory_zeroed((size_t)count * sizeof(Deque));
  for (int i = 0; deques->all && i < count; i++) list_init(&deques->all[i].tasks);
  return deques->all != NULL;
}

size_t deques_size(const Deques *deques) {
  size_t size = 0;
  for (int i = 0, count = deques->in_use; i < count; i++) size += deques->all[i].size;
  return size;
}

static Task *task_at(Link *link) { return (Task *)future_of(link); }

bool deques_push(Deques *deques, Task *task) {
  Deque *deque = &deques->all[task->deque - 1];
  mutex_lock(&deque->lock, LOCK_DEQUE);
  bool is_open = pool_state(task_pool(task)) < POOL_STOP;
  if (is_open) {
    task->is_in_deque = true;
    list_append(&deque->tasks, &task->future.link);
    deque->size++;
  }
  mutex_unlock(&deque->lock);
  return is_open;
}

static Task *unlink_task(Deque *deque, Task *task) {
  ASSERT_HELD(&deque->lock);
  ASSERT(task->is_in_deque);
  list_remove(&task->future.link);
  task->is_in_deque = false;
  size_t size = atomic_load_explicit(&deque->size, memory_order_relaxed);
  atomic_store_explicit(&deque->size, size - 1, memory_order_relaxed);
  return task;
}

static Task *pop_locked(Deque *deque) {
  return list_is_empty(&deque->tasks) ? NULL : unlink_task(deque, task_at(deque->tasks.next));
}

Task *deque_pop(Deque *deque) {
  if (deque->size == 0) return NULL;
  mutex_lock(&deque->lock, LOCK_DEQUE);
  Task *task = pop_locked(deque);
  mutex_unlock(&deque->lock);
  return task;
}

bool deques_remove(Deques *deques, Task *task) {
  Deque *deque = &deques->all[task->deque - 1];
  mutex_lock(&deque->lock, LOCK_DEQUE);
  bool was_queued = task->is_in_deque;
  if (was_queued) unlink_task(deque, task);
  mutex_unlock(&deque->lock);
  return was_queued;
}

Deque *deques_adopt(Deques *deques) {
  int index = 0;
  while (deques->all[index].is_owned) index++;
  if (index == deques->in_use) deques->in_use++;
  deques->all[index].is_owned = true;
  return &deques->all[index];
}

Task *deques_steal(Deques *deques, Deque *own) {
  int count = deques->in_use, first = (int)(own - deques->all);
  for (int i = 0; i < count; i++) {
    Task *task = deque_pop(&deques->all[(first + i) % count]);
    if (task && i > 0) own->steals++;
    if (task) return task;
  }
  return NULL;
}

uint64_t deques_steals(const Deques *deques) {
  uint64_t steals = 0;
  for (int i = 0, count = deques->in_use; i < count; i++) steals += deques->all[i].steals;
  return steals;
}

void deques_lock(Deques *deques) {
  for (int i = 0; i < deques->in_use; i++) mutex_lock(&deques->all[i].lock, LOCK_DEQUE);
}

void deques_unlock(Deques *deques) {
  for (int i = 0; i < deques->in_use; i++) mutex_unlock(&deques->all[i].lock);
}

void deques_visit(Deques *deques, TaskVisitor visit, void *argument) {
  for (int i = 0; i < deques->in_use; i++) {
    ASSERT_HELD(&deques->all[i].lock);
    LIST_EACH(link, &deques->all[i].tasks) {
      if (!visit(task_at(link), argument)) return;
    }
  }
}

void deques_drain(Deques *deques, Status status, Link *decided) {
  for (int i = 0; i < deques->in_use; i++) {
    for (Task *task; (task = pop_locked(&deques->all[i]));) {
      future_decide(&task->future, status, true);
      list_append(decided, &task->future.link);
    }
  }
}

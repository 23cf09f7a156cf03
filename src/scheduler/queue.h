/*
 * Private to the scheduler.
 * Where tasks wait for a worker: a pool's queue, and the deques of a work-stealing pool.
 */
#ifndef SCHEDULER_QUEUE_H
#define SCHEDULER_QUEUE_H

#include "scheduler/task.h"

/* ---- Queue ---- */

/*
 * A pool's waiting tasks, and the policy that orders them. A queued task need not be allowed to
 * start yet: a policy says when its first task is. All of it is guarded by the pool's lock.
 */

typedef struct QueuePolicy QueuePolicy;

typedef struct {
  const QueuePolicy *policy; /* immutable */
  atomic_size_t size;        /* a thief reads it without the lock, as a hint */
  /* Each policy uses what it needs. */
  Link list;
  Link *last_exempt; /* see list_first_after */
  Heap heaps[2];     /* the second is for the tasks with TASK_EXEMPT */
  uint64_t last_rank;
} Queue;

/* Where a submitted task goes. */
typedef enum {
  PLACE_ON_NEW_WORKER,
  PLACE_IN_QUEUE,
  PLACE_IN_QUEUE_AND_START, /* and a new worker looks for it there */
  PLACE_NOWHERE
} Placement;

/* Returns false to end the visit. A visitor must not change the queue. */
typedef bool (*TaskVisitor)(Task *task, void *argument);

struct QueuePolicy {
  Placement (*place)(const Sizing *sizing, Load load);
  bool (*push)(Queue *queue, Task *task); /* false when out of memory */
  void (*remove)(Queue *queue, Task *task);
  Task *(*first)(const Queue *queue);       /* the next to run, of a queue that is not empty */
  Task *(*first_discardable)(Queue *queue); /* the next without TASK_EXEMPT, or NULL */
  void (*visit)(Queue *queue, TaskVisitor visit, void *argument); /* in the order they will run */
  /*
   * NULL if every task may start at once. Else the instant from which a task may start, which may
   * be NEVER. The first task's must be the earliest.
   */
  Nanos (*allowed_from)(const Task *task);
  /* NULL if a shutdown lets every queued task run. Else whether it lets this task run. */
  bool (*outlives_shutdown)(const PoolConfig *config, const Task *task);
  /*
   * Whether a task may lie in the queue until a worker comes to look. If not, the task is handed to
   * an idle worker at once. That is needed where it matters how many tasks are queued, or which is
   * first.
   */
  bool (*is_searched)(const Sizing *sizing);
  bool takes_posts;  /* tasks may arrive through the inbox (dispatch.h) */
  bool has_capacity; /* Sizing.capacity applies */
  bool takes_forks;  /* each worker also has a deque, and may suspend tasks */
};

static inline void queue_set_size(Queue *queue, size_t size) {
  atomic_store_explicit(&queue->size, size, memory_order_relaxed);
}

static inline bool queue_push(Queue *queue, Task *task) {
  ASSERT(!task->is_queued && !task->deque);
  task->is_queued = queue->policy->push(queue, task);
  queue_set_size(queue, queue->size + task->is_queued);
  return task->is_queued;
}

static inline void queue_remove(Queue *queue, Task *task) {
  ASSERT(task->is_queued && queue->size > 0);
  queue->policy->remove(queue, task);
  task->is_queued = false;
  queue_set_size(queue, queue->size - 1);
}

static inline Task *queue_first(const Queue *queue) {
  return queue->size ? queue->policy->first(queue) : NULL;
}

/* When the first task may start: 0 for at once, and NEVER if there is none. */
static inline Nanos queue_allowed_from(const Queue *queue) {
  if (queue->size == 0) return NEVER;
  return queue->policy->allowed_from ? queue->policy->allowed_from(queue_first(queue)) : 0;
}

/* ---- The kinds of queue ---- */

/* The orders are: first in first out, by priority, by due time, and a work-stealing pool's. */

INTERNAL void queue_init(Queue *queue, Order order);
INTERNAL void queue_free(Queue *queue);

/* For a task in a priority queue, whose priority has changed. */
INTERNAL void queue_reorder(Queue *queue, Task *task);

/* ---- Deque ---- */

/*
 * The forked tasks of a work-stealing pool, in a deque for each worker. Owner and thieves take the
 * oldest; a join or a cancel takes its task from anywhere, which is why these are locked lists.
 */

typedef struct {
  Mutex lock;
  bool is_owned;           /* guarded by the pool's lock */
  Link tasks;              /* guarded by `lock`; each has a reference */
  atomic_size_t size;      /* written under `lock` */
  _Atomic uint64_t steals; /* written by the deque's owner, or for the owner while it is idle */
  char apart_from_the_next[2 * CACHE_LINE - 40];
} Deque;

/* Zeroed in a pool that has none. */
typedef struct {
  Deque *all;        /* immutable: one for each possible worker */
  atomic_int in_use; /* written under the pool's lock: no later deque has ever had an owner */
} Deques;

/* False when out of memory. */
INTERNAL bool deques_init(Deques *deques, int count);

/* Any thread may call the functions from here to deques_steal. */
INTERNAL size_t deques_size(const Deques *deques);
INTERNAL uint64_t deques_steals(const Deques *deques);

/* To the deque that the task names, with the caller's reference. False after shutdownNow. */
INTERNAL bool deques_push(Deques *deques, Task *task);

/* True if the forked task was still waiting; the caller then has the deque's reference. */
INTERNAL bool deques_remove(Deques *deques, Task *task);

/* The oldest task, with the deque's reference to it, or NULL. */
INTERNAL Task *deque_pop(Deque *deque);

/* The same for the oldest task of any deque, beginning with the thief's own. */
INTERNAL Task *deques_steal(Deques *deques, Deque *own);

/* These need the pool's lock. */
INTERNAL Deque *deques_adopt(Deques *deques);
INTERNAL void deques_lock(Deques *deques);
INTERNAL void deques_unlock(Deques *deques);

/* These need deques_lock as well. */
INTERNAL void deques_visit(Deques *deques, TaskVisitor visit, void *argument);

/* Decides each task, and moves it with its reference to `decided`. */
INTERNAL void deques_drain(Deques *deques, Status status, Link *decided);

#endif

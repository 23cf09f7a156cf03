#include "core/deque.h"

Deque *deques_new(int count) {
  Deque *deques = memory_zeroed((size_t)count * sizeof *deques);
  for (int i = 0; deques && i < count; i++) list_init(&deques[i].tasks);
  return deques;
}

size_t deques_size(const Pool *pool) {
  size_t size = 0;
  for (int i = 0, count = pool->deques_in_use; i < count; i++) size += pool->deques[i].size;
  return size;
}

bool deque_push(Worker *worker, Future *task) {
  Deque *deque = worker->deque;
  mutex_lock(&deque->lock, LOCK_DEQUE);
  bool open = pool_state(worker->pool) < POOL_STOP;
  if (open) {
    task->queued = true;
    list_append(&deque->tasks, &((Future *)object_retain(task))->link);
    deque->size++;
  }
  mutex_unlock(&deque->lock);
  return open;
}

static void unlink_task(Deque *deque, Future *task) {
  list_remove(&task->link);
  task->queued = false;
  size_t size = atomic_load_explicit(&deque->size, memory_order_relaxed);
  atomic_store_explicit(&deque->size, size - 1, memory_order_relaxed);
}

static Future *pop_locked(Deque *deque) {
  if (list_is_empty(&deque->tasks)) return NULL;
  Future *task = future_of(deque->tasks.next);
  unlink_task(deque, task);
  return task;
}

Future *deque_pop(Deque *deque) {
  if (deque->size == 0) return NULL;
  mutex_lock(&deque->lock, LOCK_DEQUE);
  Future *task = pop_locked(deque);
  mutex_unlock(&deque->lock);
  return task;
}

static bool is_part_of(Future *task, const Future *whole) {
  unsigned state = future_lock(task);
  bool is_part = future_options(task)->whole == whole;
  future_unlock(task, state);
  return is_part;
}

Future *deque_pop_part(Deque *deque, const Future *whole) {
  mutex_lock(&deque->lock, LOCK_DEQUE);
  Link *link = deque->tasks.prev;
  while (link != &deque->tasks && !is_part_of(future_of(link), whole)) link = link->prev;
  Future *task = link == &deque->tasks ? NULL : future_of(link);
  if (task) unlink_task(deque, task);
  mutex_unlock(&deque->lock);
  return task;
}

bool deques_remove(Pool *pool, Future *task) {
  Deque *deque = &pool->deques[task->deque - 1];
  mutex_lock(&deque->lock, LOCK_DEQUE);
  bool queued = task->queued;
  if (queued) unlink_task(deque, task);
  mutex_unlock(&deque->lock);
  return queued;
}

Deque *deques_adopt(Pool *pool) {
  int index = 0;
  while (pool->deques[index].owned) index++;
  if (index == pool->deques_in_use) pool->deques_in_use++;
  pool->deques[index].owned = true;
  return &pool->deques[index];
}

void deques_abandon(Deque *deque) { deque->owned = false; }

Future *deques_steal(Worker *thief) {
  Pool *pool = thief->pool;
  int count = pool->deques_in_use;
  int own = (int)(thief->deque - pool->deques);
  Future *task = NULL;
  for (int i = 0; !task && i < count; i++) task = deque_pop(&pool->deques[(own + i) % count]);
  return task;
}

void deques_lock(Pool *pool) {
  for (int i = 0; i < pool->deques_in_use; i++) mutex_lock(&pool->deques[i].lock, LOCK_DEQUE);
}

void deques_unlock(Pool *pool) {
  for (int i = 0; i < pool->deques_in_use; i++) mutex_unlock(&pool->deques[i].lock);
}

size_t deques_list(Pool *pool, Future **tasks) {
  size_t count = 0;
  for (int i = 0; i < pool->deques_in_use; i++) {
    LIST_EACH(link, &pool->deques[i].tasks) tasks[count++] = future_of(link);
  }
  return count;
}

void deques_drain(Pool *pool) {
  for (int i = 0; i < pool->deques_in_use; i++) {
    for (Future *task; (task = pop_locked(&pool->deques[i]));) {
      future_decide(task, STATUS_DRAINED, true);
      list_append(&pool->dropped, &task->link);
    }
  }
}

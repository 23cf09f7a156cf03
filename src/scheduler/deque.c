#include "scheduler/deque.h"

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

static bool is_child_of(Task *task, const Task *parent) {
  unsigned state = future_lock(&task->future);
  bool is_child = task_options(task)->parent == parent;
  future_unlock(&task->future, state);
  return is_child;
}

Task *deque_pop_child(Deque *deque, const Task *parent) {
  mutex_lock(&deque->lock, LOCK_DEQUE);
  Link *link = deque->tasks.prev;
  while (link != &deque->tasks && !is_child_of(task_at(link), parent)) link = link->prev;
  Task *task = link == &deque->tasks ? NULL : unlink_task(deque, task_at(link));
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

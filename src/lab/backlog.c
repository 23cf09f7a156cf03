#include "lab/backlog.h"

#include "platform/memory.h"

#include <string.h>

typedef struct {
  HeapIndex index;
  ModelTask task;
} Ranked;

static ModelTask *backlog_slot(const Backlog *backlog, size_t position) {
  return &backlog->ring[(backlog->head + position) & (backlog->capacity - 1)];
}

static Ranked *ranked_at(const Backlog *backlog, size_t position) {
  return CONTAINER_OF(backlog->heap.entries[position].item, Ranked, index);
}

static bool grow_backlog(Backlog *backlog) {
  size_t capacity = backlog->capacity ? 2 * backlog->capacity : 64;
  ModelTask *ring = memory_resize(backlog->ring, capacity * sizeof *ring);
  if (!ring) return false;
  memcpy(ring + backlog->capacity, ring, backlog->head * sizeof *ring);
  backlog->ring = ring;
  backlog->capacity = capacity;
  return true;
}

static bool push_ranked(Backlog *backlog, ModelTask task, double priority) {
  Ranked *ranked = memory_alloc(sizeof *ranked);
  if (!ranked) return false;
  ranked->task = task;
  HeapEntry entry = {heap_key(priority), (uint64_t)task.number, &ranked->index};
  if (heap_push(&backlog->heap, entry)) return true;
  memory_free(ranked);
  return false;
}

static bool push_last(Backlog *backlog, ModelTask task) {
  if (backlog->size == backlog->capacity && !grow_backlog(backlog)) return false;
  *backlog_slot(backlog, backlog->size) = task;
  return true;
}

bool backlog_push(Backlog *backlog, ModelTask task, double priority) {
  bool pushed =
      backlog->by_priority ? push_ranked(backlog, task, priority) : push_last(backlog, task);
  backlog->size += pushed;
  return pushed;
}

ModelTask backlog_at(const Backlog *backlog, size_t position) {
  return backlog->by_priority ? ranked_at(backlog, position)->task
                              : *backlog_slot(backlog, position);
}

ModelTask backlog_take(Backlog *backlog, size_t position) {
  ModelTask task = backlog_at(backlog, position);
  if (backlog->by_priority) {
    Ranked *ranked = ranked_at(backlog, position);
    heap_remove(&backlog->heap, ranked->index);
    memory_free(ranked);
  } else {
    for (; position > 0; position--)
      *backlog_slot(backlog, position) = *backlog_slot(backlog, position - 1);
    backlog->head = (backlog->head + 1) & (backlog->capacity - 1);
  }
  backlog->size--;
  return task;
}

void backlog_sort(Backlog *backlog) { heap_sort(&backlog->heap); }

void backlog_free(Backlog *backlog) {
  for (size_t i = 0; i < backlog->heap.size; i++) memory_free(ranked_at(backlog, i));
  heap_free(&backlog->heap);
  memory_free(backlog->ring);
  *backlog = (Backlog){0};
}

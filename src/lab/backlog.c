#include "lab/backlog.h"

#include "platform/memory.h"

bool backlog_push(Backlog *backlog, ModelTask *task) {
  HeapEntry entry = {heap_key(task->demand.marks.priority), ++backlog->pushes, &task->queue_index};
  if (!backlog->by_priority)
    list_append(&backlog->list, &task->link);
  else if (!heap_push(&backlog->heap, entry))
    return false;
  task->stage = STAGE_QUEUED;
  backlog->size++;
  return true;
}

void backlog_remove(Backlog *backlog, ModelTask *task) {
  if (backlog->by_priority)
    heap_remove(&backlog->heap, task->queue_index);
  else
    list_remove(&task->link);
  backlog->size--;
}

static ModelTask *ranked_at(const Backlog *backlog, size_t position) {
  if (position >= backlog->size) return NULL;
  return CONTAINER_OF(backlog->heap.entries[position].item, ModelTask, queue_index);
}

ModelTask *backlog_first(const Backlog *backlog) {
  if (backlog->by_priority) return ranked_at(backlog, 0);
  return backlog->size ? model_task_at(backlog->list.next) : NULL;
}

ModelTask *backlog_after(const Backlog *backlog, const ModelTask *task) {
  if (backlog->by_priority) return ranked_at(backlog, task->queue_index + 1);
  return task->link.next == &backlog->list ? NULL : model_task_at(task->link.next);
}

void backlog_sort(Backlog *backlog) { heap_sort(&backlog->heap); }

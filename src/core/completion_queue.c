#include "core/completion_queue.h"

#include "core/submit.h"
#include "platform/wake_descriptor.h"

struct CompletionQueue {
  Object object;
  StopRule rule; /* immutable once it watches */
  atomic_bool has_stopped;
  atomic_bool has_mail; /* written under the lock */
  atomic_int waking;    /* calls of `wake` that are under way */
  Mutex lock;           /* guards the rest */
  Link watching, arrived;
  size_t watching_count;
  Pool *pool;      /* retained: the one that every watched future needs, unless `is_foreign` */
  bool is_foreign; /* they need several */
  Future *gate;
  bool has_descriptor;
  WakeDescriptor descriptor;
  void (*wake)(void *);
  void *wake_argument;
};

/* While it listens it holds its completion queue and its future. */
struct Watch {
  Listener listener;
  Link link;
  CompletionQueue *queue;
  Future *future;
  int64_t tag;      /* guarded by the queue's lock */
  bool has_arrived; /* likewise */
};

static Watch *watch_of(Link *link) { return link ? CONTAINER_OF(link, Watch, link) : NULL; }

static void completions_clear(Object *object) {
  CompletionQueue *queue = (CompletionQueue *)object;
  for (Link *link; (link = list_pop(&queue->arrived));) memory_free(watch_of(link));
  if (queue->has_descriptor) wake_descriptor_close(&queue->descriptor);
  object_release(queue->gate);
  object_release(queue->pool);
}

static const ObjectType COMPLETION_QUEUE = {KIND_COMPLETIONS, false, completions_clear};

CompletionQueue *completions_new(void) {
  CompletionQueue *queue = object_new(&COMPLETION_QUEUE, sizeof *queue);
  if (!queue) return NULL;
  list_init(&queue->watching);
  list_init(&queue->arrived);
  return queue;
}

void completions_set_rule(CompletionQueue *queue, StopRule rule) { queue->rule = rule; }

static void set_has_mail(CompletionQueue *queue, bool has_mail) {
  if (queue->has_mail == has_mail) return;
  queue->has_mail = has_mail;
  if (queue->has_descriptor)
    (has_mail ? wake_descriptor_set : wake_descriptor_clear)(&queue->descriptor);
}

/* With the lock held, which it releases. Returns the gate, if one is to be opened. */
static Future *deliver(CompletionQueue *queue, Watch *watch) {
  void (*wake)(void *) = queue->has_mail ? NULL : queue->wake;
  void *argument = queue->wake_argument;
  Future *gate = queue->gate;
  queue->gate = NULL;
  list_append(&queue->arrived, &watch->link);
  watch->has_arrived = true;
  set_has_mail(queue, true);
  if (wake) queue->waking++;
  mutex_unlock(&queue->lock);
  if (wake) {
    wake(argument);
    queue->waking--;
  }
  return gate;
}

/* The newest go first, so that a worker which is freed does not start one of the others. */
ptrdiff_t completions_cancel_all(CompletionQueue *queue, bool interrupt) {
  TaskList *members = completions_members(queue);
  if (!members) return -1;
  ptrdiff_t cancelled = 0;
  for (size_t i = members->count; i-- > 0;)
    cancelled += future_cancel(members->tasks[i], interrupt);
  object_release(members);
  return cancelled;
}

static bool stops_the_rest(const CompletionQueue *queue, const Future *done) {
  return queue->rule == (future_status(done) == STATUS_OK ? STOP_AT_SUCCESS : STOP_AT_FAILURE);
}

static Future *on_done(Listener *listener, Future *future) {
  Watch *watch = (Watch *)listener;
  CompletionQueue *queue = watch->queue;
  Future *gate = NULL;
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  list_remove(&watch->link);
  queue->watching_count--;
  if (watch->tag == TAG_NONE) {
    mutex_unlock(&queue->lock);
    memory_free(watch);
  } else {
    gate = deliver(queue, watch);
  }
  if (gate) future_decide(gate, STATUS_OK, true);
  if (stops_the_rest(queue, future) && !atomic_exchange(&queue->has_stopped, true))
    completions_cancel_all(queue, true);
  object_release(future);
  object_release(queue);
  return gate;
}

/* With the lock held. The gate inherits this, so that a deadlock behind it is still noticed. */
static void note_pool(CompletionQueue *queue, Future *future) {
  if (!queue->pool) queue->pool = future_pool(future);
  queue->is_foreign |= !future_is_local_to(future, queue->pool);
}

Watch *completions_watch(CompletionQueue *queue, Future *future, int64_t tag) {
  Watch *watch = memory_alloc(sizeof *watch);
  if (!watch) return NULL;
  *watch = (Watch){.listener = {.notify = on_done},
                   .queue = object_retain(queue),
                   .future = object_retain(future),
                   .tag = tag};
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  list_append(&queue->watching, &watch->link);
  queue->watching_count++;
  if (tag != TAG_NONE) note_pool(queue, future);
  mutex_unlock(&queue->lock);
  Future *gate = future_listen(future, &watch->listener) ? NULL : on_done(&watch->listener, future);
  if (gate) future_publish(gate);
  object_release(gate);
  return watch;
}

/* With the lock held. False if the watch's future is done, and on_done has it. */
static bool stop_watching(CompletionQueue *queue, Watch *watch) {
  if (!future_unlisten(watch->future, &watch->listener)) return false;
  list_remove(&watch->link);
  queue->watching_count--;
  return true;
}

/* After stop_watching, with no lock held. */
static void discard(Watch *watch) {
  object_release(watch->future);
  object_release(watch->queue);
  memory_free(watch);
}

void completions_withdraw(CompletionQueue *queue, Watch *watch) {
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  bool has_arrived = watch->has_arrived;
  bool was_watching = !has_arrived && stop_watching(queue, watch);
  watch->tag = TAG_NONE; /* so that on_done, if it is under way, frees the watch */
  if (has_arrived) list_remove(&watch->link);
  set_has_mail(queue, !list_is_empty(&queue->arrived));
  mutex_unlock(&queue->lock);
  if (has_arrived) memory_free(watch);
  if (was_watching) discard(watch);
}

int64_t completions_take(CompletionQueue *queue) {
  if (!queue->has_mail) return TAG_NONE;
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  Watch *watch = watch_of(list_pop(&queue->arrived));
  set_has_mail(queue, !list_is_empty(&queue->arrived));
  mutex_unlock(&queue->lock);
  int64_t tag = watch ? watch->tag : TAG_NONE;
  memory_free(watch);
  return tag;
}

Future *completions_gate(CompletionQueue *queue) {
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  Future *gate = object_retain(queue->gate);
  if (!gate) {
    bool local = queue->watching_count > 0 && !queue->is_foreign;
    gate = future_new(queue->pool, NULL, NULL, local ? 0 : TASK_FOREIGN);
    if (gate && queue->has_mail)
      future_decide(gate, STATUS_OK, true);
    else
      queue->gate = object_retain(gate);
  }
  mutex_unlock(&queue->lock);
  return gate;
}

TaskList *completions_members(CompletionQueue *queue) {
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  TaskList *list = task_list_new(queue->watching_count);
  if (list) {
    LIST_EACH(link, &queue->watching) {
      list->tasks[list->count++] = object_retain(watch_of(link)->future);
    }
  }
  mutex_unlock(&queue->lock);
  return list;
}

int completions_descriptor(CompletionQueue *queue) {
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  int error = queue->has_descriptor ? 0 : wake_descriptor_open(&queue->descriptor);
  if (!error && !queue->has_descriptor && queue->has_mail) wake_descriptor_set(&queue->descriptor);
  queue->has_descriptor = !error;
  int descriptor = error ? -error : queue->descriptor.read_end;
  mutex_unlock(&queue->lock);
  return descriptor;
}

void completions_on_arrival(CompletionQueue *queue, void (*wake)(void *), void *argument) {
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  queue->wake = wake;
  queue->wake_argument = argument;
  mutex_unlock(&queue->lock);
}

void completions_close(CompletionQueue *queue) {
  if (object_is_stale(queue)) return;
  Link withdrawn;
  list_init(&withdrawn);
  mutex_lock(&queue->lock, LOCK_COMPLETIONS);
  queue->wake = NULL;
  for (Link *link = queue->watching.next, *next; link != &queue->watching; link = next) {
    next = link->next;
    if (stop_watching(queue, watch_of(link))) list_append(&withdrawn, link);
  }
  mutex_unlock(&queue->lock);
  for (unsigned attempt = 0; queue->waking > 0; attempt++) spin_backoff(attempt);
  for (Watch *watch; (watch = watch_of(list_pop(&withdrawn)));) discard(watch);
}

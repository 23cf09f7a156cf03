#include "futures/completion_queue.h"

#include "platform/wake_descriptor.h"

struct CompletionQueue {
  Object object;
  StopRule rule;           /* immutable once the queue watches */
  atomic_bool has_stopped; /* the rule has been applied */
  atomic_bool has_tags;    /* written under the lock: `arrived` is not empty */
  atomic_int waking;       /* calls of `wake` that are under way */
  Mutex lock;              /* guards the rest */
  Link watching, arrived;
  size_t watching_count;
  bool has_other_work;
  bool is_signalled; /* the descriptor is set and `wake` has been called */
  Object *home;      /* retained: the first tagged future's */
  bool is_foreign;   /* a tagged future has needed more than that home */
  unsigned spins;    /* STATE_SPINS if the first tagged future has it */
  Future *gate;      /* retained, or NULL */
  bool has_descriptor;
  WakeDescriptor descriptor;
  void (*wake)(void *);
  void *wake_argument;
};

/* While it listens it holds its queue and its future. */
struct Watch {
  Listener listener;
  Link link;
  CompletionQueue *queue;
  Future *future;
  int64_t tag;      /* guarded by the queue's lock */
  bool has_arrived; /* likewise */
};

static Watch *watch_of(Link *link) { return link ? CONTAINER_OF(link, Watch, link) : NULL; }

static void queue_clear(Object *object) {
  CompletionQueue *queue = (CompletionQueue *)object;
  for (Link *link; (link = list_pop(&queue->arrived));) memory_free(watch_of(link));
  if (queue->has_descriptor) wake_descriptor_close(&queue->descriptor);
  object_release(queue->home);
}

static const ObjectType COMPLETION_QUEUE = {KIND_COMPLETIONS, false, .clear = queue_clear};

CompletionQueue *completions_new(void) {
  CompletionQueue *queue = object_new(&COMPLETION_QUEUE, sizeof *queue);
  if (!queue) return NULL;
  list_init(&queue->watching);
  list_init(&queue->arrived);
  return queue;
}

void completions_set_rule(CompletionQueue *queue, StopRule rule) { queue->rule = rule; }

static void lock_completions(CompletionQueue *queue) { mutex_lock(&queue->lock, LOCK_COMPLETIONS); }

/* The descriptor changes under the lock, so that setting and clearing it cannot cross. */
static void unlock(CompletionQueue *queue) {
  bool has_tags = !list_is_empty(&queue->arrived);
  bool has_work = has_tags || queue->has_other_work;
  void (*wake)(void *) = has_work && !queue->is_signalled ? queue->wake : NULL;
  void *argument = queue->wake_argument;
  if (queue->has_tags != has_tags) queue->has_tags = has_tags;
  if (queue->has_descriptor && has_work != queue->is_signalled)
    UNDER_LOCK((has_work ? wake_descriptor_set : wake_descriptor_clear)(&queue->descriptor));
  queue->is_signalled = has_work;
  if (wake) queue->waking++;
  mutex_unlock(&queue->lock);
  if (!wake) return;
  wake(argument);
  queue->waking--;
}

FutureList *completions_members(CompletionQueue *queue) {
  FutureList *list;
  lock_completions(queue);
  UNDER_LOCK(list = future_list_new(queue->watching_count)); /* only now is the count known */
  if (list) {
    LIST_EACH(link, &queue->watching) {
      list->items[list->count++] = object_retain(watch_of(link)->future);
    }
  }
  unlock(queue);
  return list;
}

ptrdiff_t completions_cancel_all(CompletionQueue *queue, bool interrupt) {
  return future_list_cancel(completions_members(queue), interrupt);
}

static bool stops_the_rest(const CompletionQueue *queue, const Future *done) {
  return queue->rule == (future_status(done) == STATUS_OK ? STOP_AT_SUCCESS : STOP_AT_FAILURE);
}

/* With the lock held. Returns the gate that this decides, with a reference; or NULL. */
static Future *arrive(CompletionQueue *queue, Watch *watch) {
  Future *gate = queue->gate;
  list_append(&queue->arrived, &watch->link);
  queue->gate = NULL;
  queue->has_tags = true; /* before the gate's waiter can look */
  if (gate) future_decide(gate, STATUS_OK, true);
  return gate;
}

static Future *on_done(Listener *listener, Future *future) {
  Watch *watch = (Watch *)listener;
  CompletionQueue *queue = watch->queue;
  lock_completions(queue);
  list_remove(&watch->link);
  queue->watching_count--;
  bool arrives = watch->has_arrived = watch->tag != TAG_NONE;
  Future *gate = arrives ? arrive(queue, watch) : NULL;
  unlock(queue);
  if (!arrives) memory_free(watch);
  if (stops_the_rest(queue, future) && !atomic_exchange(&queue->has_stopped, true))
    completions_cancel_all(queue, true);
  object_release(future);
  object_release(queue);
  return gate;
}

/* With the lock held. A gate inherits the home, so that a deadlock behind it is still noticed. */
static void note_home(CompletionQueue *queue, Future *future) {
  if (!queue->home) {
    queue->home = future_home(future);
    queue->spins = future->state & STATE_SPINS;
  }
  queue->is_foreign |= !future_is_local_to(future, queue->home);
  if (queue->is_foreign && queue->gate)
    future_unlock(queue->gate, future_lock(queue->gate) | STATE_FOREIGN);
}

Watch *completions_watch(CompletionQueue *queue, Future *future, int64_t tag) {
  Watch *watch = memory_alloc(sizeof *watch);
  if (!watch) return NULL;
  *watch = (Watch){.listener = {.notify = on_done},
                   .queue = object_retain(queue),
                   .future = object_retain(future),
                   .tag = tag};
  lock_completions(queue);
  list_append(&queue->watching, &watch->link);
  queue->watching_count++;
  if (tag != TAG_NONE) note_home(queue, future);
  unlock(queue);
  future_listen_or_notify(future, &watch->listener);
  return watch;
}

/* With the lock held. False if the watch's future is done, and on_done has the watch. */
static bool stop_watching(CompletionQueue *queue, Watch *watch) {
  ASSERT_HELD(&queue->lock);
  if (!future_unlisten(watch->future, &watch->listener)) return false;
  list_remove(&watch->link);
  queue->watching_count--;
  return true;
}

/* After stop_watching, with no lock held. */
static void discard_watches(Watch *watch) {
  object_release(watch->future);
  object_release(watch->queue);
  memory_free(watch);
}

void completions_withdraw(CompletionQueue *queue, Watch *watch) {
  lock_completions(queue);
  bool has_arrived = watch->has_arrived;
  bool was_watching = !has_arrived && stop_watching(queue, watch);
  watch->tag = TAG_NONE; /* so that on_done, if it is under way, frees the watch */
  if (has_arrived) list_remove(&watch->link);
  unlock(queue);
  if (has_arrived) memory_free(watch);
  if (was_watching) discard_watches(watch);
}

bool completions_post(CompletionQueue *queue, int64_t tag) {
  Watch *watch = memory_alloc(sizeof *watch);
  if (!watch) return false;
  *watch = (Watch){.tag = tag, .has_arrived = true};
  lock_completions(queue);
  Future *gate = arrive(queue, watch);
  unlock(queue);
  if (gate) future_publish(gate);
  object_release(gate);
  return true;
}

int64_t completions_take(CompletionQueue *queue) {
  if (!queue->has_tags) return TAG_NONE;
  lock_completions(queue);
  Watch *watch = watch_of(list_pop(&queue->arrived));
  unlock(queue);
  int64_t tag = watch ? watch->tag : TAG_NONE;
  memory_free(watch);
  return tag;
}

/* An open gate and its queue hold each other, until a tag arrives or the queue is closed. */
typedef struct {
  Future future;
  CompletionQueue *queue; /* immutable, and retained */
} Gate;

static void gate_clear(Object *object) {
  object_release(((Gate *)object)->queue);
  future_clear(object);
}

/* A tag that arrives takes its future off the list, and decides the gate in the same step. */
static FutureList *members_behind(Future *gate, bool *needs_all) {
  FutureList *members = completions_members(((Gate *)gate)->queue);
  *needs_all = false;
  if (!future_is_done(gate)) return members;
  object_release(members);
  return NULL;
}

static const FutureType GATE = {{KIND_FUTURE, false, .clear = gate_clear},
                                .dependencies = members_behind};

bool completions_have_gate(const CompletionQueue *queue, const Future *future) {
  return future_type(future) == &GATE && ((const Gate *)future)->queue == queue;
}

/* With the lock held. */
static Future *open_gate(CompletionQueue *queue, Gate *gate) {
  bool is_local = queue->watching_count > 0 && !queue->is_foreign;
  gate->queue = object_retain(queue);
  gate->future.home = object_retain(queue->home);
  gate->future.state =
      (is_local ? 0 : STATE_FOREIGN) | (queue->has_tags ? STATUS_OK : 0) | queue->spins;
  if (!queue->has_tags) queue->gate = object_retain(gate);
  return &gate->future;
}

Future *completions_gate(CompletionQueue *queue) {
  Gate *spare = future_new(&GATE, sizeof *spare, NULL);
  if (!spare) return NULL;
  lock_completions(queue);
  bool is_new = !queue->gate;
  Future *gate = is_new ? open_gate(queue, spare) : object_retain(queue->gate);
  unlock(queue);
  if (!is_new) object_release(spare);
  return gate;
}

void completions_set_other_work(CompletionQueue *queue, bool has_other_work) {
  lock_completions(queue);
  queue->has_other_work = has_other_work;
  unlock(queue);
}

int completions_descriptor(CompletionQueue *queue) {
  int error = 0;
  lock_completions(queue);
  if (!queue->has_descriptor) { /* once, and in step with `is_signalled` */
    UNDER_LOCK(error = wake_descriptor_open(&queue->descriptor));
    if (!error && queue->is_signalled) UNDER_LOCK(wake_descriptor_set(&queue->descriptor));
  }
  queue->has_descriptor = !error;
  int descriptor = error ? -error : queue->descriptor.read_end;
  unlock(queue);
  return descriptor;
}

void completions_on_arrival(CompletionQueue *queue, void (*wake)(void *), void *argument) {
  lock_completions(queue);
  queue->wake = wake;
  queue->wake_argument = argument;
  unlock(queue);
}

void completions_close(CompletionQueue *queue) {
  if (object_is_stale(queue)) return;
  Link withdrawn;
  list_init(&withdrawn);
  lock_completions(queue);
  Future *gate = queue->gate;
  queue->gate = NULL;
  queue->wake = NULL;
  for (Link *link = queue->watching.next, *next; link != &queue->watching; link = next) {
    next = link->next;
    if (stop_watching(queue, watch_of(link))) list_append(&withdrawn, link);
  }
  unlock(queue);
  for (unsigned attempt = 0; queue->waking > 0; attempt++) spin_backoff(attempt);
  for (Watch *watch; (watch = watch_of(list_pop(&withdrawn)));) discard_watches(watch);
  object_release(gate);
}

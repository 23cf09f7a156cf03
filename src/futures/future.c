#include "futures/future.h"

/* ---- Status ---- */

static const struct {
  const char *kind, *message;
} ENDINGS[] = {
    [STATUS_FAILED] = {"failed", "the task failed"},
    [STATUS_INTERRUPTED] = {"interrupted", "the task was interrupted"},
    [STATUS_TIME_LIMIT] = {"timeLimit", "the task ran past its timeLimit"},
    [STATUS_MEMORY_LIMIT] = {"memoryLimit", "the task ran past its worker's memoryLimit"},
    [STATUS_TRANSFER] = {"transfer", "a value cannot cross states"},
    [STATUS_REJECTED] = {"rejected", "the pool rejected the task"},
    [STATUS_NO_MEMORY] = {"failed", "not enough memory"},
    [STATUS_NO_THREAD] = {"rejected", "the system refused to start a thread for the task"},
    [STATUS_NO_WATCHDOG] = {"rejected", "the system refused to start a thread for the task"},
    [STATUS_CANCELLED] = {"cancelled", "the task was cancelled by a call to cancel"},
    [STATUS_DISCARDED] = {"cancelled", "the task was discarded by the pool's rejection handler"},
    [STATUS_REMOVED] = {"cancelled", "the task was cancelled by a call to remove"},
    [STATUS_DRAINED] = {"cancelled", "the task was cancelled by shutdownNow"},
    [STATUS_SHUT_OUT] = {"cancelled", "the task was cancelled by its pool's shutdown"},
};

const char *status_state(Status status) {
  if (status == STATUS_PENDING) return "pending";
  if (status == STATUS_RUNNING) return "running";
  if (status == STATUS_OK) return "success";
  return status_is_cancelled(status) ? "cancelled" : "failed";
}

const char *status_kind(Status status) { return ENDINGS[status].kind; }
const char *status_message(Status status) { return ENDINGS[status].message; }

/* ---- Future ---- */

static void list_clear(Object *object) {
  FutureList *list = (FutureList *)object;
  for (size_t i = 0; i < list->count; i++) object_release(list->items[i]);
}

static const ObjectType FUTURE_LIST = {KIND_OPAQUE, .survives_fork = true, .clear = list_clear};

FutureList *future_list_new(size_t capacity) {
  FutureList *list = memory_alloc(sizeof *list + capacity * sizeof(Future *));
  if (!list) return NULL;
  object_init(&list->object, &FUTURE_LIST, 1);
  list->count = 0;
  return list;
}

/*
 * Pending futures go first, from the newest, so that a worker which is freed starts none of them.
 */
ptrdiff_t future_list_cancel(FutureList *list, bool interrupt) {
  if (!list) return -1;
  ptrdiff_t cancelled = 0;
  for (size_t i = list->count; i-- > 0;)
    if (future_status(list->items[i]) == STATUS_PENDING)
      cancelled += future_cancel(list->items[i], interrupt);
  for (size_t i = list->count; i-- > 0;) cancelled += future_cancel(list->items[i], interrupt);
  object_release(list);
  return cancelled;
}

void *future_new(const FutureType *type, size_t size, Future *like) {
  Future *future = object_new(&type->object, size);
  if (!future || !like) return future;
  unsigned state = future_lock(like);
  future->home = object_retain(like->home);
  future_unlock(like, state);
  atomic_init(&future->state, state & (STATE_FOREIGN | STATE_SPINS));
  return future;
}

Future *future_new_plain(void) {
  static const FutureType PLAIN = {.object = {KIND_FUTURE, .clear = future_clear}};
  Future *future = future_new(&PLAIN, sizeof *future, NULL);
  if (future) atomic_init(&future->state, STATE_FOREIGN);
  return future;
}

Future *future_new_cancelled(Object *home) {
  Future *future = future_new_plain();
  if (!future) return NULL;
  future->home = object_retain(home);
  atomic_init(&future->state, STATUS_CANCELLED);
  return future;
}

void future_clear(Object *object) {
  Future *future = (Future *)object;
  ASSERT(!future->listeners);
  if (atomic_load_explicit(&future->state, memory_order_relaxed) & STATE_REPEATS)
    object_release(future->origin);
  else
    message_release(future->result);
  object_release(future->home);
}

unsigned future_lock(Future *future) {
  stress_point();
  lock_order_enter(LOCK_FUTURE);
  for (unsigned attempt = 0;; attempt++) {
    unsigned state = atomic_load_explicit(&future->state, memory_order_relaxed) & ~STATE_LOCKED;
    if (atomic_compare_exchange_weak(&future->state, &state, state | STATE_LOCKED)) return state;
    spin_backoff(attempt);
  }
}

void future_unlock(Future *future, unsigned state) {
  ASSERT(future->state & STATE_LOCKED && !(state & STATE_LOCKED));
  ASSERT(status_may_become(future_status(future), status_in(state)));
  lock_order_leave(LOCK_FUTURE);
  atomic_store_explicit(&future->state, state, memory_order_release);
  stress_point();
}

void *future_home(Future *future) {
  unsigned state = future_lock(future);
  Object *home = object_retain(future->home);
  future_unlock(future, state);
  return home;
}

bool future_is_local_to(Future *future, const void *home) {
  unsigned state = future_lock(future);
  bool is_local = future->home == home && !(state & STATE_FOREIGN);
  future_unlock(future, state);
  return is_local;
}

bool future_decide(Future *future, Status status, bool only_if_pending) {
  ASSERT(status_is_done(status));
  unsigned state = future_lock(future);
  bool is_open = status_in(state) <= (only_if_pending ? STATUS_PENDING : STATUS_RUNNING);
  future_unlock(future, is_open ? with_status(state, status) : state);
  return is_open;
}

static Future *origin_of(const Future *done) {
  ASSERT(future_is_done(done));
  return done->state & STATE_REPEATS ? done->origin : (Future *)done;
}

bool future_decide_like(Future *future, Future *done) {
  Status status = future_status(done);
  if (status == STATUS_DRAINED) status = STATUS_SHUT_OUT;
  unsigned state = future_lock(future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  if (is_pending) {
    ASSERT(!future->result);
    future->origin = object_retain(origin_of(done));
    state = with_status(state, status) | STATE_REPEATS;
  }
  future_unlock(future, state);
  return is_pending;
}

const Message *future_result(const Future *future) {
  const Future *origin = origin_of(future);
  return status_is_cancelled(future_status(origin)) ? NULL : origin->result;
}

static void unlink_listener(Future *future, Listener *listener) {
  Link *link = &listener->link;
  if (future->listeners == link) future->listeners = link->next == link ? NULL : link->next;
  list_remove(link);
}

/* False when no listener is left. Appends to `decided` the future that the listener returns. */
static bool notify_one(Future *future, Link *decided) {
  unsigned state = future_lock(future);
  Listener *listener = (Listener *)future->listeners;
  if (!listener) {
    future_unlock(future, state);
    return false;
  }
  unlink_listener(future, listener);
  if (listener->notify) {
    future_unlock(future, state);
    Future *next = listener->notify(listener, future);
    if (next) list_append(decided, &next->link);
  } else {
    Wakeup wakeup = waiter_signal(((SleepingListener *)listener)->waiter);
    future_unlock(future, state);
    wakeup_deliver(wakeup);
  }
  return true;
}

void future_publish(Future *future) {
  Link decided;
  ASSERT_UNLOCKED();
  list_init(&decided);
  for (Future *next = future; next; next = future_of(list_pop(&decided))) {
    ASSERT(future_is_done(next));
    if (future_type(next)->on_done) future_type(next)->on_done(next);
    while (notify_one(next, &decided)) continue;
    if (next != future) object_release(next);
  }
}

bool future_settle(Future *future, Status status) {
  bool is_decided = future_decide(future, status, false);
  if (is_decided) future_publish(future);
  return is_decided;
}

bool future_cancel(Future *future, bool interrupt) {
  const FutureType *type = future_type(future);
  return type->cancel ? type->cancel(future, interrupt) : future_settle(future, STATUS_CANCELLED);
}

void future_propose(Future *future, Message *result) {
  unsigned state = future_lock(future);
  Message *unused = result;
  if (!status_is_done(status_in(state))) {
    unused = future->result;
    future->result = result;
  }
  future_unlock(future, state);
  message_release(unused);
}

bool future_complete(Future *future, Status status, Message *result) {
  unsigned state = future_lock(future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  if (is_pending) future->result = result;
  future_unlock(future, is_pending ? with_status(state, status) : state);
  if (is_pending)
    future_publish(future);
  else
    message_release(result);
  return is_pending;
}

bool future_has_listeners(Future *future) {
  unsigned state = future_lock(future);
  bool has_listeners = future->listeners != NULL;
  future_unlock(future, state);
  return has_listeners;
}

bool future_listen(Future *future, Listener *listener) {
  unsigned state = future_lock(future);
  bool is_open = !status_is_done(status_in(state));
  if (is_open && future->listeners) {
    list_append(future->listeners, &listener->link);
  } else if (is_open) {
    list_init(&listener->link);
    future->listeners = &listener->link;
  }
  future_unlock(future, state);
  return is_open;
}

bool future_unlisten(Future *future, Listener *listener) {
  unsigned state = future_lock(future);
  bool is_listening = listener->link.next != NULL;
  if (is_listening) unlink_listener(future, listener);
  future_unlock(future, state);
  return is_listening;
}

void future_notify(Future *done, Listener *listener) {
  Future *decided = listener->notify(listener, done);
  if (decided) future_publish(decided);
  object_release(decided);
}

void future_listen_or_notify(Future *future, Listener *listener) {
  if (!future_listen(future, listener)) future_notify(future, listener);
}

#include "core/future.h"

#include "core/compose.h"
#include "core/deadlock.h"
#include "core/worker.h"

/* Every future has room for a result this small; values up to the larger size lie inside it too. */
#define INLINE_RESULT 40
#define INLINE_VALUES 104

typedef struct {
  Listener listener;
  Parker *parker;
} BlockedThread;

static void future_clear(Object *object) {
  Future *future = (Future *)object;
  Extras *extras = future_extras(future);
  message_release(future->values);
  message_release(future->result);
  if (extras) {
    object_release(extras->options.name);
    object_release(extras->options.whole);
    object_release(extras->input);
    object_release(extras->origin);
  }
  if (future->pool) worker_release_pool(future->pool);
}

static const ObjectType FUTURE = {KIND_FUTURE, false, future_clear};

static void *inline_space(Future *future) {
  return (char *)(future + 1) + (future->flags & TASK_HAS_EXTRAS ? sizeof(Extras) : 0);
}

Future *future_new(Pool *pool, const Draft *values, const TaskOptions *options, unsigned flags) {
  size_t space = values ? message_footprint(values) : 0;
  bool fits = space <= INLINE_VALUES && (!values || values->weight == 0);
  if (!fits || space < INLINE_RESULT) space = INLINE_RESULT;
  Future *future = memory_alloc(sizeof *future + (options ? sizeof(Extras) : 0) + space);
  if (!future) {
    if (values) draft_discard(values);
    return NULL;
  }
  if (options) flags |= TASK_HAS_EXTRAS;
  if (pool && pool->config.spin) flags |= TASK_SPINS;
  *future = (Future){.pool = pool, .flags = (uint8_t)flags};
  object_init(&future->object, &FUTURE, 1);
  if (pool) worker_retain_pool(pool);
  if (options) {
    *future_extras(future) = (Extras){.options = *options};
    object_retain(options->name);
    object_retain(options->whole);
  }
  if (!values) return future;
  future->values = fits ? message_write(inline_space(future), values) : message_new(values);
  if (future->values) return future;
  object_release(future);
  return NULL;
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
  ASSERT(future->state & STATE_LOCKED);
  ASSERT(status_may_become(future_status(future), (Status)(state & STATE_STATUS)));
  lock_order_leave(LOCK_FUTURE);
  atomic_store_explicit(&future->state, state, memory_order_release);
  stress_point();
}

static Status status_in(unsigned state) { return (Status)(state & STATE_STATUS); }
static unsigned with_status(unsigned state, Status status) {
  return (state & ~(unsigned)STATE_STATUS) | status;
}

Pool *future_pool(Future *future) {
  unsigned state = future_lock(future);
  Pool *pool = object_retain(future->pool);
  future_unlock(future, state);
  return pool;
}

bool future_is_local_to(Future *future, const Pool *pool) {
  unsigned state = future_lock(future);
  bool local = future->pool == pool && !(future->flags & TASK_FOREIGN);
  future_unlock(future, state);
  return local;
}

bool future_is_queued_in(Future *future, const Pool *pool) {
  unsigned state = future_lock(future);
  bool queued = future->pool == pool && (future->deque || future->queued);
  future_unlock(future, state);
  return queued;
}

bool future_claim(Future *future, Worker *worker) {
  unsigned state = future_lock(future);
  bool pending = status_in(state) == STATUS_PENDING;
  if (pending) future->worker = worker;
  future_unlock(future, pending ? STATUS_RUNNING | STATE_EXECUTING : state);
  return pending;
}

Message *future_make_result(Future *future, const Draft *draft) {
  if (future->values || draft->weight || message_footprint(draft) > INLINE_RESULT)
    return message_new(draft);
  return message_write(inline_space(future), draft);
}

/* What a future that is done no longer needs. */
typedef struct {
  Message *values;
  Future *input, *whole;
} Leftovers;

/* With the lock held. */
static Leftovers take_leftovers(Future *future) {
  Extras *extras = future_extras(future);
  Leftovers leftovers = {.values = future->values};
  future->values = NULL;
  if (extras) {
    leftovers.input = extras->input;
    leftovers.whole = extras->options.whole;
    extras->input = extras->options.whole = NULL;
  }
  return leftovers;
}

static void release_leftovers(Leftovers leftovers) {
  message_release(leftovers.values);
  object_release(leftovers.input);
  object_release(leftovers.whole);
}

void future_finish(Future *future, Status status, Message *result) {
  unsigned state = future_lock(future);
  Leftovers leftovers = take_leftovers(future);
  Message *unused = result;
  if (status_is_done(status_in(state))) {
    status = status_in(state);
  } else if (result || status == STATUS_OK) {
    unused = future->result;
    future->result = result;
  }
  bool heard = future->listeners != NULL;
  future->worker = NULL;
  future_unlock(future, status);
  if (heard) future_publish(future);
  release_leftovers(leftovers);
  message_release(unused);
}

bool future_rewind(Future *future, Message **stale_result) {
  unsigned state = future_lock(future);
  bool running = status_in(state) == STATUS_RUNNING;
  if (running) {
    *stale_result = future->result;
    future->result = NULL;
    future->worker = NULL;
    future_extras(future)->deadline = 0;
  }
  future_unlock(future, running ? STATUS_PENDING : state);
  return running;
}

bool future_decide(Future *future, Status status, bool only_if_pending) {
  unsigned state = future_lock(future);
  bool open = status_in(state) <= (only_if_pending ? STATUS_PENDING : STATUS_RUNNING);
  future_unlock(future, open ? with_status(state, status) : state);
  return open;
}

static Future *origin_of(const Future *future) {
  Extras *extras = future_extras(future);
  return extras && extras->origin ? extras->origin : (Future *)future;
}

bool future_decide_like(Future *future, Future *done) {
  Status status = future_status(done);
  if (status == STATUS_DRAINED) status = STATUS_SHUT_OUT;
  unsigned state = future_lock(future);
  bool pending = status_in(state) == STATUS_PENDING;
  if (pending) future_extras(future)->origin = object_retain(origin_of(done));
  future_unlock(future, pending ? with_status(state, status) : state);
  return pending;
}

const Message *future_result(const Future *future) { return origin_of(future)->result; }

static void drop_values(Future *future) {
  Leftovers leftovers = {0};
  unsigned state = future_lock(future);
  bool may_be_resubmitted = status_in(state) == STATUS_DRAINED && !(future->flags & TASK_NATIVE);
  if (!(state & STATE_EXECUTING) && !may_be_resubmitted) leftovers = take_leftovers(future);
  future_unlock(future, state);
  if (leftovers.input) compose_abandon(future, leftovers.input);
  release_leftovers(leftovers);
}

static void unlink_listener(Future *future, Listener *listener) {
  Link *link = &listener->link;
  if (future->listeners == link) future->listeners = link->next == link ? NULL : link->next;
  list_remove(link);
}

/* False when no listener is left. A blocked thread may leave as soon as the lock is released. */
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
    Parker *parker = ((BlockedThread *)listener)->parker;
    bool asleep = parker_signal(parker);
    future_unlock(future, state);
    if (asleep) parker_wake(parker);
  }
  return true;
}

void future_publish(Future *future) {
  Link decided;
  ASSERT_UNLOCKED();
  list_init(&decided);
  for (Future *next = future; next; next = future_of(list_pop(&decided))) {
    drop_values(next);
    while (notify_one(next, &decided)) continue;
    if (next != future) object_release(next);
  }
}

bool future_settle(Future *future, Status status) {
  bool decided = future_decide(future, status, false);
  if (decided) future_publish(future);
  return decided;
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

Status future_share_values(Future *future, Message **values, Future **input) {
  Extras *extras = future_extras(future);
  unsigned state = future_lock(future);
  Status status = status_in(state);
  if ((status == STATUS_PENDING || status == STATUS_DRAINED) && future->values) {
    *values = message_share(future->values);
    *input = *values && extras ? object_retain(extras->input) : NULL;
    status = *values ? STATUS_OK : STATUS_NO_MEMORY;
  } else {
    status = STATUS_FAILED;
  }
  future_unlock(future, state);
  return status;
}

bool future_listen(Future *future, Listener *listener) {
  unsigned state = future_lock(future);
  bool open = !status_is_done(status_in(state));
  if (open && future->listeners) {
    list_append(future->listeners, &listener->link);
  } else if (open) {
    list_init(&listener->link);
    future->listeners = &listener->link;
  }
  future_unlock(future, state);
  return open;
}

bool future_unlisten(Future *future, Listener *listener) {
  unsigned state = future_lock(future);
  bool listening = listener->link.next != NULL;
  if (listening) unlink_listener(future, listener);
  future_unlock(future, state);
  return listening;
}

static void park_until_done(Future *future, Wait wait) {
  Parker spare = {0};
  BlockedThread blocked = {.parker = wait_parker(&spare)};
  if (!future_listen(future, &blocked.listener)) return;
  wait_park(blocked.parker, wait);
  future_unlisten(future, &blocked.listener);
}

WaitResult future_wait(Future *future, Wait wait) {
  if (wait.until != 0 && future->flags & TASK_SPINS)
    for (Spin spin = {0}; !future_is_done(future) && spin_again(&spin);) continue;
  if (wait.until != 0 && !future_is_done(future)) {
    Worker *worker = wait.untimed ? worker_current() : NULL;
    if (worker && !deadlock_begin_wait(worker, future, &wait)) return WAIT_DEADLOCK;
    park_until_done(future, wait);
    if (worker) deadlock_end_wait(worker);
  }
  return future_is_done(future) ? WAIT_DONE : WAIT_PENDING;
}

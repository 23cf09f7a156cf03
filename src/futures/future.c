#include "futures/future.h"

#include "base/map.h"
#include "platform/process.h"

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
    [STATUS_STUCK] =
        {"rejected",
         "the task cannot go on: the workers that it needs, or the holder of its key, are stuck in "
         "C calls that have not returned since their tasks were interrupted"},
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

static const char *const CAUSES[] = {
    [CAUSE_CANCEL_ALL] = "the task was cancelled by a call to cancelAll",
    [CAUSE_OR_TIMEOUT] = "the task was cancelled because its orTimeout ran out",
    [CAUSE_DROPPED_PROMISE] = "the future was cancelled because its promise was dropped unsettled",
    [CAUSE_SCOPE_FAILURE] = "the task was cancelled because another task of its scope failed",
    [CAUSE_SCOPE_TIMEOUT] = "the task was cancelled because its scope timed out",
    [CAUSE_SCOPE_ERROR] = "the task was cancelled because an error left the block of its scope",
    [CAUSE_BULK_CALL] = "the task was cancelled because its bulk call ended or timed out"};

/* ---- Future ---- */

static void release_failures(Future *future, bool dismisses);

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
ptrdiff_t future_list_cancel(FutureList *list, bool interrupt, Cause cause) {
  if (!list) return -1;
  ptrdiff_t cancelled = 0;
  for (size_t i = list->count; i-- > 0;)
    if (future_status(list->items[i]) == STATUS_PENDING)
      cancelled += future_cancel_for(list->items[i], interrupt, cause);
  for (size_t i = list->count; i-- > 0;)
    cancelled += future_cancel_for(list->items[i], interrupt, cause);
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

typedef struct {
  Future future;
  Object *owner; /* immutable */
  /* These two share the future's memory, which lasts as long as the second does. */
  Promise promise; /* it has no reference unless the future is a promise's */
  Object weak;
} PlainFuture;

static void plain_clear(Object *object) {
  PlainFuture *plain = (PlainFuture *)object;
  object_release(plain->owner);
  future_clear(object);
  object_release(&plain->weak);
}

static void weak_clear(Object *weak) { memory_free(CONTAINER_OF(weak, PlainFuture, weak)); }

static const FutureType PLAIN = {
    .object = {KIND_FUTURE, false, plain_clear, .frees_itself = true, .has_weak_references = true}};

Future *future_new_plain(Object *owner) {
  static const ObjectType WEAK = {KIND_OPAQUE, .clear = weak_clear, .frees_itself = true};
  PlainFuture *plain = future_new(&PLAIN, sizeof *plain, NULL);
  if (!plain) return NULL;
  atomic_init(&plain->future.state, STATE_FOREIGN);
  plain->owner = object_retain(owner);
  object_init(&plain->weak, &WEAK, 1);
  return &plain->future;
}

Object *future_owner(const Future *future) {
  return future_type(future) == &PLAIN ? ((const PlainFuture *)future)->owner : NULL;
}

Future *future_new_cancelled(Object *home) {
  Future *future = future_new_plain(NULL);
  if (!future) return NULL;
  future->home = object_retain(home);
  atomic_init(&future->state, with_cause(STATUS_CANCELLED, CAUSE_BULK_CALL));
  return future;
}

void future_clear(Object *object) {
  Future *future = (Future *)object;
  ASSERT(!future->listeners);
  unsigned state = atomic_load_explicit(&future->state, memory_order_relaxed);
  if (state & STATE_HAS_FAILURES) release_failures(future, false);
  if (state & STATE_REPEATS)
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

static Future *origin_of(const Future *future) {
  return future->state & STATE_REPEATS ? future->origin : (Future *)future;
}

bool future_decide_like(Future *future, Future *done, bool only_if_pending) {
  Status status = future_status(done);
  ASSERT(status_is_done(status));
  if (status == STATUS_DRAINED || (status == STATUS_REMOVED && !only_if_pending))
    status = STATUS_SHUT_OUT;
  unsigned state = future_lock(future);
  bool is_open = status_in(state) <= (only_if_pending ? STATUS_PENDING : STATUS_RUNNING);
  Message *proposed = is_open ? future->result : NULL;
  if (is_open) {
    future->origin = object_retain(origin_of(done));
    state = with_status(state, status) | STATE_REPEATS;
  }
  future_unlock(future, state);
  message_release(proposed);
  return is_open;
}

const Message *future_result(const Future *future) {
  const Future *origin = origin_of(future);
  ASSERT(future_is_done(future));
  return status_is_cancelled(future_status(origin)) ? NULL : origin->result;
}

const char *future_message(const Future *future) {
  Status status = future_status(future);
  Cause cause = status == STATUS_CANCELLED ? future_cause(origin_of(future)) : CAUSE_CANCEL;
  return cause == CAUSE_CANCEL ? status_message(status) : CAUSES[cause];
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

static NOINLINE void account_for_failure(Future *future) {
  if (!(future->state & STATE_REPEATS))
    future_note_failure(future, future_status(future), future->result);
  else if (future->state & STATE_IS_EXCUSED)
    future_excuse(future);
  else if (future->state & STATE_HAS_LOST)
    future_note_race(future, false);
}

void future_publish(Future *future) {
  Link decided;
  ASSERT_UNLOCKED();
  list_init(&decided);
  for (Future *next = future; next; next = future_of(list_pop(&decided))) {
    ASSERT(future_is_done(next));
    if (status_is_failure(future_status(next))) account_for_failure(next);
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

bool future_cancel_for(Future *future, bool interrupt, Cause cause) {
  if (future_type(future)->cancel) return future_type(future)->cancel(future, interrupt, cause);
  unsigned state = future_lock(future);
  bool is_open = !status_is_done(status_in(state));
  future_unlock(future, is_open ? with_cause(with_status(state, STATUS_CANCELLED), cause) : state);
  if (is_open) future_publish(future);
  return is_open;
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

/* ---- Promises ---- */

/* A collector may finalize the last handle across a simulation's edge. */
static void promise_clear(Object *object) {
  Future *future = ((Promise *)object)->future;
  VirtualSystem *system = virtual_current();
  if (!object_is_across_simulation(future) || !future->object.system) {
    if (!future->object.system) virtual_enter(NULL);
    future_cancel_for(future, false, CAUSE_DROPPED_PROMISE);
    virtual_enter(system);
  }
  object_release(future);
}

Promise *promise_new(Object *owner) {
  static const ObjectType PROMISE = {KIND_PROMISE, false, promise_clear, .frees_itself = true,
                                     .has_weak_references = true};
  PlainFuture *plain = (PlainFuture *)future_new_plain(owner);
  if (!plain) return NULL;
  object_init(&plain->promise.object, &PROMISE, 1);
  plain->promise.future = &plain->future;
  return &plain->promise;
}

Object *promise_weak_reference(const Future *promised) {
  return object_retain(&((PlainFuture *)promised)->weak);
}

/* The future is done, so a promise that every holder has let go of can come back unchanged. */
Promise *promise_from_weak_reference(Object *weak) {
  PlainFuture *plain = CONTAINER_OF(weak, PlainFuture, weak);
  if (!object_try_retain(plain)) {
    Promise *other = promise_new(NULL);
    if (other) future_cancel_for(other->future, false, CAUSE_DROPPED_PROMISE);
    return other;
  }
  if (atomic_fetch_add(&plain->promise.object.references, 1) > 0) object_release(plain);
  return &plain->promise;
}

/* ---- Failures ---- */

static _Atomic ReportMaker report_maker;

/* A future has no room for its failures, and most futures have none. So they are kept here. */
static struct {
  ProcessLock lock; /* guards the rest; no other lock nests in it */
  uint32_t generation;
  Link all;
  Map by_future; /* a future's address -> its Failures */
} ledger;

/* A forked child leaves its parent's failures to the parent. */
static void lock_ledger(void) {
  process_lock(&ledger.lock);
  if (ledger.all.next && ledger.generation == process_generation) return;
  ledger.generation = process_generation;
  ledger.by_future = (Map){0};
  list_init(&ledger.all);
}

static void unlock_ledger(void) { process_unlock(&ledger.lock); }

void failures_use(ReportMaker maker) {
  if (!report_maker) report_maker = maker;
}

static void conclude_failure(Failure *failure, bool is_due) {
  Report *report = failure ? atomic_exchange(&failure->report, NULL) : NULL;
  if (report) report->is_due = is_due;
  object_release(report);
}

void failure_dismiss(Failure *failure) { conclude_failure(failure, false); }
void failure_report(Failure *failure) { conclude_failure(failure, true); }

static void failure_clear(Object *object) {
  Failure *failure = (Failure *)object;
  lock_ledger();
  if (failure->is_listed) list_remove(&failure->link);
  unlock_ledger();
  failure_report(failure);
  message_release(failure->result);
}

Failure *failure_new(Future *future, Status status, const Message *result, FailureRole role) {
  static const ObjectType FAILURE = {KIND_OPAQUE, .clear = failure_clear,
                                     .has_weak_references = true};
  ReportMaker make = report_maker;
  Report *report = make ? make(future, status, result, role) : NULL;
  Failure *failure = report && !report->is_urgent ? object_new(&FAILURE, sizeof *failure) : NULL;
  if (!failure) {
    if (report) report->is_due = true;
    object_release(report);
    return NULL;
  }
  failure->status = status;
  failure->role = role;
  failure->result = result ? message_share(result) : NULL;
  failure->group = report->group;
  failure->report = report;
  failure->is_listed = true;
  failure->is_kept = report->waits_for_group;
  if (failure->is_kept) object_retain(failure);
  lock_ledger();
  list_append(&ledger.all, &failure->link);
  unlock_ledger();
  return failure;
}

bool failures_report_all(const void *group) {
  Link taken;
  bool has_reported = false;
  list_init(&taken);
  lock_ledger();
  for (Link *link = ledger.all.next, *next; link != &ledger.all; link = next) {
    Failure *failure = CONTAINER_OF(link, Failure, link);
    next = link->next;
    if ((group && failure->group != group) || !(failure->is_kept || object_try_retain(failure)))
      continue;
    failure->is_listed = false;
    list_remove(link);
    list_append(&taken, link);
  }
  unlock_ledger();
  for (Link *link; (link = list_pop(&taken));) {
    Failure *failure = CONTAINER_OF(link, Failure, link);
    has_reported |= !failure_is_shown(failure);
    failure_report(failure);
    object_release(failure);
  }
  return has_reported;
}

/* The list grows rarely, and only on the way of an error. */
void failures_add(Failures *failures, Failure *failure) {
  if (failures->count == failures->capacity) {
    size_t capacity = 2 * failures->capacity + 1;
    Failure **items;
    UNDER_LOCK(items = memory_resize(failures->items, capacity * sizeof(Failure *)));
    if (!items) return;
    *failures = (Failures){items, failures->count, capacity};
  }
  failures->items[failures->count++] = object_retain(failure);
}

void failures_free(Failures *failures) {
  for (size_t i = 0; i < failures->count; i++) object_release(failures->items[i]);
  memory_free(failures->items);
  *failures = (Failures){0};
}

/* With the ledger's lock held. NULL if the future has none. */
static Failures *failures_of(const Future *future) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a Map holds numbers */
  return (Failures *)(uintptr_t)map_get(&ledger.by_future, (uintptr_t)future);
}

static bool has_only_lost(unsigned state) {
  return (state & (STATE_HAS_LOST | STATE_HAS_WON)) == STATE_HAS_LOST;
}

/*
 * This function sets its bit and reads the others, and so do future_excuse and future_note_race. So
 * one of them dismisses the failure. The ledger is nobody's, and counts against no account.
 */
void future_add_failure(Future *future, Failure *failure) {
  if (!failure) return;
  Account *account = memory_charge_to(NULL);
  lock_ledger();
  Failures *failures = failures_of(future), *unused = NULL;
  if (!failures && (failures = memory_zeroed(sizeof *failures)) &&
      !map_add(&ledger.by_future, (uintptr_t)future, (uintptr_t)failures))
    unused = failures;
  if (failures && !unused) failures_add(failures, failure);
  unlock_ledger();
  memory_charge_to(account);
  memory_free(unused);
  unsigned state = future_lock(future);
  future_unlock(future, state | STATE_HAS_FAILURES);
  if ((state & STATE_IS_EXCUSED && failure->role == AS_OUTCOME) ||
      (has_only_lost(state) && failure->role != AS_CLEANUP))
    failure_dismiss(failure);
  object_release(failure);
}

static void release_failures(Future *future, bool dismisses) {
  lock_ledger();
  Failures *failures = failures_of(future);
  map_remove(&ledger.by_future, (uintptr_t)future);
  if (ledger.by_future.size == 0) map_clear(&ledger.by_future);
  unlock_ledger();
  if (!failures) return;
  for (size_t i = 0; dismisses && i < failures->count; i++) failure_dismiss(failures->items[i]);
  failures_free(failures);
  memory_free(failures);
}

void future_drop_failures(Future *future) {
  if (future->state & STATE_HAS_FAILURES) release_failures(future, true);
}

Failure *future_failure(Future *future, size_t index) {
  const Future *origin = origin_of(future);
  if (!(origin->state & STATE_HAS_FAILURES)) return NULL;
  lock_ledger();
  const Failures *failures = failures_of(origin);
  Failure *failure =
      failures && index < failures->count ? object_retain(failures->items[index]) : NULL;
  unlock_ledger();
  return failure;
}

Failure *future_outcome_failure(Future *future) {
  Failure *failure;
  for (size_t i = 0; (failure = future_failure(future, i)); i++) {
    if (failure_is_outcome_of(failure, future)) break;
    object_release(failure);
  }
  return failure;
}

bool future_claim_report(Future *future) {
  unsigned state = future_lock(future);
  future_unlock(future, state | STATE_IS_NOTED);
  return !(state & STATE_IS_NOTED);
}

void future_note_failure(Future *future, Status status, const Message *result) {
  if (future_claim_report(future))
    future_add_failure(future, failure_new(future, status, result, AS_OUTCOME));
}

/* If the future comes to repeat another later, future_publish calls this again. */
void future_excuse(Future *future) {
  future_set_bits(future, STATE_IS_EXCUSED);
  if (origin_of(future) != future) future_set_bits(origin_of(future), STATE_IS_EXCUSED);
  Failure *failure;
  for (size_t i = 0; (failure = future_failure(future, i)); i++) {
    if (failure->role == AS_OUTCOME &&
        (!future_is_done(future) || failure_is_outcome_of(failure, future)))
      failure_dismiss(failure);
    object_release(failure);
  }
}

/* If the future comes to repeat another later, future_publish calls this again. */
void future_note_race(Future *future, bool has_won) {
  unsigned bit = has_won ? STATE_HAS_WON : STATE_HAS_LOST;
  future_set_bits(future, bit);
  if (origin_of(future) != future) future_set_bits(origin_of(future), bit);
  Failure *failure;
  for (size_t i = 0;
       has_only_lost(origin_of(future)->state) && (failure = future_failure(future, i)); i++) {
    if (failure->role != AS_CLEANUP) failure_dismiss(failure);
    object_release(failure);
  }
}

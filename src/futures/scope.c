#include "futures/scope.h"

#include "platform/sync.h"

struct Scope {
  Object object;
  /* Immutable, and retained. */
  Object *home;
  Scope *outer;
  Future *timer;
  atomic_bool is_closed, has_reported;

  Mutex lock; /* guards the rest */
  Link members;
  Link runs;         /* of an outermost scope: its own, and those of the scopes inside it */
  size_t unfinished; /* members whose end has not been dealt with, and their executions */
  /* Listens, with a reference, only while something is unfinished: an idle timer keeps no script.
   */
  Listener on_timer;
  bool is_stopped;
  ScopeOutcome outcome;
  Future *idle; /* retained, or NULL: succeeds when nothing is unfinished */
};

/* While it listens it holds its scope and its future. */
typedef struct {
  Listener listener;
  Link link; /* in `members`, until the future is done or is being cancelled */
  Scope *scope;
  Future *future;
  bool is_direct; /* not of an inner scope */
} ScopeMember;

static void scope_clear(Object *object) {
  Scope *scope = (Scope *)object;
  ASSERT(scope->unfinished == 0 && !scope->idle);
  if (scope->timer && !object_is_stale(scope->timer) && !object_is_across_simulation(scope->timer))
    future_cancel(scope->timer, false);
  message_release((Message *)scope->outcome.result);
  object_release(scope->timer);
  object_release(scope->outer);
  object_release(scope->home);
}

static const ObjectType SCOPE = {KIND_OPAQUE, false, .clear = scope_clear};

static void lock_scope(Scope *scope) { mutex_lock(&scope->lock, LOCK_COMPLETIONS); }

/* With the lock held: the newest member's future, retained, or NULL. */
static Future *newest_member(const Scope *scope) {
  if (list_is_empty(&scope->members)) return NULL;
  return object_retain(CONTAINER_OF(scope->members.prev, ScopeMember, link)->future);
}

static Scope *outermost_of(Scope *scope) {
  while (scope->outer) scope = scope->outer;
  return scope;
}

static bool is_inside(const Scope *inner, const Scope *scope) {
  while (inner && inner != scope) inner = inner->outer;
  return inner != NULL;
}

/* A task that was cancelled without an interrupt is no member any more, and still runs. */
static void interrupt_runs(Scope *scope) {
  Scope *outermost = outermost_of(scope);
  for (Future *future;; object_release(future)) {
    lock_scope(outermost);
    Link *link = outermost->runs.next;
    while (link != &outermost->runs && !is_inside(((ScopeRun *)link)->scope, scope))
      link = link->next;
    future = link == &outermost->runs ? NULL : object_retain(((ScopeRun *)link)->future);
    if (future) list_remove(link);
    mutex_unlock(&outermost->lock);
    if (!future) return;
    future_type(future)->interrupt(future);
  }
}

/* The newest go first, so that a worker which is freed does not start one of the others. */
void scope_stop(Scope *scope) {
  for (Future *future;; object_release(future)) {
    lock_scope(scope);
    scope->is_stopped = true;
    future = newest_member(scope);
    if (future) list_remove(scope->members.prev);
    mutex_unlock(&scope->lock);
    if (!future) break;
    future_cancel(future, true);
  }
  interrupt_runs(scope);
}

/* With the lock held. True if this is the first failure. */
static bool note_failure(Scope *scope, ScopeOutcome failure) {
  if (scope->is_stopped) return false;
  scope->outcome = failure;
  return scope->is_stopped = true;
}

/* As note_failure, for a timer that is done. A timer that could not run fails the scope too. */
static bool note_timer(Scope *scope) {
  Status status = future_status(scope->timer);
  ScopeOutcome outcome = {.has_timed_out = status == STATUS_OK, .status = status};
  return (outcome.has_timed_out || status_is_shortage(status)) && note_failure(scope, outcome);
}

static Future *on_scope_timer(Listener *listener, Future *timer) {
  Scope *scope = CONTAINER_OF(listener, Scope, on_timer);
  (void)timer;
  lock_scope(scope);
  bool stops = scope->unfinished > 0 && note_timer(scope);
  mutex_unlock(&scope->lock);
  if (stops) scope_stop(scope);
  object_release(scope);
  return NULL;
}

Scope *scope_new(Object *home, Scope *outer, Future *timer) {
  Scope *scope = object_new(&SCOPE, sizeof *scope);
  if (!scope) return NULL;
  scope->home = object_retain(home);
  scope->outer = object_retain(outer);
  scope->timer = object_retain(timer);
  scope->on_timer.notify = on_scope_timer;
  scope->outcome.status = STATUS_OK;
  list_init(&scope->members);
  list_init(&scope->runs);
  return scope;
}

/* With the lock held. */
static void add_unfinished(Scope *scope) {
  if (scope->unfinished++ > 0 || !scope->timer) return;
  object_retain(scope);
  if (future_listen(scope->timer, &scope->on_timer)) return;
  atomic_fetch_sub(&scope->object.references, 1); /* the caller has another */
  note_timer(scope);
}

static void remove_unfinished(Scope *scope) {
  lock_scope(scope);
  bool is_idle = --scope->unfinished == 0;
  bool was_timing = is_idle && scope->timer && future_unlisten(scope->timer, &scope->on_timer);
  Future *idle = is_idle ? scope->idle : NULL;
  if (idle) scope->idle = NULL;
  mutex_unlock(&scope->lock);
  if (idle) future_settle(idle, STATUS_OK);
  object_release(idle);
  if (was_timing) object_release(scope);
}

/* A task that the pool has dropped has not done its work. One that was cancelled was not wanted. */
static bool fails_scope(Status status) {
  return status != STATUS_OK && status != STATUS_CANCELLED && status != STATUS_REMOVED;
}

static Future *on_member_done(Listener *listener, Future *future) {
  ScopeMember *member = (ScopeMember *)listener;
  Scope *scope = member->scope;
  bool fails = member->is_direct && fails_scope(future_status(future));
  const Message *result = fails ? future_result(future) : NULL;
  Message *copy = result ? message_share(result) : NULL;
  lock_scope(scope);
  if (member->link.next) list_remove(&member->link);
  bool stops =
      fails && note_failure(scope, (ScopeOutcome){.status = future_status(future), .result = copy});
  mutex_unlock(&scope->lock);
  if (stops)
    scope_stop(scope);
  else
    message_release(copy);
  remove_unfinished(scope);
  memory_free(member);
  object_release(future);
  object_release(scope);
  return NULL;
}

bool scope_adopt(Scope *scope, Future *future) {
  for (bool is_direct = true; scope; scope = scope->outer, is_direct = false) {
    ScopeMember *member = memory_alloc(sizeof *member);
    if (!member) return false;
    *member = (ScopeMember){.listener.notify = on_member_done,
                            .scope = object_retain(scope),
                            .future = object_retain(future),
                            .is_direct = is_direct};
    lock_scope(scope);
    add_unfinished(scope);
    list_append(&scope->members, &member->link);
    bool is_stopped = scope->is_stopped;
    mutex_unlock(&scope->lock);
    future_listen_or_notify(future, &member->listener);
    if (is_stopped) future_cancel(future, true);
  }
  return true;
}

void scope_enter_run(Scope *scope, ScopeRun *run, Future *future) {
  *run = (ScopeRun){.scope = scope, .future = future};
  for (; scope; scope = scope->outer) {
    lock_scope(scope);
    add_unfinished(scope);
    if (!scope->outer) list_append(&scope->runs, &run->link);
    mutex_unlock(&scope->lock);
  }
}

void scope_leave_run(ScopeRun *run) {
  Scope *outermost = outermost_of(run->scope);
  lock_scope(outermost);
  if (run->link.next) list_remove(&run->link);
  mutex_unlock(&outermost->lock);
  for (Scope *scope = run->scope; scope; scope = scope->outer) remove_unfinished(scope);
}

/* Waiting for a member itself lets a worker run it in place, and notice a deadlock. */
bool scope_next_awaited(Scope *scope, Future **awaited) {
  Future *spare = future_new_plain();
  if (!spare) return false;
  spare->home = object_retain(scope->home);
  lock_scope(scope);
  Future *member = newest_member(scope);
  bool needs_idle = scope->unfinished > 0 && (!member || future_is_done(member));
  if (needs_idle && !scope->idle) scope->idle = object_retain(spare);
  *awaited = object_retain(needs_idle ? scope->idle : member);
  mutex_unlock(&scope->lock);
  object_release(member);
  object_release(spare);
  return true;
}

static bool is_bad(ScopeOutcome outcome) {
  return outcome.has_timed_out || outcome.status != STATUS_OK;
}

ScopeOutcome scope_report(Scope *scope) {
  ScopeOutcome outcome = {.status = STATUS_OK};
  for (Scope *each = scope; each && !is_bad(outcome); each = each->outer) {
    lock_scope(each);
    outcome = each->outcome;
    if (each != scope && each->is_stopped && !is_bad(outcome)) outcome.status = STATUS_CANCELLED;
    mutex_unlock(&each->lock);
  }
  outcome.was_reported = is_bad(outcome) && atomic_exchange(&scope->has_reported, true);
  return outcome;
}

void scope_close(Scope *scope) {
  scope->is_closed = true;
  if (scope->timer) future_cancel(scope->timer, false);
}

bool scope_is_closed(const Scope *scope) {
  while (scope && !scope->is_closed) scope = scope->outer;
  return scope != NULL;
}

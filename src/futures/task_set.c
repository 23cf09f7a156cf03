#include "futures/task_set.h"

#include "platform/memory.h"
#include "platform/stream.h"

#define LEAST_LIGHT_MEMBERS 32
/* Futures end on other processors, so each state that a sweep reads is a cache miss. */
#define SWEEP_PREFETCH 8

/* How the taker's event loop hears of work. Guarded by the set's lock, but for `calls`. */
typedef struct {
  bool has_other_work;
  bool is_ringing; /* the descriptor is set and `wake` has been called */
  bool has_descriptor;
  WakeDescriptor descriptor;
  void (*wake)(void *);
  void *argument;
  atomic_int calls; /* of `wake` that are under way */
} Doorbell;

struct TaskSet {
  Object object;
  /* Immutable once shared. The pointers are retained, and may be NULL. */
  StopRule rule;
  bool is_batch;
  TaskSet *outer;
  Future *timer;

  TaskSet *next_owned; /* see task_set_push */
  atomic_bool is_owned, is_closed, has_reported;
  atomic_uint additions;
  atomic_bool is_stopped, has_tags; /* written under the lock */
  atomic_bool is_ending;            /* likewise: its gate now opens when no member is left */
  Cause cause; /* written under the lock before `is_stopped`, and immutable from then on */

  Mutex lock; /* guards the rest */
  Link members;
  size_t count;
  FutureList *light; /* those that joined lightly, done or not, oldest first; may be NULL */
  size_t light_limit;
  ScopeOutcome outcome;

  Failures failures;
  size_t failures_taken;
  size_t failures_limit; /* at this count, those that have been shown are dropped */
  Listener on_timer; /* listens only while there are members, so an idle scope holds no script up */
  Link arrived;      /* of members whose tags have yet to be taken */
  Future *gate;      /* retained, or NULL: succeeds when a tag arrives, or as `is_ending` says */
  /* What a gate inherits from the members, so that its waiter knows which pool to serve. */
  Object *home;
  unsigned gate_bits; /* STATE_SPINS and STATE_FOREIGN */
  Doorbell doorbell;
};

/* While a membership listens, it holds its set and its future. */
struct Membership {
  Listener listener;
  TaskSet *set;
  Future *future;
  bool is_inherited;
  bool may_stop_set; /* it is not the member of an inner scope */
  /* Guarded by the set's lock. */
  Link link; /* in `members`, and then in `arrived` */
  int64_t tag;
  bool has_arrived, was_stopped;
};

static Membership *membership_at(Link *link) {
  return link ? CONTAINER_OF(link, Membership, link) : NULL;
}

static bool is_scope(const TaskSet *set) { return set->rule == STOP_AT_FAILURE; }

static bool waits_for_ends(const TaskSet *set) { return is_scope(set) || set->is_batch; }

static void task_set_clear(Object *object) {
  TaskSet *set = (TaskSet *)object;
  ASSERT(set->count == 0 && !set->gate);
  for (Link *link; (link = list_pop(&set->arrived));) memory_free(membership_at(link));
  if (set->doorbell.has_descriptor) wake_descriptor_close(&set->doorbell.descriptor);
  if (set->timer && !object_is_stale(set->timer) && !object_is_across_simulation(set->timer))
    future_cancel(set->timer, false);
  message_release((Message *)set->outcome.result);
  object_release(set->outcome.failure);
  failures_free(&set->failures);
  object_release(set->light);
  object_release(set->timer);
  object_release(set->outer);
  object_release(set->home);
}

TaskSet *task_set_new(StopRule rule, TaskSet *outer) {
  static const ObjectType TASK_SET = {KIND_TASK_SET, .clear = task_set_clear};
  TaskSet *set = object_new(&TASK_SET, sizeof *set);
  if (!set) return NULL;
  set->rule = rule;
  set->outer = object_retain(outer);
  set->outcome.status = STATUS_OK;
  list_init(&set->members);
  list_init(&set->arrived);
  return set;
}

TaskSet *batch_new(StopRule rule) {
  TaskSet *set = task_set_new(rule, NULL);
  if (set) set->is_batch = true;
  return set;
}

static void lock_set(TaskSet *set) { mutex_lock(&set->lock, LOCK_TASK_SET); }

/* The descriptor changes under the lock, so that setting and clearing it cannot cross. */
static void unlock_set(TaskSet *set) {
  Doorbell *bell = &set->doorbell;
  bool has_tags = !list_is_empty(&set->arrived);
  bool has_work = has_tags || bell->has_other_work;
  void (*wake)(void *) = has_work && !bell->is_ringing ? bell->wake : NULL;
  void *argument = bell->argument;
  if (set->has_tags != has_tags) set->has_tags = has_tags;
  if (bell->has_descriptor && has_work != bell->is_ringing)
    UNDER_LOCK((has_work ? wake_descriptor_set : wake_descriptor_clear)(&bell->descriptor));
  bell->is_ringing = has_work;
  if (wake) bell->calls++;
  mutex_unlock(&set->lock);
  if (!wake) return;
  wake(argument);
  bell->calls--;
}

/* ---- Stopping ---- */

/*
 * The newest members go first, so that a worker which is freed does not start another member. Each
 * member moves to the front of the list, since a scope or a batch keeps a member until its
 * execution has ended.
 */
void task_set_stop(TaskSet *set, Cause cause) {
  for (Future *future;; object_release(future)) {
    lock_set(set);
    if (!set->is_stopped) set->cause = cause;
    set->is_stopped = true;
    Membership *newest = set->count > 0 ? membership_at(set->members.prev) : NULL;
    future = newest && !newest->was_stopped ? object_retain(newest->future) : NULL;
    if (future) {
      newest->was_stopped = true;
      list_remove(&newest->link);
      list_insert_after(&set->members, &newest->link);
    }
    unlock_set(set);
    if (!future) return;
    if (!future_cancel_for(future, true, set->cause) && waits_for_ends(set) &&
        future_type(future)->interrupt)
      future_type(future)->interrupt(future);
  }
}

/* With the lock held. True if the set was not stopped before; it then keeps the outcome. */
static bool note_stop(TaskSet *set, ScopeOutcome outcome) {
  if (set->is_stopped) return false;
  set->outcome = outcome;
  set->cause = !is_scope(set)          ? CAUSE_BULK_CALL
               : outcome.has_timed_out ? CAUSE_SCOPE_TIMEOUT
                                       : CAUSE_SCOPE_FAILURE;
  set->is_stopped = true;
  return true;
}

/* As note_stop, for a timer that is done. A timer that could not run fails the scope too. */
static bool note_timer(TaskSet *scope) {
  Status status = future_status(scope->timer);
  ScopeOutcome outcome = {.has_timed_out = status == STATUS_OK, .status = status};
  return (outcome.has_timed_out || status_is_shortage(status)) && note_stop(scope, outcome);
}

static Future *on_scope_timer(Listener *listener, Future *timer) {
  TaskSet *scope = CONTAINER_OF(listener, TaskSet, on_timer);
  (void)timer;
  lock_set(scope);
  bool stops = scope->count > 0 && note_timer(scope);
  unlock_set(scope);
  if (stops) task_set_stop(scope, scope->cause);
  object_release(scope);
  return NULL;
}

/*
 * A task that the pool has dropped has not done its work, and counts as a failure. A task that was
 * cancelled was not wanted, and does not count.
 */
static bool meets_stop_rule(StopRule rule, Status status) {
  if (status == STATUS_OK) return rule == STOP_AT_SUCCESS;
  bool has_failed = status != STATUS_CANCELLED && status != STATUS_REMOVED;
  return rule == STOP_AT_OTHER_END || (rule == STOP_AT_FAILURE && has_failed);
}

bool task_set_is_owned(const TaskSet *set) { return set->is_owned; }

void task_set_push(TaskSet **stack, TaskSet *set) {
  set->is_owned = true;
  set->next_owned = *stack;
  *stack = set;
}

TaskSet *task_set_pop(TaskSet **stack, bool only_if_stopped) {
  TaskSet *set = *stack;
  if (!set || (only_if_stopped && !set->is_stopped)) return NULL;
  *stack = set->next_owned;
  return set;
}

/* ---- Joining and leaving ---- */

/* With the lock held. Returns the gate, decided and with a reference; or NULL. */
static Future *open_gate(TaskSet *set) {
  Future *gate = set->gate;
  set->gate = NULL;
  if (gate) future_decide(gate, STATUS_OK, true);
  return gate;
}

/* With the lock held. Returns as open_gate does. */
static Future *arrive(TaskSet *set, Membership *member) {
  member->has_arrived = true;
  list_append(&set->arrived, &member->link);
  set->has_tags = true; /* before the gate's waiter can look */
  return open_gate(set);
}

/*
 * With the lock held. Leaves only the failures that are yet to be shown, and returns the old list.
 * A stream that goes on after errors must not make the list grow without end.
 */
static Failures drop_shown_failures(TaskSet *set) {
  Failures old = set->failures;
  set->failures = (Failures){0};
  for (size_t i = set->failures_taken; i < old.count; i++)
    if (!failure_is_shown(old.items[i])) failures_add(&set->failures, old.items[i]);
  set->failures_taken = 0;
  set->failures_limit = 2 * set->failures.count;
  return old;
}

void task_set_keep_failures(TaskSet *set, Future *future) {
  Failure *failure;
  for (size_t i = 0; (failure = future_failure(future, i)); i++) {
    lock_set(set);
    bool is_due = set->failures.count >= set->failures_limit;
    Failures old = is_due ? drop_shown_failures(set) : (Failures){0};
    failures_add(&set->failures, failure);
    unlock_set(set);
    failures_free(&old);
    object_release(failure);
  }
}

static Future *on_member_ended(Listener *listener, Future *ended) {
  Membership *member = (Membership *)listener;
  TaskSet *set = member->set;
  Future *future = member->future;
  (void)ended;
  if (member->may_stop_set && waits_for_ends(set)) task_set_keep_failures(set, future);
  lock_set(set);
  list_remove(&member->link);
  bool is_empty = --set->count == 0, arrives = member->tag != TAG_NONE;
  bool was_timing = is_empty && set->timer && future_unlisten(set->timer, &set->on_timer);
  Future *gate = arrives ? arrive(set, member) : is_empty && set->is_ending ? open_gate(set) : NULL;
  unlock_set(set);
  if (!arrives) memory_free(member);
  object_release(future);
  object_release_many(set, 1 + was_timing);
  return gate;
}

static Future *leave_when_ended(Membership *member, Future *future) {
  const FutureType *type = future_type(future);
  member->listener.notify = on_member_ended;
  if (waits_for_ends(member->set) && type->listen_for_end &&
      type->listen_for_end(future, &member->listener, is_scope(member->set)))
    return NULL;
  return on_member_ended(&member->listener, future);
}

/* The member leaves before the others are stopped, so that its tag arrives first. */
static Future *on_member_done(Listener *listener, Future *future) {
  Membership *member = (Membership *)listener;
  TaskSet *set = member->set;
  ScopeOutcome outcome = {.status = future_status(future)};
  if (!member->may_stop_set || set->is_stopped || !meets_stop_rule(set->rule, outcome.status))
    return leave_when_ended(member, future);
  if (is_scope(set)) {
    outcome.result = future_result(future) ? message_share(future_result(future)) : NULL;
    outcome.failure = future_outcome_failure(future);
  }
  lock_set(object_retain(set));
  bool stops = note_stop(set, outcome);
  unlock_set(set);
  Future *gate = leave_when_ended(member, future);
  if (stops) {
    task_set_stop(set, set->cause);
  } else {
    message_release((Message *)outcome.result);
    object_release(outcome.failure);
  }
  object_release(set);
  return gate;
}

/* With the lock held. */
static void note_home(TaskSet *set, Future *future) {
  if (!set->home) {
    set->home = future_home(future);
    set->gate_bits |= future->state & STATE_SPINS;
  }
  if (set->gate_bits & STATE_FOREIGN || future_is_local_to(future, set->home)) return;
  set->gate_bits |= STATE_FOREIGN;
  if (set->gate) future_set_bits(set->gate, STATE_FOREIGN);
}

void task_set_note_move(TaskSet *set, Future *future) {
  lock_set(set);
  note_home(set, future);
  unlock_set(set);
}

/*
 * With the lock held. The caller has a reference to the scope, besides the one that the timer's
 * listener gets.
 */
static void start_timing_scope(TaskSet *scope) {
  object_retain(scope);
  if (future_listen(scope->timer, &scope->on_timer)) return;
  atomic_fetch_sub(&scope->object.references, 1);
  note_timer(scope);
}

/* `fields` has the tag and the flags. Without a tag, the result may have been freed already. */
static Membership *join_set(TaskSet *set, Future *future, Membership fields) {
  Membership *member = memory_alloc(sizeof *member);
  if (!member) return NULL;
  *member = fields;
  member->listener.notify = on_member_done;
  member->set = object_retain(set);
  member->future = object_retain(future);
  if (waits_for_ends(set))
    future_set_bits(future, STATE_END_IS_AWAITED | (set->timer ? STATE_HAS_DEADLINE : 0));
  lock_set(set);
  if (set->count++ == 0 && set->timer) start_timing_scope(set);
  list_append(&set->members, &member->link);
  if (member->tag != TAG_NONE || set->is_batch) note_home(set, future);
  bool is_stopped = set->is_stopped;
  unlock_set(set);
  future_listen_or_notify(future, &member->listener);
  if (is_stopped) future_cancel_for(future, true, set->cause);
  return member;
}

/*
 * With the lock held, under which it allocates once for each doubling. Moves the unfinished light
 * members to a new list, and sets `*done` to the old list with the others. False without memory.
 */
static bool sweep_light_members(TaskSet *set, FutureList **done) {
  FutureList *old = set->light, *list;
  size_t count = old ? old->count : 0, done_count = 0;
  UNDER_LOCK(list = future_list_new(2 * count + LEAST_LIGHT_MEMBERS));
  if (!list) return false;
  for (size_t i = 0; i < count; i++) {
    Future *member = old->items[i];
    if (i + SWEEP_PREFETCH < count) PREFETCH_FOR_WRITING(old->items[i + SWEEP_PREFETCH]);
    if (future_is_done(member))
      old->items[done_count++] = member;
    else
      list->items[list->count++] = member;
  }
  if (old) old->count = done_count;
  set->light = list;
  set->light_limit = 2 * list->count + LEAST_LIGHT_MEMBERS;
  *done = old;
  return true;
}

/* The set does not listen to a light member, and so only a set with no stop rule can have any. */
static bool join_lightly(TaskSet *set, Future *future) {
  FutureList *done = NULL;
  lock_set(set);
  bool has_room =
      (set->light && set->light->count < set->light_limit) || sweep_light_members(set, &done);
  if (has_room) set->light->items[set->light->count++] = object_retain(future);
  mutex_unlock(&set->lock);
  object_release(done);
  return has_room;
}

bool task_set_add(TaskSet *set, Future *future, unsigned joining) {
  Membership fields = {.is_inherited = joining & JOIN_SCOPES_ONLY,
                       .may_stop_set = !(joining & JOIN_HARMLESSLY)};
  for (; set; set = set->outer) {
    if (fields.is_inherited && !is_scope(set)) continue;
    bool is_light = joining & JOIN_LIGHTLY && set->rule == STOP_NEVER;
    if (is_light ? !join_lightly(set, future) : !join_set(set, future, fields)) return false;
    fields.may_stop_set &= !is_scope(set);
    set->additions++;
  }
  return true;
}

Membership *task_set_watch(TaskSet *set, Future *future, int64_t tag) {
  ASSERT(!set->outer);
  return join_set(set, future, (Membership){.tag = tag, .may_stop_set = true});
}

/* With the lock held. False if the member's future is done, and its listener is being called. */
static bool stop_listening_to(TaskSet *set, Membership *member) {
  ASSERT_HELD(&set->lock);
  ASSERT(!is_scope(set));
  if (!future_unlisten(member->future, &member->listener)) return false;
  list_remove(&member->link);
  set->count--;
  return true;
}

/* After stop_listening_to, with no lock held. */
static void free_membership(Membership *member) {
  object_release(member->future);
  object_release(member->set);
  memory_free(member);
}

void task_set_withdraw(TaskSet *set, Membership *member) {
  lock_set(set);
  bool has_arrived = member->has_arrived;
  bool was_listening = !has_arrived && stop_listening_to(set, member);
  member->tag = TAG_NONE; /* so that a listener which is being called frees the membership */
  if (has_arrived) list_remove(&member->link);
  unlock_set(set);
  if (has_arrived) memory_free(member);
  if (was_listening) free_membership(member);
}

void task_set_close(TaskSet *set) {
  if (object_is_stale(set)) return;
  Link withdrawn;
  list_init(&withdrawn);
  lock_set(set);
  Future *gate = set->gate;
  set->gate = NULL;
  set->doorbell.wake = NULL;
  for (Link *link = set->members.next, *next; link != &set->members; link = next) {
    next = link->next;
    if (stop_listening_to(set, membership_at(link))) list_append(&withdrawn, link);
  }
  unlock_set(set);
  for (unsigned attempt = 0; set->doorbell.calls > 0; attempt++) spin_backoff(attempt);
  for (Membership *member; (member = membership_at(list_pop(&withdrawn)));) free_membership(member);
  object_release(gate);
}

/* ---- Looking ---- */

/*
 * With the lock held, since only then is the count known. The list has room for `more` futures
 * besides.
 */
static FutureList *list_members(TaskSet *set, bool lists_all, size_t more) {
  FutureList *list;
  UNDER_LOCK(list = future_list_new(set->count + more));
  if (!list) return NULL;
  LIST_EACH(link, &set->members) {
    const Membership *member = membership_at(link);
    if (lists_all || !(member->is_inherited || future_is_done(member->future)))
      list->items[list->count++] = object_retain(member->future);
  }
  return list;
}

FutureList *task_set_list(TaskSet *set) {
  FutureList *done = NULL, *list = NULL;
  lock_set(set);
  if (!set->light || sweep_light_members(set, &done))
    list = list_members(set, false, set->light ? set->light->count : 0);
  for (size_t i = 0; list && set->light && i < set->light->count; i++)
    list->items[list->count++] = object_retain(set->light->items[i]);
  unlock_set(set);
  object_release(done);
  return list;
}

unsigned task_set_additions(const TaskSet *set) { return set->additions; }

Future *task_set_newest_light(TaskSet *set) {
  lock_set(set);
  const FutureList *list = set->light;
  Future *newest = list && list->count > 0 ? object_retain(list->items[list->count - 1]) : NULL;
  unlock_set(set);
  return newest;
}

Future *task_set_find(TaskSet *set, bool (*accepts)(Future *member)) {
  lock_set(set);
  Link *link = set->members.prev;
  while (link != &set->members && !accepts(membership_at(link)->future)) link = link->prev;
  Future *found = link == &set->members ? NULL : object_retain(membership_at(link)->future);
  unlock_set(set);
  return found;
}

/* ---- Tags and gates ---- */

bool task_set_post(TaskSet *set, int64_t tag) {
  Membership *member = memory_alloc(sizeof *member);
  if (!member) return false;
  *member = (Membership){.tag = tag};
  lock_set(set);
  Future *gate = arrive(set, member);
  unlock_set(set);
  if (gate) future_publish(gate);
  object_release(gate);
  return true;
}

int64_t task_set_take(TaskSet *set) {
  if (!set->has_tags) return TAG_NONE;
  lock_set(set);
  Membership *member = membership_at(list_pop(&set->arrived));
  unlock_set(set);
  int64_t tag = member ? member->tag : TAG_NONE;
  memory_free(member);
  return tag;
}

/* A pending gate and its set hold each other, until the gate opens or the set is closed. */
typedef struct {
  Future future;
  TaskSet *set; /* immutable, and retained */
} Gate;

static void gate_clear(Object *object) {
  object_release(((Gate *)object)->set);
  future_clear(object);
}

static FutureList *list_gate_inputs(Future *gate, size_t most, InputRule *rule) {
  TaskSet *set = ((Gate *)gate)->set;
  lock_set(set);
  *rule = set->is_ending ? INPUTS_ALL_ENDED : INPUTS_ANY;
  FutureList *members = set->gate == gate && set->count <= most ? list_members(set, true, 0) : NULL;
  unlock_set(set);
  return members;
}

static const FutureType GATE = {{KIND_FUTURE, .clear = gate_clear}, .inputs = list_gate_inputs};

bool task_set_has_gate(const TaskSet *set, const Future *future) {
  return future_type(future) == &GATE && ((const Gate *)future)->set == set;
}

bool task_set_gate_awaits_ends(const Future *future) {
  return future_type(future) == &GATE && ((const Gate *)future)->set->is_ending;
}

/* With the lock held. */
static Future *install_gate(TaskSet *set, Gate *gate) {
  bool is_open = set->is_ending ? set->count == 0 : set->has_tags;
  gate->set = object_retain(set);
  gate->future.home = object_retain(set->home);
  gate->future.state =
      set->gate_bits | (set->count == 0 ? STATE_FOREIGN : 0) | (is_open ? STATUS_OK : 0);
  if (!is_open) set->gate = object_retain(gate);
  return &gate->future;
}

Future *task_set_gate(TaskSet *set) {
  Gate *spare = future_new(&GATE, sizeof *spare, NULL);
  if (!spare) return NULL;
  lock_set(set);
  bool is_new = !set->gate;
  Future *gate = is_new ? install_gate(set, spare) : object_retain(set->gate);
  unlock_set(set);
  if (!is_new) object_release(spare);
  return gate;
}

void task_set_note_other_work(TaskSet *set, bool has_other_work) {
  lock_set(set);
  set->doorbell.has_other_work = has_other_work;
  unlock_set(set);
}

/* The descriptor is made under the lock, once, to keep it in step with `is_ringing`. */
int task_set_descriptor(TaskSet *set) {
  Doorbell *bell = &set->doorbell;
  int error = 0;
  lock_set(set);
  if (!bell->has_descriptor) {
    UNDER_LOCK(error = wake_descriptor_open(&bell->descriptor));
    if (!error && bell->is_ringing) UNDER_LOCK(wake_descriptor_set(&bell->descriptor));
  }
  bell->has_descriptor = !error;
  int descriptor = error ? -error : bell->descriptor.read_end;
  unlock_set(set);
  return descriptor;
}

void task_set_on_arrival(TaskSet *set, void (*wake)(void *), void *argument) {
  lock_set(set);
  set->doorbell.wake = wake;
  set->doorbell.argument = argument;
  unlock_set(set);
}

/* The parent's lock may be held for ever, but no other thread is left to write these fields. */
void task_set_inherit_doorbell(TaskSet *set, const TaskSet *parents) {
  Doorbell *bell = &set->doorbell;
  bell->wake = parents->doorbell.wake;
  bell->argument = parents->doorbell.argument;
  bell->descriptor = parents->doorbell.descriptor;
  bell->has_descriptor =
      parents->doorbell.has_descriptor && wake_descriptor_renew(&bell->descriptor);
  /*
   * A tag that means nothing makes the taker poll, and so forget what the parent was waiting for.
   */
  if (bell->has_descriptor && (parents->count > 0 || parents->has_tags))
    task_set_post(set, INT64_MAX);
}

/* ---- The end of a scope or a batch ---- */

static bool is_unfinished(Future *future) { return !future_is_done(future); }

/*
 * Waiting for a member itself, and not for the gate, lets a worker run that member in place. The
 * members of a batch may be anywhere, so the gate is foreign.
 */
bool task_set_next_awaited(TaskSet *set, Future **awaited) {
  lock_set(set);
  bool is_empty = set->count == 0;
  set->is_ending = true;
  set->gate_bits |= STATE_FOREIGN;
  if (set->gate) future_set_bits(set->gate, STATE_FOREIGN);
  unlock_set(set);
  *awaited = is_empty ? NULL : task_set_find(set, is_unfinished);
  return is_empty || *awaited || (*awaited = task_set_gate(set));
}

bool task_set_is_empty(TaskSet *set) {
  lock_set(set);
  bool is_empty = set->count == 0;
  unlock_set(set);
  return is_empty;
}

Failure *task_set_take_failure(TaskSet *set) {
  for (Failure *failure;; object_release(failure)) {
    lock_set(set);
    Failure **next = set->failures_taken < set->failures.count
                         ? &set->failures.items[set->failures_taken++]
                         : NULL;
    failure = next ? *next : NULL;
    if (next) *next = NULL;
    unlock_set(set);
    if (!failure || !failure_is_shown(failure)) return failure;
  }
}

/* ---- Scopes ---- */

/* A scope's members may be on any pool, so its gate is foreign. */
void scope_open(TaskSet *set, Object *home, Future *timer) {
  set->rule = STOP_AT_FAILURE;
  set->home = object_retain(home);
  set->gate_bits = STATE_FOREIGN;
  set->is_ending = true;
  set->timer = object_retain(timer);
  set->on_timer.notify = on_scope_timer;
}

static bool is_bad(ScopeOutcome outcome) {
  return outcome.has_timed_out || outcome.status != STATUS_OK;
}

ScopeOutcome scope_report(TaskSet *scope) {
  ScopeOutcome outcome = {.status = STATUS_OK};
  for (TaskSet *each = scope; each && !is_bad(outcome); each = each->outer) {
    lock_set(each);
    outcome = each->outcome;
    if (each != scope && each->is_stopped && !is_bad(outcome)) outcome.status = STATUS_CANCELLED;
    unlock_set(each);
  }
  failure_dismiss(outcome.failure);
  outcome.was_reported = is_bad(outcome) && atomic_exchange(&scope->has_reported, true);
  return outcome;
}

void scope_close(TaskSet *scope) {
  scope->is_closed = true;
  if (scope->timer) future_cancel(scope->timer, false);
}

bool scope_is_closed(const TaskSet *scope) {
  while (scope && !scope->is_closed) scope = scope->outer;
  return scope != NULL;
}

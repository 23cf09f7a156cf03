#include "futures/derived.h"

#include "platform/memory.h"

typedef struct Derived Derived;

typedef enum {
  DERIVE_ANY,
  DERIVE_RACE,
  DERIVE_ALL,
  DERIVE_SETTLED,
  DERIVE_TIMEOUT,  /* the inputs are a future and its timer */
  DERIVE_OBSERVED, /* the inputs are a step and the observed future */
  DERIVE_COMPOSED  /* the input is a step, and later the future in the step's result */
} DerivedRule;

/* Listens to one input, and is a weak reference to its derived future. */
typedef struct {
  Listener listener;
  Derived *derived; /* immutable */
} Tie;

struct Derived {
  Future future;
  DerivedRule rule;      /* immutable */
  struct TaskSet *scope; /* immutable, and retained; may be NULL */
  atomic_size_t pins; /* they keep the memory: one for each listening tie, and one until `clear` */
  atomic_size_t missing; /* inputs that have not yet done their part */
  Message *all_result;   /* the thread that brings `missing` to zero takes this result */
  /* Guarded by the future's lock, and retained. Both are NULL once it has let go of its inputs. */
  FutureList *inputs;
  FutureList *next_inputs; /* with DERIVE_COMPOSED, until the step succeeds: an empty list */
  Tie ties[];              /* one for each input, and one more for `next_inputs` */
};

static void unpin(Derived *derived) {
  if (--derived->pins == 0) memory_free(derived);
}

/* With a reference, or NULL. */
static FutureList *inputs_of(Derived *derived) {
  unsigned state = future_lock(&derived->future);
  FutureList *inputs = object_retain(derived->inputs);
  future_unlock(&derived->future, state);
  return inputs;
}

static void untie(Derived *derived, const FutureList *inputs, Tie *ties) {
  for (size_t i = 0; i < inputs->count; i++)
    if (future_unlisten(inputs->items[i], &ties[i].listener)) derived->pins--;
}

/*
 * Another thread may end the future before its ties listen, so this unties them again in that case.
 */
static void tie_up(Derived *derived, const FutureList *inputs, Tie *ties) {
  derived->pins += inputs->count;
  for (size_t i = 0; i < inputs->count; i++)
    future_listen_or_notify(inputs->items[i], &ties[i].listener);
  if (future_is_done(&derived->future)) untie(derived, inputs, ties);
}

static void let_go_of_inputs(Future *future) {
  Derived *derived = (Derived *)future;
  unsigned state = future_lock(future);
  FutureList *inputs = derived->inputs, *next_inputs = derived->next_inputs;
  derived->inputs = derived->next_inputs = NULL;
  future_unlock(future, state);
  object_release(next_inputs);
  if (!inputs) return;
  untie(derived, inputs, derived->ties + (derived->rule == DERIVE_COMPOSED && !next_inputs));
  if (derived->rule == DERIVE_TIMEOUT) {
    future_cancel(inputs->items[1], false);
    if (status_in(state) == STATUS_TIME_LIMIT)
      future_cancel_for(inputs->items[0], true, CAUSE_OR_TIMEOUT);
    object_release(derived); /* whoever publishes has another reference */
  }
  object_release(inputs);
}

static void derived_clear(Object *object) {
  Derived *derived = (Derived *)object;
  let_go_of_inputs(&derived->future);
  message_release(derived->all_result);
  object_release(derived->scope);
  future_clear(object);
  unpin(derived);
}

/* ---- The rules ---- */

static bool decide_all_succeeded(Derived *derived) {
  future_propose(&derived->future, derived->all_result);
  derived->all_result = NULL;
  return future_decide(&derived->future, STATUS_OK, true);
}

static bool decide_all_settled(Derived *derived, const FutureList *inputs) {
  size_t i = 0;
  while (i < inputs->count && future_status(inputs->items[i]) == STATUS_OK) i++;
  return i < inputs->count ? future_decide_like(&derived->future, inputs->items[i], true)
                           : decide_all_succeeded(derived);
}

static bool decide_observed(Derived *derived, Future *step, Future *observed) {
  bool has_observed_failed = future_is_done(observed) && future_status(observed) != STATUS_OK;
  bool takes_observed = future_status(step) == STATUS_OK || has_observed_failed;
  return future_decide_like(&derived->future, takes_observed ? observed : step, true);
}

/* For the two rules that look at all inputs, and not only at the input that has just finished. */
static bool decide_by_all_inputs(Derived *derived) {
  FutureList *inputs = inputs_of(derived);
  bool is_decided = inputs && (derived->rule == DERIVE_SETTLED
                                   ? decide_all_settled(derived, inputs)
                                   : decide_observed(derived, inputs->items[0], inputs->items[1]));
  object_release(inputs);
  return is_decided;
}

/* Makes the future in the step's result the only input. False if that was done before. */
static bool follow_result(Derived *derived, const Future *step) {
  unsigned state = future_lock(&derived->future);
  FutureList *before = derived->inputs, *next = object_retain(derived->next_inputs);
  if (next) {
    next->items[next->count++] = object_retain(future_result(step)->objects[0]);
    derived->inputs = next;
    derived->next_inputs = NULL;
  }
  future_unlock(&derived->future, state);
  if (!next) return false;
  tie_up(derived, next, derived->ties + 1);
  object_release(before);
  object_release(next);
  return true;
}

static bool decide_race(Derived *derived, Future *winner) {
  FutureList *inputs = inputs_of(derived);
  bool is_decided = inputs && future_decide_like(&derived->future, winner, true);
  if (is_decided) future_note_race(winner, true);
  for (size_t i = 0; is_decided && i < inputs->count; i++)
    future_note_race(inputs->items[i], false);
  object_release(inputs);
  return is_decided;
}

/* The timeout's reader is to see the last error of a task that was being retried. */
static bool decide_timed_out(Derived *derived) {
  FutureList *inputs = inputs_of(derived);
  Failure *last = inputs ? future_failure(inputs->items[0], 0) : NULL;
  if (last && last->role == AS_HIDDEN) future_add_failure(&derived->future, object_retain(last));
  object_release(last);
  object_release(inputs);
  return future_decide(&derived->future, STATUS_TIME_LIMIT, true);
}

/* True if the input's outcome has decided the derived future. */
static bool apply_rule(Derived *derived, Future *input, bool is_first_input) {
  Status status = future_status(input);
  switch (derived->rule) {
  case DERIVE_ALL:
    if (status == STATUS_OK) return --derived->missing == 0 && decide_all_succeeded(derived);
    break;
  case DERIVE_SETTLED: return --derived->missing == 0 && decide_by_all_inputs(derived);
  case DERIVE_TIMEOUT:
    if (is_first_input || status_is_shortage(status)) break;
    return status == STATUS_OK && decide_timed_out(derived);
  case DERIVE_OBSERVED: return is_first_input && decide_by_all_inputs(derived);
  case DERIVE_COMPOSED:
    if (status == STATUS_OK && follow_result(derived, input)) return false;
    break;
  case DERIVE_RACE: return decide_race(derived, input);
  case DERIVE_ANY: break;
  }
  return future_decide_like(&derived->future, input, true);
}

static Future *on_tied_input_done(Listener *listener, Future *input) {
  Derived *derived = ((Tie *)listener)->derived;
  bool is_needed = object_try_retain(derived);
  bool is_decided = is_needed && apply_rule(derived, input, (Tie *)listener == derived->ties);
  if (is_needed && !is_decided) object_release(derived);
  unpin(derived);
  return is_decided ? &derived->future : NULL;
}

/* ---- The type ---- */

/* Sets `*next` to the input that is to be cancelled too, retained, or to NULL. */
static bool cancel_alone(Future *future, bool interrupt, Cause cause, Future **next) {
  const Derived *derived = (Derived *)future;
  unsigned state = future_lock(future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  bool goes_on = derived->rule == DERIVE_OBSERVED ||
                 (derived->rule == DERIVE_COMPOSED && (derived->next_inputs || interrupt));
  *next = is_pending && goes_on ? object_retain(derived->inputs->items[0]) : NULL;
  future_unlock(future,
                is_pending ? with_cause(with_status(state, STATUS_CANCELLED), cause) : state);
  return is_pending;
}

/* In a loop, since composed futures may follow one another to any depth. */
static bool cancel_derived(Future *future, bool interrupt, Cause cause) {
  Future *next;
  if (!cancel_alone(future, interrupt, cause, &next)) return false;
  for (Future *inner; next && future_type(next) == future_type(future); object_release(inner)) {
    inner = next;
    if (cancel_alone(inner, interrupt, cause, &next)) future_publish(inner);
  }
  if (next) future_cancel_for(next, interrupt, cause);
  object_release(next);
  future_publish(future);
  return true;
}

static FutureList *list_derived_inputs(Future *future, size_t most, InputRule *rule) {
  Derived *derived = (Derived *)future;
  (void)most;
  *rule = derived->rule <= DERIVE_RACE || derived->rule == DERIVE_TIMEOUT ? INPUTS_ANY
          : derived->rule == DERIVE_ALL                                   ? INPUTS_ALL_OK
                                                                          : INPUTS_ALL;
  return inputs_of(derived);
}

static struct TaskSet *scope_of_derived(const Future *future) {
  return ((const Derived *)future)->scope;
}

static const FutureType DERIVED = {
    {KIND_FUTURE, false, derived_clear, .frees_itself = true, .has_weak_references = true},
    cancel_derived,
    let_go_of_inputs,
    list_derived_inputs,
    .scope = scope_of_derived};

static Future *derive(DerivedRule rule, const FutureList *inputs, Future *like,
                      const Draft *all_result) {
  size_t tie_count = inputs->count + (rule == DERIVE_COMPOSED);
  Derived *derived = future_new(&DERIVED, sizeof *derived + tie_count * sizeof(Tie), like);
  if (!derived && all_result) draft_discard(all_result);
  if (!derived) return NULL;
  derived->pins = 1;
  if ((all_result && !(derived->all_result = message_new(all_result))) ||
      (rule == DERIVE_COMPOSED && !(derived->next_inputs = future_list_new(1)))) {
    object_release(derived);
    return NULL;
  }
  for (size_t i = 0; i < tie_count; i++)
    derived->ties[i] = (Tie){{.notify = on_tied_input_done}, derived};
  for (size_t i = 0; i < inputs->count; i++)
    if (rule == DERIVE_COMPOSED || !future_is_local_to(inputs->items[i], derived->future.home))
      derived->future.state |= STATE_FOREIGN;

  derived->rule = rule;
  derived->scope = like ? object_retain(future_scope(like)) : NULL;
  derived->missing = inputs->count;
  derived->inputs = object_retain((FutureList *)inputs);
  if (rule == DERIVE_TIMEOUT) object_retain(derived);
  if (inputs->count == 0) decide_all_succeeded(derived);
  tie_up(derived, inputs, derived->ties);
  return &derived->future;
}

/* The new future has the home and the scope of `first`. `second` may be NULL. */
static Future *derive_from_pair(DerivedRule rule, Future *first, Future *second) {
  FutureList *inputs = future_list_new(2);
  if (!inputs) return NULL;
  inputs->items[inputs->count++] = object_retain(first);
  if (second) inputs->items[inputs->count++] = object_retain(second);
  Future *derived = derive(rule, inputs, first, NULL);
  object_release(inputs);
  return derived;
}

Future *derive_any(const FutureList *inputs, Future *like) {
  return derive(DERIVE_ANY, inputs, like, NULL);
}

Future *derive_race(const FutureList *inputs, Future *like) {
  return derive(DERIVE_RACE, inputs, like, NULL);
}

Future *derive_all(const FutureList *inputs, Future *like, const Draft *result) {
  return derive(DERIVE_ALL, inputs, like, result);
}

Future *derive_settled(const FutureList *inputs, Future *like, const Draft *result) {
  return derive(DERIVE_SETTLED, inputs, like, result);
}

Future *derive_timeout(Future *future, Future *timer) {
  return derive_from_pair(DERIVE_TIMEOUT, future, timer);
}

Future *derive_composed(Future *step) { return derive_from_pair(DERIVE_COMPOSED, step, NULL); }

Future *derive_observed(Future *step, Future *observed) {
  return derive_from_pair(DERIVE_OBSERVED, step, observed);
}

#include "futures/compose.h"

typedef struct Gather Gather;

typedef enum {
  GATHER_ANY,
  GATHER_ALL,     /* or the first failure in time */
  GATHER_SETTLED, /* all; and only once all are done, the first failure in the list */
  GATHER_TIMEOUT  /* the inputs are a future and its timer */
} GatherRule;

/* While it listens, it holds a reference to its gather. */
typedef struct {
  Listener listener;
  Gather *gather;
} Tie;

struct Gather {
  Future future;
  GatherRule rule;       /* immutable */
  struct Scope *scope;   /* immutable, and retained; may be NULL */
  atomic_size_t missing; /* inputs that have not yet done their part */
  Message *all_result;   /* for whoever brings `missing` to zero to take */
  FutureList *inputs;    /* guarded by the future's lock; NULL once the gather is done */
  Tie own;               /* listens to the gather itself */
  Tie ties[];            /* one for each input */
};

static void gather_clear(Object *object) {
  message_release(((Gather *)object)->all_result);
  object_release(((Gather *)object)->inputs);
  object_release(((Gather *)object)->scope);
  future_clear(object);
}

static FutureList *inputs_of(Future *future, bool *needs_all) {
  unsigned state = future_lock(future);
  FutureList *inputs = object_retain(((Gather *)future)->inputs);
  future_unlock(future, state);
  *needs_all = ((Gather *)future)->rule == GATHER_ALL || ((Gather *)future)->rule == GATHER_SETTLED;
  return inputs;
}

static struct Scope *scope_of_gather(const Future *future) {
  return ((const Gather *)future)->scope;
}

static const FutureType GATHER = {{KIND_FUTURE, false, .clear = gather_clear},
                                  .dependencies = inputs_of,
                                  .scope = scope_of_gather};

static bool decide_all_succeeded(Gather *gather) {
  future_propose(&gather->future, gather->all_result);
  gather->all_result = NULL;
  return future_decide(&gather->future, STATUS_OK, true);
}

static bool decide_all_settled(Gather *gather) {
  bool needs_all;
  FutureList *inputs = inputs_of(&gather->future, &needs_all);
  size_t i = 0;
  if (!inputs) return false;
  while (i < inputs->count && future_status(inputs->items[i]) == STATUS_OK) i++;
  bool is_decided = i < inputs->count ? future_decide_like(&gather->future, inputs->items[i])
                                      : decide_all_succeeded(gather);
  object_release(inputs);
  return is_decided;
}

static bool decide_by_input(Gather *gather, const Tie *tie, Future *input) {
  bool has_succeeded = future_status(input) == STATUS_OK;
  if (gather->rule == GATHER_TIMEOUT && tie != gather->ties &&
      !status_is_shortage(future_status(input)))
    return has_succeeded && future_decide(&gather->future, STATUS_TIME_LIMIT, true);
  if (gather->rule == GATHER_SETTLED) return --gather->missing == 0 && decide_all_settled(gather);
  if (gather->rule == GATHER_ALL && has_succeeded)
    return --gather->missing == 0 && decide_all_succeeded(gather);
  return future_decide_like(&gather->future, input);
}

static Future *on_composed_input_done(Listener *listener, Future *input) {
  Gather *gather = ((Tie *)listener)->gather;
  bool is_decided = decide_by_input(gather, (Tie *)listener, input);
  if (is_decided) return &gather->future;
  object_release(gather);
  return NULL;
}

/* A long-lived input must not collect the listeners of gathers that are done. */
static Future *on_gather_done(Listener *listener, Future *future) {
  Gather *gather = ((Tie *)listener)->gather;
  unsigned state = future_lock(future);
  FutureList *inputs = gather->inputs;
  gather->inputs = NULL;
  future_unlock(future, state);
  for (size_t i = 0; i < inputs->count; i++)
    if (future_unlisten(inputs->items[i], &gather->ties[i].listener)) object_release(gather);
  if (gather->rule == GATHER_TIMEOUT) future_cancel(inputs->items[1], false);
  if (gather->rule == GATHER_TIMEOUT && future_status(future) == STATUS_TIME_LIMIT)
    future_cancel(inputs->items[0], true);
  object_release(inputs);
  object_release(gather);
  return NULL;
}

/* The gather's own tie comes last, so that on_gather_done finds all the others in place. */
static void start_listening(Gather *gather, const FutureList *inputs) {
  object_retain_many(gather, (unsigned)inputs->count + 1);
  for (size_t i = 0; i < inputs->count; i++) {
    gather->ties[i] = (Tie){{.notify = on_composed_input_done}, gather};
    future_listen_or_notify(inputs->items[i], &gather->ties[i].listener);
  }
  gather->own = (Tie){{.notify = on_gather_done}, gather};
  future_listen_or_notify(&gather->future, &gather->own.listener);
}

static Future *new_gather(const FutureList *inputs, Future *like, const Draft *all_result,
                          GatherRule rule) {
  size_t count = inputs->count;
  Message *result = all_result ? message_new(all_result) : NULL;
  if (all_result && !result) return NULL;
  Gather *gather = future_new(&GATHER, sizeof *gather + count * sizeof(Tie), like);
  if (!gather) {
    message_release(result);
    return NULL;
  }
  for (size_t i = 0; i < count; i++)
    if (!future_is_local_to(inputs->items[i], gather->future.home))
      gather->future.state |= STATE_FOREIGN;
  gather->rule = rule;
  gather->scope = like ? object_retain(future_scope(like)) : NULL;
  gather->missing = count;
  gather->all_result = result;
  gather->inputs = object_retain((FutureList *)inputs);
  if (count == 0) decide_all_succeeded(gather);
  start_listening(gather, inputs);
  return &gather->future;
}

Future *compose_gather(const FutureList *inputs, Future *like, const Draft *all_result) {
  return new_gather(inputs, like, all_result, all_result ? GATHER_ALL : GATHER_ANY);
}

Future *compose_settled(const FutureList *inputs, Future *like, const Draft *all_result) {
  return new_gather(inputs, like, all_result, GATHER_SETTLED);
}

Future *compose_timeout(Future *future, Future *timer) {
  FutureList *inputs = future_list_new(2);
  if (!inputs) return NULL;
  inputs->items[inputs->count++] = object_retain(future);
  inputs->items[inputs->count++] = object_retain(timer);
  Future *gather = new_gather(inputs, future, NULL, GATHER_TIMEOUT);
  object_release(inputs);
  return gather;
}

#include "future/compose.h"

typedef struct Gather Gather;

/* While it listens, it holds a reference to its gather. */
typedef struct {
  Listener listener;
  Gather *gather;
} Tie;

struct Gather {
  Future future;
  bool wants_all;        /* immutable */
  atomic_size_t missing; /* inputs that have not succeeded */
  Message *all_result;   /* for whoever brings `missing` to zero to take */
  FutureList *inputs;    /* guarded by the future's lock; NULL once the gather is done */
  Tie own;               /* listens to the gather itself */
  Tie ties[];            /* one for each input */
};

static void gather_clear(Object *object) {
  message_release(((Gather *)object)->all_result);
  object_release(((Gather *)object)->inputs);
  future_clear(object);
}

static FutureList *inputs_of(Future *future, bool *needs_all) {
  unsigned state = future_lock(future);
  FutureList *inputs = object_retain(((Gather *)future)->inputs);
  future_unlock(future, state);
  *needs_all = ((Gather *)future)->wants_all;
  return inputs;
}

static const FutureType GATHER = {{KIND_FUTURE, false, gather_clear}, .dependencies = inputs_of};

static bool decide_all_succeeded(Gather *gather) {
  future_propose(&gather->future, gather->all_result);
  gather->all_result = NULL;
  return future_decide(&gather->future, STATUS_OK, true);
}

static Future *on_composed_input_done(Listener *listener, Future *input) {
  Gather *gather = ((Tie *)listener)->gather;
  bool is_decided = gather->wants_all && future_status(input) == STATUS_OK
                        ? --gather->missing == 0 && decide_all_succeeded(gather)
                        : future_decide_like(&gather->future, input);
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

Future *compose_gather(const FutureList *inputs, const Draft *all_result) {
  size_t count = inputs->count;
  Message *result = all_result ? message_new(all_result) : NULL;
  if (all_result && !result) return NULL;
  Gather *gather =
      future_new(&GATHER, sizeof *gather + count * sizeof(Tie), count ? inputs->items[0] : NULL);
  if (!gather) {
    message_release(result);
    return NULL;
  }
  for (size_t i = 0; i < count; i++)
    if (!future_is_local_to(inputs->items[i], gather->future.home))
      gather->future.state |= STATE_FOREIGN;
  gather->wants_all = all_result != NULL;
  gather->missing = count;
  gather->all_result = result;
  gather->inputs = object_retain((FutureList *)inputs);
  if (count == 0) decide_all_succeeded(gather);
  start_listening(gather, inputs);
  return &gather->future;
}

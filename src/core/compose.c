#include "core/compose.h"

#include "core/submit.h"

/* Returns the task, with the listener's reference, if it has been decided here. */
static Future *on_input_done(Listener *listener, Future *input) {
  Future *task = (Future *)CONTAINER_OF(listener, Extras, on_input) - 1;
  Pool *pool = task->pool;
  bool runs = (future_status(input) == STATUS_OK) != ((task->flags & TASK_RECOVERS) != 0);
  bool decided;
  if (runs) {
    Verdict verdict = pool_submit_exempt(pool, task);
    Status refusal = verdict == VERDICT_SHUT_DOWN ? STATUS_SHUT_OUT : verdict_status(verdict);
    decided = verdict != VERDICT_ACCEPTED && future_decide(task, refusal, true);
  } else {
    decided = future_decide_like(task, input);
  }
  pool_end_hold(pool);
  if (decided) return task;
  object_release(task);
  return NULL;
}

static void listen_or_notify(Future *future, Listener *listener) {
  if (future_listen(future, listener)) return;
  Future *decided = listener->notify(listener, future);
  if (!decided) return;
  future_publish(decided);
  object_release(decided);
}

bool compose_continue(Future *task, Future *input) {
  if (!pool_hold(task->pool)) return false;
  Extras *extras = future_extras(object_retain(task));
  task->flags |= TASK_EXEMPT | (input->flags & TASK_FOREIGN);
  extras->input = object_retain(input);
  extras->on_input.notify = on_input_done;
  listen_or_notify(input, &extras->on_input);
  return true;
}

void compose_abandon(Future *task, Future *input) {
  if (!future_unlisten(input, &future_extras(task)->on_input)) return;
  pool_end_hold(task->pool);
  object_release(task);
}

typedef struct Gather Gather;

typedef struct {
  Listener listener;
  Gather *gather;
  Future *future;
} Tie;

/* Each listening tie holds a reference to it. The last tie listens to the output. */
struct Gather {
  Object object;
  bool wants_all;
  atomic_size_t missing;
  size_t count; /* of inputs */
  Tie ties[];
};

static void gather_clear(Object *object) {
  Gather *gather = (Gather *)object;
  for (size_t i = 0; i <= gather->count; i++) object_release(gather->ties[i].future);
}

static const ObjectType GATHER = {KIND_OPAQUE, false, gather_clear};

static Future *on_gathered(Listener *listener, Future *input) {
  Gather *gather = ((Tie *)listener)->gather;
  Future *output = gather->ties[gather->count].future;
  bool decided;
  if (gather->wants_all && future_status(input) == STATUS_OK)
    decided = --gather->missing == 0 && future_decide(output, STATUS_OK, true);
  else
    decided = future_decide_like(output, input);
  if (decided) object_retain(output);
  object_release(gather);
  return decided ? output : NULL;
}

/* A long-lived input must not collect the listeners of outputs that are done. */
static Future *on_output_done(Listener *listener, Future *output) {
  Gather *gather = ((Tie *)listener)->gather;
  (void)output;
  for (size_t i = 0; i < gather->count; i++)
    if (future_unlisten(gather->ties[i].future, &gather->ties[i].listener)) object_release(gather);
  object_release(gather);
  return NULL;
}

static Future *new_output(const TaskList *inputs, const Draft *all_result) {
  Message *result = all_result ? message_new(all_result) : NULL;
  if (all_result && !result) return NULL;
  Pool *pool = inputs->count ? future_pool(inputs->tasks[0]) : NULL;
  unsigned flags = 0;
  for (size_t i = 0; i < inputs->count; i++)
    if (!future_is_local_to(inputs->tasks[i], pool)) flags = TASK_FOREIGN;
  Future *output = future_new(pool, NULL, &(TaskOptions){0}, flags);
  object_release(pool);
  if (output)
    output->result = result;
  else
    message_release(result);
  return output;
}

Future *compose_gather(const TaskList *inputs, const Draft *all_result) {
  size_t count = inputs->count;
  Future *output = new_output(inputs, all_result);
  Gather *gather = output ? object_new(&GATHER, sizeof *gather + (count + 1) * sizeof(Tie)) : NULL;
  if (!gather) {
    object_release(output);
    return NULL;
  }
  gather->wants_all = all_result != NULL;
  gather->missing = gather->count = count;
  for (size_t i = 0; i < count; i++)
    gather->ties[i] = (Tie){{.notify = on_gathered}, gather, object_retain(inputs->tasks[i])};
  gather->ties[count] = (Tie){{.notify = on_output_done}, gather, object_retain(output)};
  if (count == 0) future_decide(output, STATUS_OK, true);
  object_retain_many(gather, (unsigned)count);
  for (size_t i = 0; i <= count; i++)
    listen_or_notify(gather->ties[i].future, &gather->ties[i].listener);
  return output;
}

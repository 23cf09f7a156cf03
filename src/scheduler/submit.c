#include "scheduler/submit.h"

#include "scheduler/alarms.h"
#include "scheduler/control.h"
#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/state.h"

/* ---- Submitting and cancelling ---- */

static Verdict admit(Scheduler *self, Task *task, bool is_exempt) {
  static const Verdict VERDICTS[] = {[ADMITTED] = VERDICT_ACCEPTED,
                                     [ADMISSION_FULL] = VERDICT_FULL,
                                     [ADMISSION_NO_MEMORY] = VERDICT_NO_MEMORY};
  inbox_collect(self); /* the posted tasks came first */
  AdmissionResult result = admission_admit(self, task, is_exempt);
  if (result == ADMITTED && trace_is_on()) traces_note_offer(self, task, 0, false);
  return VERDICTS[result];
}

static bool is_helping(const Pool *pool) {
  const Run *run = run_current();
  return run && run->kind == RUN_BY_HELPER && task_pool(run->task) == pool;
}

static bool accepts_from_caller(const Scheduler *self) {
  const Pool *pool = &self->pool;
  if (pool_state(pool) != POOL_SHUTDOWN) return pool_state(pool) == POOL_RUNNING;
  const Worker *caller = worker_current();
  if (is_helping(pool)) return self->policy->takes_forks;
  if (!caller) return false;
  if (caller->pool == pool) return self->policy->takes_forks && caller->active;
  return self->is_lingering && caller->pool->link->group == pool->link->group;
}

static Verdict admit_if_open(Scheduler *self, Task *task) {
  return accepts_from_caller(self) ? admit(self, task, false) : VERDICT_SHUT_DOWN;
}

static Verdict discard(Scheduler *self, Task *task, Verdict why) {
  admission_discard(self, task, why == VERDICT_FULL ? STATUS_DISCARDED : STATUS_SHUT_OUT);
  return VERDICT_ACCEPTED;
}

static bool is_discardable_hold(Link *link) {
  return !(task_of_hold(hold_at(link))->flags & TASK_EXEMPT);
}

/* Discards one task and admits one, even if forks or a resize have overfilled the queue. */
static Verdict discard_oldest(Scheduler *self, Task *task, Verdict why) {
  Task *oldest = why == VERDICT_FULL ? self->policy->first_discardable(&self->queue) : NULL;
  if (why == VERDICT_FULL && !oldest)
    oldest = task_of_hold(holds_first_that(&self->holds, is_discardable_hold));

  if (!oldest) return discard(self, task, why);
  dispatch_drop(self, oldest, STATUS_DISCARDED);
  return admit(self, task, true);
}

/* A caller that ran a task with limits would break those limits, so it waits for room instead. */
static Verdict reject(Scheduler *self, Task *task, Verdict why) {
  bool blocks = self->settings.rejection == REJECT_BLOCK ||
                (self->settings.rejection == REJECT_CALLER_RUNS && task->flags & TASK_LIMITED);
  bool waits = blocks && why == VERDICT_FULL;
  if (trace_is_on()) traces_note_offer(self, task, 0, !waits);
  if (waits) return VERDICT_MUST_WAIT;
  self->rejected_count++;
  switch (self->settings.rejection) {
  case REJECT_CALLER_RUNS:
    return why == VERDICT_FULL ? VERDICT_CALLER_RUNS : discard(self, task, why);
  case REJECT_DISCARD: return discard(self, task, why);
  case REJECT_DISCARD_OLDEST: return discard_oldest(self, task, why);
  case REJECT_CUSTOM: return VERDICT_CUSTOM;
  default: return why;
  }
}

/* No other thread has touched the task's reference count yet, so retaining is cheap. */
static bool post(Pool *pool, Task *task) {
  admission_stamp(scheduler_of(pool), task);
  if (task->flags & TASK_LIMITED || trace_is_on()) return false;
  object_retain(task);
  if (inbox_post(scheduler_of(pool), task)) return true;
  object_release(task);
  return false;
}

/* The unlock starts a new worker, and fails the task if no worker can be had. */
static Verdict unlock_with(Scheduler *self, const Task *task, Verdict verdict) {
  bool starts = !list_is_empty(&self->starts);
  pool_unlock(self);
  return starts && task_status(task) == STATUS_NO_THREAD ? VERDICT_NO_THREAD : verdict;
}

Verdict pool_submit(Pool *pool, Task *task) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  Scheduler *self = pool_lock(pool);
  Verdict verdict = admit_if_open(self, task);
  if (verdict == VERDICT_FULL || verdict == VERDICT_SHUT_DOWN)
    verdict = reject(self, task, verdict);
  return unlock_with(self, task, verdict);
}

static Verdict enlist_for_room(Scheduler *self, Task *task, Waiter *waiter) {

  if (trace_is_on()) traces_note_offer(self, task, 0, false);
  bool would_be_held = scheduler_would_hold(self, task);
  pool_enlist(self, would_be_held ? &self->hold_waiters : &self->room_waiters, waiter);
  return VERDICT_MUST_WAIT;
}

Verdict pool_submit_waiting(Pool *pool, Task *task, Waiter *waiter) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  Scheduler *self = pool_lock(pool);
  Verdict verdict = admit_if_open(self, task);
  if (verdict == VERDICT_FULL) verdict = enlist_for_room(self, task, waiter);
  return unlock_with(self, task, verdict);
}

Verdict pool_submit_exempt(Pool *pool, Task *task) {
  if (post(pool, task)) return VERDICT_ACCEPTED;
  Scheduler *self = pool_lock(pool);
  Verdict verdict = pool_state(pool) < POOL_STOP ? admit(self, task, true) : VERDICT_SHUT_DOWN;
  return unlock_with(self, task, verdict);
}

void pool_prepare_fork(Worker *worker, Task *task) {
  const Deque *deque = record_of(worker)->deque;
  task->flags |= TASK_EXEMPT;
  if (deque && worker->active && !(task->flags & TASK_LIMITED))
    task->deque = (uint16_t)(deque - scheduler_of(worker->pool)->deques.all + 1);
}

Verdict pool_fork(Worker *worker, Task *task) {
  Scheduler *self = scheduler_of(worker->pool);
  if (!task->deque) return pool_submit_exempt(worker->pool, task);
  admission_stamp(self, task);
  if (trace_is_on()) traces_note_offer(self, task, 0, false);
  if (!deques_push(&self->deques, object_retain(task))) {
    object_release(task);
    return VERDICT_SHUT_DOWN;
  }
  if (self->wants_forks) pool_unlock(pool_lock(worker->pool));
  return VERDICT_ACCEPTED;
}

const atomic_int *pool_spare_workers(Pool *pool) { return &scheduler_of(pool)->spare_workers; }

int pool_wanted_forks(Pool *pool) {
  const Scheduler *self = scheduler_of(pool);
  size_t spare = (size_t)self->spare_workers, waiting = deques_size(&self->deques);
  return spare > waiting ? (int)(spare - waiting) : 0;
}

/*
 * Announces a task that is not ready yet, which holds off termination. False after a shutdown. A
 * pool's own running task may reserve even after a shutdown, just as it may fork.
 */
static bool pool_reserve(Task *task) {
  Pool *pool = task_pool(task);
  const Worker *caller = worker_current();
  Scheduler *self = pool_lock(pool);
  bool is_own_task = (caller && caller->pool == pool && caller->active) || is_helping(pool);
  bool is_open = accepts_from_caller(self) || (pool_state(pool) == POOL_SHUTDOWN && is_own_task);
  if (is_open) list_append(&self->reservations, &continuation_in(task)->reservation);
  self->reservation_count += is_open;
  scheduler_note_change(self);
  pool_unlock_unchanged(self);
  return is_open;
}

/* With `submits`, it also does as pool_submit_exempt; else it returns VERDICT_ACCEPTED. */
static Verdict pool_end_reservation(Task *task, bool submits) {
  Pool *pool = task_pool(task);
  if (submits) admission_stamp(scheduler_of(pool), task);
  Scheduler *self = pool_lock(pool);
  list_remove(&continuation_in(task)->reservation);
  self->reservation_count--;
  scheduler_note_change(self);
  Verdict verdict = !submits                       ? VERDICT_ACCEPTED
                    : pool_state(pool) < POOL_STOP ? admit(self, task, true)
                                                   : VERDICT_SHUT_DOWN;
  return unlock_with(self, task, verdict);
}

/* A submitter checks for cancellation under the same lock, so the task cannot be queued later. */
static void withdraw_task(Pool *pool, Task *task) {
  if (task->deque) {
    if (deques_remove(&scheduler_of(pool)->deques, task)) object_release(task);
    return;
  }
  Scheduler *self = pool_lock(pool);
  inbox_collect(self);
  if (task->is_queued || task_is_held(task)) {
    dispatch_drop(self, task, STATUS_CANCELLED);
  } else { /* a worker has failed to claim it, or its submitter is waiting for room */
    scheduler_leave_holds(self, task, false);
    monitor_wake_all(&self->monitor, &self->room_waiters);
    monitor_wake_all(&self->monitor, &self->hold_waiters);
  }
  pool_unlock(self);
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each stuck attempt */
static bool cancel_task(Future *future, bool interrupt, Cause cause) {
  Task *task = (Task *)future;
  unsigned state = future_lock(&task->future);
  Task *successor = state & STATE_IS_SUPERSEDED ? task_extras(task)->successor : NULL;
  bool interrupts_successor = interrupt;
  Status status = status_in(state);
  Pool *pool = task_pool(task);
  const Run *run = task_run(task);
  interrupt = interrupt && run && (run->kind == RUN_ON_WORKER || task->flags & TASK_NATIVE);

  if (!status_is_done(status)) {
    state = with_cause(with_status(state, STATUS_CANCELLED), cause);
    if (interrupt) state = task_flag_interrupt(task, state, STATUS_CANCELLED);
  }
  future_unlock(&task->future, state);
  if (status_is_done(status)) return false;
  if (status == STATUS_PENDING) withdraw_task(pool, task);
  if (successor) cancel_task(&successor->future, interrupts_successor, cause);
  if (interrupt) {
    Scheduler *self = pool_lock(pool);
    alarms_interrupt_task(self, task, STATUS_CANCELLED);
    scheduler_note_change(self);
    pool_unlock(self);
  }
  future_publish(&task->future);
  return true;
}

/* A fork counts as queued wherever it is. A handler may be moving any other task. */
static bool remove_if_queued(Scheduler *self, Task *task) {
  inbox_collect(self);
  unsigned state = future_lock(&task->future);
  bool removes = status_in(state) == STATUS_PENDING && task_pool(task) == &self->pool &&
                 (task->deque || task->is_queued || task_is_held(task));
  future_unlock(&task->future, removes ? with_status(state, STATUS_REMOVED) : state);
  return removes;
}

bool pool_remove(Pool *pool, Future *future) {
  Task *task = task_of(future);
  if (!task) return false;
  Scheduler *self = pool_lock(pool);
  bool is_removed = remove_if_queued(self, task);
  pool_unlock(self);
  if (!is_removed) return false;
  withdraw_task(pool, task);
  future_publish(future);
  return true;
}

bool task_is_queued(Task *task) {
  Pool *pool = future_home(&task->future);
  Scheduler *self = pool_lock(pool);
  inbox_collect(self);
  unsigned state = future_lock(&task->future);
  bool is_queued = status_in(state) == STATUS_PENDING && task_pool(task) == pool &&
                   (task->deque || task->is_queued);
  future_unlock(&task->future, state);
  pool_unlock(self);
  object_release(pool);
  return is_queued;
}

bool task_set_priority(Task *task, double priority) {
  Pool *pool = future_home(&task->future);
  Scheduler *self = pool_lock(pool);
  unsigned state = future_lock(&task->future);
  bool is_waiting = status_in(state) == STATUS_PENDING && task_pool(task) == pool;
  future_unlock(&task->future, state);
  if (is_waiting && task_extras(task) && pool->config.order == ORDER_PRIORITY) {
    task_extras(task)->options.priority = priority;
    if (task->is_queued) queue_reorder(&self->queue, task);
    if (task->flags & TASK_LIMITED) holds_set_priority(task_hold(task), heap_key(priority));
  }
  pool_unlock(self);
  object_release(pool);
  return is_waiting;
}

/* ---- Mailbox ---- */

struct Mailbox {
  Object object;
  atomic_size_t size; /* written under the lock */
  Mutex lock;         /* guards the rest */
  Link tasks;         /* each has a reference */

  /* Retained. NULL once the mailbox has closed, since the set may hold a pool of the host's. */
  TaskSet *completions;
};

static void mailbox_clear(Object *object) {
  ASSERT(((Mailbox *)object)->size == 0);
  object_release(((Mailbox *)object)->completions);
}

Mailbox *mailbox_new(TaskSet *completions) {
  static const ObjectType MAILBOX = {KIND_OPAQUE, .clear = mailbox_clear};
  Mailbox *mailbox = object_new(&MAILBOX, sizeof *mailbox);
  if (!mailbox) return NULL;
  mailbox->completions = object_retain(completions);
  list_init(&mailbox->tasks);
  return mailbox;
}

static void shut_out(Task *task) {
  future_settle(&task->future, STATUS_SHUT_OUT);
  object_release(task);
}

/*
 * A task whose tag cannot be posted fails, and stays in the list. So the host takes tasks until it
 * finds one that is still pending, and no later task is left without a tag.
 */
Verdict mailbox_post(Task *task) {
  Mailbox *mailbox = task_pool(task)->link->mailbox;
  object_retain(task);
  mutex_lock(&mailbox->lock, LOCK_TASK_SET);
  TaskSet *completions = object_retain(mailbox->completions);
  bool is_open = completions != NULL;
  if (is_open) list_append(&mailbox->tasks, &task->future.link);
  mailbox->size += is_open;
  mutex_unlock(&mailbox->lock);
  if (!is_open) shut_out(task);
  if (is_open && !task_set_post(completions, TAG_MAILBOX) &&
      future_decide(&task->future, STATUS_NO_MEMORY, true))
    future_publish(&task->future);
  object_release(completions);
  return VERDICT_ACCEPTED;
}

Task *mailbox_take(Mailbox *mailbox) {
  for (;;) {
    mutex_lock(&mailbox->lock, LOCK_TASK_SET);
    Task *task = (Task *)future_of(list_pop(&mailbox->tasks));
    mailbox->size -= task != NULL;
    mutex_unlock(&mailbox->lock);

    if (!task || !task_is_done(task)) return task;
    object_release(task);
  }
}

size_t mailbox_size(const Mailbox *mailbox) { return mailbox->size; }

void mailbox_close(Mailbox *mailbox) {
  mutex_lock(&mailbox->lock, LOCK_TASK_SET);
  TaskSet *completions = mailbox->completions;
  mailbox->completions = NULL;
  mutex_unlock(&mailbox->lock);
  object_release(completions);
  for (Task *task; (task = mailbox_take(mailbox));) shut_out(task);
}

/* ---- Continuation ---- */

/*
 * Ends the task's reservation, and queues the task unless it is done. True if it is decided here.
 */
static bool submit_continuation(Task *task) {
  bool is_for_host = task->flags & TASK_FOR_HOST;
  if (!is_for_host && task->future.state & STATE_FOREIGN)
    future_unlock(&task->future, future_lock(&task->future) & ~(unsigned)STATE_FOREIGN);
  Verdict verdict = pool_end_reservation(task, !is_for_host && !task_is_done(task));
  if (is_for_host && !task_is_done(task)) verdict = mailbox_post(task);
  Status refusal = verdict == VERDICT_SHUT_DOWN ? STATUS_SHUT_OUT : STATUS_NO_MEMORY;
  return verdict != VERDICT_ACCEPTED && future_decide(&task->future, refusal, true);
}

/*
 * While anything is missing, the task has a reservation and a reference. Returns the task, with
 * that reference, if it is yet to be published; else NULL.
 */
static Future *count_down_inputs(Task *task) {
  if (--continuation_in(task)->missing > 0) return NULL;
  if (submit_continuation(task)) return &task->future;
  object_release(task);
  return NULL;
}

static void count_down_and_publish(Task *task) {
  Future *decided = count_down_inputs(task);
  if (decided) future_publish(decided);
  object_release(decided);
}

static Future *on_input_done(Listener *listener, Future *input) {
  Task *task = ((InputTie *)listener)->task;
  ContinuationRole role = continuation_in(task)->role;
  bool may_run =
      role >= ROLE_HANDLES || (future_status(input) == STATUS_OK) != (role == ROLE_RECOVERS);
  if (may_run || !future_decide_like(&task->future, input, true)) return count_down_inputs(task);
  count_down_inputs(object_retain(task));
  return &task->future;
}

void continuation_prepare(Task *task, Future *const *inputs, ContinuationRole role) {
  Continuation *continuation = continuation_in(task);
  uint32_t count = task_options(task)->input_count;
  task->flags |= TASK_EXEMPT;
  continuation->role = (uint8_t)role;
  continuation->has_inputs = true;
  for (uint32_t i = 0; i < count; i++) {
    if (!(task->future.state & STATE_FOREIGN) && !future_is_local_to(inputs[i], task_pool(task)))
      task->future.state |= STATE_FOREIGN;
    continuation->ties[i] = (InputTie){{.notify = on_input_done}, object_retain(inputs[i]), task};
  }
}

static void continuation_abandon(Task *task);

/* A cancellation may come before the listeners are in place, so this looks for one afterwards. */
bool continuation_start(Task *task) {
  Continuation *continuation = continuation_in(task);
  uint32_t count = task_options(task)->input_count;
  if (!pool_reserve(task)) return false;
  object_retain(task);
  continuation->missing = count + 1;
  for (uint32_t i = 0; i < count; i++)
    future_listen_or_notify(continuation->ties[i].input, &continuation->ties[i].listener);
  if (task_is_done(task)) continuation_abandon(task);
  count_down_and_publish(task);
  return true;
}

/*
 * For a continuation that is done, whose inputs the caller keeps alive: it stops waiting for them.
 */
static void continuation_abandon(Task *task) {
  Continuation *continuation = continuation_in(task);
  for (uint32_t i = 0; i < task_options(task)->input_count && continuation->missing > 0; i++)
    if (future_unlisten(continuation->ties[i].input, &continuation->ties[i].listener))
      count_down_and_publish(task);
}

/* ---- Making a task ---- */

/* Values up to this size lie inside the task. */
#define INLINE_VALUES 104

/* A pool's own workers count their references in private, so as not to contend for the count. */
static Credit *credit_for(const Pool *pool) {
  Worker *worker = worker_current();
  return worker && worker->pool == pool ? &worker->pool_credit : NULL;
}

/* A C task's values always lie inside the task, and no result takes their place. */
static size_t size_of_c_task(Task *task) {
  const Message *values = task_inline_space(task);
  return (size_t)(message_bytes(values) + values->size - (unsigned char *)task);
}

static void task_clear(Object *object) {
  Task *task = (Task *)object;
  const Extras *extras = task_extras(task);
  ASSERT(!task_run(task) && !task_is_enqueued(task));
  Continuation *continuation = task_continuation(task);
  leftovers_release(
      (Leftovers){task->values, continuation && continuation->has_inputs ? continuation : NULL});
  if (extras) task_options_release(&extras->options);
  if (extras) object_release(extras->successor);

  Pool *pool = task_pool(task);
  Credit *credit = credit_for(pool);
  task->future.home = NULL;
  future_clear(object);
  if (task->flags & TASK_NATIVE && !credit)
    spare_blocks_give(&scheduler_of(pool)->spare_tasks, task, size_of_c_task(task));
  else
    memory_free(task);
  if (credit)
    credit_return(credit);
  else
    object_release(pool);
}

static void drop_values(Future *future) {
  Task *task = (Task *)future;
  Leftovers leftovers = {0};
  unsigned state = future_lock(future);
  bool may_be_resubmitted = status_in(state) == STATUS_DRAINED && !(task->flags & TASK_NATIVE);
  if (!(state & STATE_EXECUTING) && !may_be_resubmitted) leftovers = task_take_leftovers(task);
  future_unlock(future, state);
  if (state & STATE_IS_STUCK) task_release_end_listeners(task);
  if (leftovers.with_inputs) continuation_abandon(task);
  leftovers_release(leftovers);
}

/* Those of a continuation's inputs that are not done. */
static FutureList *list_unfinished_inputs(Future *future, size_t most, InputRule *rule) {
  const Continuation *continuation = task_continuation((Task *)future);
  uint32_t count = task_options((Task *)future)->input_count;
  FutureList *list = continuation && count <= most ? future_list_new(count) : NULL;
  *rule = INPUTS_ALL;
  if (!list) return NULL;
  unsigned state = future_lock(future);
  for (uint32_t i = 0; continuation->has_inputs && i < count; i++)
    if (!future_is_done(continuation->ties[i].input))
      list->items[list->count++] = object_retain(continuation->ties[i].input);
  future_unlock(future, state);
  return list;
}

static TaskSet *scope_of_task(const Future *future) {
  return task_options((const Task *)future)->scope;
}

static void interrupt_task(Future *future) {
  if (!task_interruption((Task *)future)) watchdog_interrupt((Task *)future, STATUS_CANCELLED);
}

static const FutureType TASK = {{KIND_FUTURE, .clear = task_clear, .frees_itself = true},
                                cancel_task,
                                drop_values,
                                list_unfinished_inputs,
                                scope_of_task,
                                interrupt_task,
                                task_listen_for_end};

static void set_options(Task *task, const TaskOptions *options) {
  Extras *extras = task_extras(task);
  extras->options = *options;
  atomic_init(&extras->due, 0);
  extras->rank = 0;
  if (options->input_count) *continuation_in(task) = (Continuation){.task = task};
  extras->failures = 0;
  extras->has_overrun = false;
  extras->successor = NULL;
  const Limits *limits = options->limits;
  if (limits)
    *task_hold(task) = (Hold){limits->key ? &limits->hold_key : NULL, limits->limiter,
                              .priority = task_pool(task)->config.order == ORDER_PRIORITY
                                              ? heap_key(options->priority)
                                              : 0};
  task_options_retain(options);
}

/* Field by field, since a compound literal becomes a string instruction, which doubles the cost. */
static void init_task(Task *task, Pool *pool, unsigned flags) {
  Future *future = &task->future;
  object_init(&future->object, &TASK.object, 1);
  atomic_init(&future->state, STATE_IS_TASK | (pool->config.spin ? STATE_SPINS : 0) |
                                  (flags & TASK_FOR_HOST ? STATE_FOREIGN : 0));
  future->handle_slot = 0;
  future->link = (Link){NULL, NULL};
  future->listeners = NULL;
  future->result = NULL;
  future->home = &pool->object;
  task->ready_since = 0;
  task->heap_index = 0;
  task->deque = 0;
  task->is_queued = false;
  task->flags = (uint8_t)flags;
}

Task *task_new(Pool *pool, const Draft *values, const TaskOptions *options, unsigned flags) {
  size_t space = message_footprint(values);
  bool fits = space <= INLINE_VALUES && values->weight == 0;
  bool has_inline_result = !(flags & TASK_NATIVE);
  if (!fits || (has_inline_result && space < INLINE_RESULT)) space = INLINE_RESULT;
  if (options) flags |= TASK_HAS_EXTRAS | (options->limits ? TASK_LIMITED : 0);
  size_t size = task_size(flags, options ? options->input_count : 0) + space;
  Credit *credit = credit_for(pool);
  ASSERT(fits || !(flags & TASK_NATIVE));
  Task *task = flags & TASK_NATIVE && !credit
                   ? spare_blocks_take(&scheduler_of(pool)->spare_tasks, size)
                   : memory_alloc(size);
  if (!task) {
    draft_discard(values);
    return NULL;
  }
  init_task(task, credit ? credit_take(credit) : object_retain(pool), flags);
  if (options) set_options(task, options);
  task->values = fits ? message_write(task_inline_space(task), values) : message_new(values);
  if (task->values) return task;
  object_release(task);
  return NULL;
}

/* ---- Successors ---- */

typedef struct {
  Listener listener;
  Task *original; /* retained */
} Succession;

/* The original is published here, since the watchdog may be using its link. */
static Future *on_successor_done(Listener *listener, Future *successor) {
  Future *original = &((Succession *)listener)->original->future;
  memory_free(listener);
  if (future_decide_like(original, successor, false)) future_publish(original);
  object_release(original);
  return NULL;
}

/* A task with the values, the options and the input of the original. NULL if that is done. */
static Task *copy_task(Task *original) {
  unsigned state = future_lock(&original->future);
  Message *values = NULL;
  if (original->values && !status_is_done(status_in(state)))
    UNDER_LOCK(values = message_share(original->values)); /* copies at most the inline space */
  Future *input = values ? object_retain(task_input(original)) : NULL;
  future_unlock(&original->future, state);
  if (!values) return NULL;

  TaskOptions options = *task_options(original);
  options.input_count = input != NULL;
  for (size_t i = 0; i < values->object_count; i++) object_retain(values->objects[i]);
  Draft draft = {message_bytes(values), values->size, values->objects, values->object_count, 0};
  Task *copy = task_new(task_pool(original), &draft, &options,
                        original->flags & (TASK_DETACHED | TASK_CHARGED));
  if (copy && input) continuation_prepare(copy, &input, continuation_in(original)->role);
  message_release(values);
  object_release(input);
  return copy;
}

/* From here on the original ends as the successor does. False if the original is done already. */
static bool appoint_successor(Task *original, Task *successor, Succession *succession) {
  task_extras(successor)->failures = task_extras(original)->failures;
  task_extras(successor)->has_overrun = true;
  successor->flags |= TASK_EXEMPT;
  successor->future.state = (successor->future.state & ~(unsigned)STATE_FOREIGN) |
                            (original->future.state & STATE_END_IS_AWAITED);
  *succession = (Succession){{.notify = on_successor_done}, object_retain(original)};
  future_listen(&successor->future, &succession->listener);
  future_drop_failures(&original->future);
  unsigned state = future_lock(&original->future);
  task_extras(original)->successor = object_retain(successor);
  future_unlock(&original->future, state);
  return !status_is_done(status_in(state));
}

void task_start_successor(Task *original) {
  Pool *pool = task_pool(original);
  TaskSet *scope = task_options(original)->scope;
  Succession *succession = memory_alloc(sizeof *succession);
  Task *successor = succession ? copy_task(original) : NULL;
  if (!successor) {
    memory_free(succession);
    future_settle(&original->future, STATUS_TIME_LIMIT);
  } else if (!appoint_successor(original, successor, succession)) {
    future_cancel(&successor->future, false);
  } else if ((scope &&
              !task_set_add(scope, &successor->future, JOIN_SCOPES_ONLY | task_harm(original))) ||
             pool_submit_exempt(pool, successor) != VERDICT_ACCEPTED) {
    future_settle(&successor->future, STATUS_TIME_LIMIT);
  }
  object_release(successor);
  Scheduler *self = pool_lock(pool);
  self->reservation_count--;
  pool_unlock(self);
}

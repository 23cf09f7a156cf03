#include "scheduler/run.h"

/* The bits of a task's state that belong to one execution. */
#define EXECUTION_BITS                                                                             \
  (STATE_EXECUTING | STATE_UNSTARTED | STATE_IS_STUCK | STATE_IS_LONG_STUCK |                      \
   ~0U << STATE_INTERRUPT_SHIFT)

/* The top of the stack of a thread that acts as no worker. */
static THREAD_LOCAL Run *innermost_outside_workers;

static Run **top_of_stack(Worker *worker) {
  return worker ? &worker->innermost : &innermost_outside_workers;
}

/*
 * A scope or a batch must not wait for a cancelled task that will never start, and a manual pool's
 * worker may get its first turn much later. So their tasks are marked as unstarted.
 */
bool run_begin(Run *run, Task *task, RunKind kind, Worker *worker) {

  run->task = task;
  run->kind = kind;
  run->worker = worker;
  run->wait = NULL;
  run->above = NULL;
  run->owned = NULL;
  run->end_listeners[0] = run->end_listeners[1] = NULL;
  run_note_body(run, false);
  run->has_started = run->has_owned = run->is_nesting = false;
  run->job = run->native = NULL;
  atomic_init(&run->paused.deadlock, NO_DEADLOCK);
  unsigned state = future_lock(&task->future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  if (is_pending) {
    bool marks =
        kind == RUN_ON_WORKER && (worker->pool->config.manual || state & STATE_END_IS_AWAITED);
    ASSERT(!(state & EXECUTION_BITS));
    run->ready_since = task->ready_since;
    run->wait_count = 0;
    task->executor = run;
    state = with_status(state, STATUS_RUNNING) | STATE_EXECUTING | (marks ? STATE_UNSTARTED : 0);
  }
  future_unlock(&task->future, state);
  return is_pending;
}

void run_enter(Run *run) {
  Run **top = top_of_stack(run->worker);
  Future *future = &run->task->future;
  ASSERT(run->worker == worker_current());
  run->outer = *top;
  *top = run;
  if (run->has_started) return;
  run->has_started = true;
  if (future->state & STATE_UNSTARTED)
    future_unlock(future, future_lock(future) & ~(unsigned)STATE_UNSTARTED);
  event_signal(task_pool(run->task)->link->changes);
}

void run_leave(Run *run, bool has_ended) {
  Run **top = top_of_stack(run->worker);
  ASSERT(*top == run);
  *top = run->outer;
  if (!has_ended || !run->has_owned) return;
  TaskSet *owned = NULL;
  run_take_owned(run, &owned);
  for (TaskSet *set; (set = task_set_pop(&owned, false));) object_release(set);
}

/* A forked child has the stack of the thread that forked, and must leave those runs alone. */
Run *run_current(void) {
  Run *run = *top_of_stack(worker_current());
  return run && !object_is_stale(run->task) ? run : NULL;
}

bool run_is_superseded(const Run *run) {
  unsigned state = future_lock(&run->task->future);
  future_unlock(&run->task->future, state);
  return state & STATE_IS_SUPERSEDED;
}

static void notify_end_listeners(Future *future, Listener *const listeners[2]) {
  for (int i = 0; i < 2; i++) {
    for (Listener *listener = listeners[i], *next; listener; listener = next) {
      next = (Listener *)listener->link.prev;
      future_notify(future, listener);
    }
  }
}

/* The failure comes first, so that a script which exits at once has it reported. */
static NOINLINE void note_failed_run(Future *future, Outcome outcome) {
  bool is_wanted = outcome.status == STATUS_FAILED || !future_is_done(future);
  if (is_wanted && !(future->state & STATE_IS_SUPERSEDED))
    future_note_failure(future, outcome.status, outcome.result);
}

/* A superseded task stays running, and keeps its values, until its successor is done. */
void run_settle(Run *run, Outcome outcome) {
  Future *future = &run->task->future;
  if (status_is_failure(outcome.status)) note_failed_run(future, outcome);
  unsigned state = future_lock(future);
  ASSERT(status_is_done(outcome.status) && !run->wait && !run->above && !run->owned);
  bool goes_on = state & STATE_IS_SUPERSEDED && !status_is_done(status_in(state));
  Leftovers leftovers = goes_on ? (Leftovers){0} : task_take_leftovers(run->task);
  Message *unused = outcome.result;
  if (goes_on || status_is_done(status_in(state))) {
    outcome.status = status_in(state);
  } else if (outcome.result || outcome.status == STATUS_OK) {
    unused = future->result;
    future->result = outcome.result;
  }
  Listener *end_listeners[] = {run->end_listeners[0], run->end_listeners[1]};
  bool has_listeners = future->listeners != NULL && !goes_on;
  future_unlock(future, with_status(state & ~EXECUTION_BITS, outcome.status));
  if (has_listeners) future_publish(future);
  if (end_listeners[0] || end_listeners[1]) notify_end_listeners(future, end_listeners);
  leftovers_release(leftovers);
  message_release(unused);
}

bool run_rewind(Run *run, Message **stale_result) {
  Task *task = run->task;
  unsigned state = future_lock(&task->future);
  bool is_running = status_in(state) == STATUS_RUNNING && !(state & STATE_IS_SUPERSEDED);
  if (is_running) {
    *stale_result = task->future.result;
    task->future.result = NULL;
    task->ready_since = run->ready_since;
    state = with_status(state & ~(EXECUTION_BITS | STATE_IS_TRACED), STATUS_PENDING);
  }
  future_unlock(&task->future, state);
  return is_running;
}

unsigned task_flag_interrupt(Task *task, unsigned state, Status reason) {
  if (state >> STATE_INTERRUPT_SHIFT) return state;
  task_run(task)->answer_due = clock_now();
  return state | (unsigned)reason << STATE_INTERRUPT_SHIFT;
}

static unsigned end_of_patience(bool is_patient) {
  return is_patient ? STATE_IS_LONG_STUCK : STATE_IS_STUCK;
}

/*
 * A successor joins its task's scope by itself, but not a batch. Each task keeps its successor
 * alive.
 */
bool task_listen_for_end(Future *future, Listener *listener, bool is_patient) {
  unsigned state = future_lock(future);
  for (Task *next; !is_patient && state & STATE_IS_SUPERSEDED &&
                   (next = task_extras((Task *)future)->successor);) {
    future_unlock(future, state);
    state = future_lock(future = &next->future);
  }
  Run *run =
      state & (STATE_UNSTARTED | end_of_patience(is_patient)) ? NULL : task_run((Task *)future);
  if (run) {
    listener->link.prev = (Link *)run->end_listeners[is_patient];
    run->end_listeners[is_patient] = listener;
  }
  future_unlock(future, state);
  return run != NULL;
}

void task_release_end_listeners(Task *task) {
  Listener *released[2] = {NULL, NULL};
  unsigned state = future_lock(&task->future);
  Run *run = task_run(task);
  for (int i = 0; run && i < 2 && state & end_of_patience(i); i++) {
    released[i] = run->end_listeners[i];
    run->end_listeners[i] = NULL;
  }
  future_unlock(&task->future, state);
  notify_end_listeners(&task->future, released);
}

/* ---- What a run waits for ---- */

void run_show_wait(Run *run, Wait *wait) {
  unsigned state = future_lock(&run->task->future);
  run->wait = wait;
  run->wait_count++;
  future_unlock(&run->task->future, state);
}

/*
 * The next run down the thread. A manual pool's worker runs on top of another worker, or of the
 * host.
 */
static Run *run_beneath(const Run *run) {
  Run *beneath = run->outer;
  for (Worker *worker = run->worker; !beneath && worker; worker = worker->beneath)
    beneath = *top_of_stack(worker->beneath);
  return beneath;
}

/* A run that is waiting itself has covered all the runs beneath it already. */
void run_cover(Run *run, bool covers) {
  for (Run *beneath = run; (beneath = run_beneath(beneath)) && !object_is_stale(beneath->task);) {
    unsigned state = future_lock(&beneath->task->future);
    beneath->above = covers ? run : NULL;
    future_unlock(&beneath->task->future, state);
    if (beneath->wait) return;
  }
}

void wait_close(Wait *wait) {
  if (wait->run && wait->run->wait == wait) run_show_wait(wait->run, NULL);
  waiter_leave(&wait->waiter);
  object_release(wait->manual_pool);
}

bool run_is_blocked(Run *run) {
  unsigned state = future_lock(&run->task->future);
  const Wait *wait = run->wait;
  bool is_blocked = run->above || (wait && wait->need.kind != NEED_UNKNOWN && !wait->is_timed);
  future_unlock(&run->task->future, state);
  return is_blocked;
}

/* ---- The sets that a run owns ---- */

void run_own(Run *run, TaskSet *set) {
  if (task_set_is_owned(set)) return;
  TaskSet *stopped = NULL;
  unsigned state = future_lock(&run->task->future);
  for (TaskSet *old; (old = task_set_pop(&run->owned, true));) task_set_push(&stopped, old);
  task_set_push(&run->owned, object_retain(set));
  future_unlock(&run->task->future, state);
  run->has_owned = true;
  for (TaskSet *old; (old = task_set_pop(&stopped, false));) object_release(old);
}

void run_take_owned(Run *run, TaskSet **stack) {
  unsigned state = future_lock(&run->task->future);
  for (TaskSet *set; (set = task_set_pop(&run->owned, false));) task_set_push(stack, set);
  future_unlock(&run->task->future, state);
}

/* A set's lock comes before a future's, so the sets are off the stack while they are searched. */
Future *run_find_child(Run *run, bool (*accepts)(Future *member)) {
  TaskSet *sets = NULL;
  Future *found = NULL;
  run_take_owned(run, &sets);
  for (TaskSet *set; (set = task_set_pop(&sets, false));) {
    Future *child = task_set_find(set, accepts);
    object_release(child ? found : NULL);
    if (child) found = child;
    unsigned state = future_lock(&run->task->future);
    task_set_push(&run->owned, set);
    future_unlock(&run->task->future, state);
  }
  return found;
}

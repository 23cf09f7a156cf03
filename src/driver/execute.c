#include "driver/execute.h"

#include "driver/group.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "scheduler/submit.h"
#include "tracing/trace.h"

/* ---- Effects ---- */

void perform_effects(Pool *pool, Effects *effects, const Starter *starter) {
  ASSERT_UNLOCKED();
  wakeups_deliver(&effects->wakeups);
  for (Link *link; (link = list_pop(&effects->starts));) {
    Worker *worker = CONTAINER_OF(link, Worker, start_link);
    if (!starter->start_worker(worker)) worker_refused(worker);
  }
  if (effects->starts_watchdog && !starter->start_watchdog(pool)) watchdog_refused(pool);
  for (Future *future; (future = future_of(list_pop(&effects->decided)));) {
    future_publish(future);
    object_release(future);
  }
  object_release(effects->unused);
  if (!effects->has_terminated) return;
  pool->config.runner->discard(pool);
  group_remove(member_of(pool));
}

/* ---- Steps ---- */

/* How long a timed wait leaves its task for another worker to start. */
#define THIEF_PATIENCE (10 * MILLISECOND)
/* How much of the C stack waiting tasks may hold while another runs on top of them. */
#define NESTING_STACK ((uintptr_t)64 << 10)

static const Runner *runner_of(const Worker *worker) { return worker->pool->config.runner; }

Step execute_begin(Worker *worker) {
  worker_end_rest(worker);
  runner_of(worker)->attach(worker);
  if (worker->only_tidies) return (Step){.kind = STEP_LEAVE};
  runner_of(worker)->open(worker);
  return step_run(NULL);
}

void execute_leave(Worker *worker) {
  const Runner *runner = runner_of(worker);
  runner->close(worker);
  if (worker->only_tidies || worker_retire(worker)) {
    runner->tidy(worker);
    worker_retire(worker);
  }
  runner->detach(worker);
}

/* A task has processor time of its own only on a thread of its own, and on the real clock. */
static void begin_slice(Run *run) {
  const Worker *worker = run->worker;
  bool is_traced = trace_is_on();
  run->slice_start = worker->metrics || is_traced ? clock_now() : NEVER;
  run->slice_cpu_start =
      is_traced && !worker->pool->config.manual && !virtual_current() ? clock_thread_time() : -1;
}

static void record_slice(Run *run, Progress progress) {
  const Worker *worker = run->worker;
  const Blob *name = task_options(run->task)->name;
  bool has_ended = !progress.is_paused;
  Nanos end = clock_now();
  run->time_run += end - run->slice_start;
  if (worker->metrics && has_ended) histogram_record(&worker->metrics->run, run->time_run);
  if (!trace_is_on()) return;
  Nanos cpu_time = run->slice_cpu_start < 0 ? 0 : clock_thread_time() - run->slice_cpu_start;
  trace_slice(&(TraceSlice){worker->pool->id,
                            worker->id,
                            worker->name,
                            name ? name->bytes : NULL,
                            run->slice_start,
                            end,
                            {(uintptr_t)run->task, run->slice_cpu_start, cpu_time},
                            has_ended ? progress.status : STATUS_RUNNING});
}

/*
 * A run's time leaves out its suspensions. A run that pauses on its worker stays active, and is
 * still timed.
 */
Progress execute_run(Run *run) {
  Worker *worker = run->worker;
  bool was_active = worker->active == run, starts = !run->has_started;
  Run *outer = was_active ? NULL : worker->active;
  ASSERT_UNLOCKED();
  if (!was_active) begin_slice(run);
  if (starts && worker->metrics)
    histogram_record(&worker->metrics->wait, run->slice_start - run->ready_since);
  if (starts && run->task->flags & TASK_LIMITED) worker_note_start(run);
  if (!was_active) run_enter(run);
  worker->active = run;
  Progress progress = runner_of(worker)->run(run);
  if (progress.is_paused && !run->paused.is_suspension) return progress;
  worker->active = outer;
  run_leave(run, !progress.is_paused);
  if (run->slice_start != NEVER) record_slice(run, progress);
  return progress;
}

void execute_note_sleep(Worker *worker, bool untimed) {
  if (worker) worker_begin_rest(worker);
  if (!worker || !untimed) return;
  worker->untimed_waits++;
  stress_point();
  event_signal(&group_of(worker->pool)->rests);
}

void execute_note_waking(Worker *worker, bool untimed) {
  if (worker && untimed) worker->untimed_waits++;
  if (worker) worker_end_rest(worker);
}

void execute_sleep(Sleeper *sleeper, Nanos until, bool untimed) {
  Worker *worker = worker_current();
  execute_note_sleep(worker, untimed);
  parker_sleep(&sleeper->parker, until);
  execute_note_waking(worker, untimed);
  parker_clear(&sleeper->parker);
}

bool execute_watchdog(Pool *pool, Nanos *next) {
  Link superseded;
  list_init(&superseded);
  bool is_needed = watchdog_inspect(pool, next, &superseded);
  for (Future *task; (task = future_of(list_pop(&superseded))); object_release(task))
    task_start_successor((Task *)task);
  event_signal(&group_of(pool)->rests);
  return is_needed;
}

/*
 * With a timeout, this leaves the awaited task to an idle worker for a moment. If this worker ran
 * the task, the wait could not end on time. True if the task stays left: in a manual pool no other
 * worker can move before this worker stops.
 */
static bool leave_to_thief(Worker *worker, Future *awaited, Nanos deadline) {
  if (deadline == NEVER || !worker_may_leave_to_thief(worker, awaited)) return false;
  if (worker->pool->config.manual) return true;
  Nanos end = nanos_min(deadline, clock_after_pause(THIEF_PATIENCE));
  Waiter watcher = {.sleeper = &worker->sleeper};
  for (Spin spin = {0}; worker->pool->config.spin && spin_again(&spin);)
    if (future_status(awaited) != STATUS_PENDING) return false;
  do {
    event_watch(worker->pool->link->changes, &watcher);
    if (!worker_may_leave_to_thief(worker, awaited)) break;
    parker_park(&worker->sleeper.parker, end);
  } while (!clock_passed(end));
  waiter_leave(&watcher);
  return false;
}

Step execute_report(Run *run, Progress progress) {
  if (!progress.is_paused)
    return worker_finish(run, (Outcome){progress.status, progress.again, progress.result});
  const Wait *wait = &run->paused;
  ASSERT(wait->is_suspension);
  Future *awaited = wait->need.kind == NEED_FUTURE ? wait->need.subject : NULL;
  bool is_left = leave_to_thief(run->worker, awaited, wait->deadline);
  bool claims = worker_suspend(run, progress.capacity) && !is_left && !clock_passed(wait->deadline);
  return step_run(claims ? worker_claim(run->worker, awaited) : NULL);
}

/*
 * Runs `run`, which may be NULL, on top of the caller. If that run is suspended, the task that it
 * waits for comes next.
 */
static void run_on_top(Run *run) {
  while (run) {
    Progress progress = execute_run(run);
    run = execute_report(run, progress).run;
  }
}

void execute_in_place(Worker *worker, Future *awaited, Nanos deadline) {
  if (!leave_to_thief(worker, awaited, deadline) && !clock_passed(deadline))
    run_on_top(worker_claim(worker, awaited));
}

static bool is_unstarted_fork(Future *future) {
  return task_of(future) && task_of(future)->deque && future_status(future) == STATUS_PENDING;
}

/*
 * If a fork cannot be claimed, another worker has just taken it. That also counts as found, so the
 * caller waits again.
 */
bool execute_needed_in_place(Worker *worker, Future *awaited) {
  Run *run = worker_claim(worker, awaited);
  Future *child = run ? NULL : run_find_child(worker->active, is_unstarted_fork);
  if (child) run = worker_claim(worker, child);
  bool is_found = run || (child && !is_unstarted_fork(child));
  object_release(child);
  run_on_top(run);
  return is_found;
}

static bool has_stack_to_spare(const Worker *worker) {
  return worker->stack_start && worker->stack_start - STACK_POSITION() < NESTING_STACK;
}

/* With metrics or a trace, the awaited task's time would count as the waiter's. */
bool execute_may_nest(Worker *worker, const Future *awaited) {
  return future_status(awaited) == STATUS_PENDING && has_stack_to_spare(worker) &&
         !worker->metrics && !trace_is_on() && !worker_has_ready_run(worker);
}

void execute_nested(Worker *worker, Future *awaited) {
  Run *waiter = worker->active;
  waiter->is_nesting = true;
  run_on_top(worker_claim(worker, awaited));
  waiter->is_nesting = false;
}

bool execute_may_lend_thread(Worker *worker, const Future *awaited) {
  bool may_need_them = worker_is_held(worker) || (awaited && task_set_gate_awaits_ends(awaited) &&
                                                  worker_has_suspended_run(worker));
  return may_need_them && has_stack_to_spare(worker);
}

void execute_ready_run(Worker *worker) { run_on_top(worker_take_ready(worker)); }

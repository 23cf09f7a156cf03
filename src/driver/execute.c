#include "driver/execute.h"

#include "driver/group.h"
#include "scheduler/inspect.h"
#include "scheduler/watchdog.h"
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
#define THIEF_POLL (20 * MICROSECOND)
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
  bool has_ended = progress.kind == PROGRESS_ENDED;
  Nanos end = clock_now();
  run->time_run += end - run->slice_start;
  if (worker->metrics && has_ended) histogram_record(&worker->metrics->run, run->time_run);
  if (!trace_is_on()) return;
  Nanos cpu_time = run->slice_cpu_start < 0 ? -1 : clock_thread_time() - run->slice_cpu_start;
  trace_slice(&(TraceSlice){worker->pool->id,
                            worker->id,
                            worker->name,
                            name ? name->bytes : NULL,
                            run->slice_start,
                            end,
                            {(uintptr_t)run->task, cpu_time},
                            has_ended ? progress.status : STATUS_RUNNING});
}

/* A run's time leaves out its suspensions. A blocked run stays active, and its slice goes on. */
Progress execute_run(Run *run) {
  Worker *worker = run->worker;
  bool was_blocked = worker->active == run;
  Run *outer = was_blocked ? NULL : worker->active;
  ASSERT_UNLOCKED();
  ASSERT(worker == worker_current());
  if (!was_blocked) begin_slice(run);
  if (worker->metrics && !run->job)
    histogram_record(&worker->metrics->wait, run->slice_start - run->ready_since);
  if (worker->pool->config.manual && !run->job) task_mark_started(run->task);
  Scope *scope = task_options(run->task)->scope;
  if (!run->job && scope) scope_enter_run(scope, &run->in_scope, &run->task->future);
  if (!run->job && run->task->flags & TASK_LIMITED) worker_note_start(run);
  worker->active = run;
  Progress progress = runner_of(worker)->run(run);
  if (progress.kind == PROGRESS_ENDED && scope) scope_leave_run(&run->in_scope);
  if (progress.kind == PROGRESS_BLOCKED) return progress;
  worker->active = outer;
  if (run->slice_start != NEVER) record_slice(run, progress);
  return progress;
}

/*
 * A timeout cannot fire while this worker runs the awaited task, so another worker had better.
 * True if one still may: in a manual pool no other worker can move before this one stops.
 */
static bool leave_to_thief(Worker *worker, Future *awaited, Nanos deadline) {
  if (deadline == NEVER) return false;
  if (worker->pool->config.manual) return worker_may_leave_to_thief(worker, awaited);
  Nanos end = nanos_min(deadline, clock_after_pause(THIEF_PATIENCE));
  for (Spin spin = {0}; worker_may_leave_to_thief(worker, awaited);) {
    if (!worker->pool->config.spin || !spin_again(&spin))
      parker_park(&worker->sleeper.parker, clock_after_pause(THIEF_POLL));
    if (clock_passed(end)) break;
  }
  return false;
}

Step execute_report(Run *run, Progress progress) {
  if (progress.kind == PROGRESS_ENDED)
    return worker_finish(run, (Outcome){progress.status, progress.again, progress.result});
  ASSERT(progress.kind == PROGRESS_SUSPENDED);
  const Suspension *wanted = &run->suspension;
  bool is_left = leave_to_thief(run->worker, wanted->awaited, wanted->until);
  bool claims = worker_suspend(run, progress.capacity) && !is_left && !clock_passed(wanted->until);
  return step_run(claims ? worker_claim(run->worker, wanted->awaited) : NULL);
}

/* `run` may be NULL. It goes on with whatever that run, if suspended, is waiting for. */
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

bool execute_child_in_place(Worker *worker, const Task *parent) {
  Run *run;
  bool is_found = worker_claim_child(worker, parent, &run);
  run_on_top(run);
  return is_found;
}

/* Timings would count the awaited task as the waiter's. */
bool execute_may_nest(Worker *worker, const Future *awaited) {
  return future_status(awaited) == STATUS_PENDING && worker->stack_start &&
         worker->stack_start - STACK_POSITION() < NESTING_STACK && !worker->metrics &&
         !trace_is_on() && !worker_has_ready_run(worker);
}

void execute_nested(Worker *worker, Future *awaited) { run_on_top(worker_claim(worker, awaited)); }

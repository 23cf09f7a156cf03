#include "runtime/interrupt.h"

#include "context/error.h"
#include "driver/manual.h"
#include "platform/signals.h"
#include "runtime/debug_hook.h"
#include "runtime/failure.h"
#include "runtime/native.h"
#include "scheduler/inspect.h"
#include "scheduler/watchdog.h"
#include "transfer/overlay.h"

#define GRACE SECOND
/* After cleanup that would not end, outer cleanup still gets a few short chances. */
#define LATER_GRACE (50 * MILLISECOND)
#define DELIVERIES_WITH_GRACE 8
/* A task that shutdownNow did not return has to start, so it gets this far at least. */
#define START_INSTRUCTIONS 100
/* An older Ctrl-C came while the task was waiting, and the script has dealt with it. */
#define FRESH_CTRL_C (100 * MILLISECOND)

static bool answer_in_hook(lua_State *L, Job *job);

static Job *job_of_worker(const Worker *worker) {
  const WorkerRuntime *runtime = worker ? worker->runtime : NULL;
  return runtime ? runtime->job : NULL;
}

Run *run_current(void) {
  const NativeCall *call = native_current_task();
  const Job *job = job_of_worker(worker_current());
  return call ? call->active : job ? job->run : NULL;
}

static void arm_if_interrupted(Job *job) {
  Status reason = job_interruption(job);
  if (!reason) return;
  bool may_start = reason == STATUS_INTERRUPTED && !job->has_been_armed;
  job->has_been_armed = true;
  debug_hook_arm(job->state, job->running, may_start ? START_INSTRUCTIONS : 1);
}

static void on_signal(void *pointer) {
  Worker *worker = pointer;
  if (worker) worker->pokes_heard++;
  Job *job = job_of_worker(worker);
  if (job && worker->wanted_until && !job_interruption(job))
    debug_hook_arm(job->state, job->running, 1);
  if (job) arm_if_interrupted(job);
}

void interrupt_prepare_thread(void) { signals_accept(on_signal); }

void interrupt_prepare_state(State *state) {
  state->debug.on_count = answer_in_hook;
  state->debug.polls = state->shares_thread || !signals_enabled();
}

static void watch_running(Job *job) {
  if (job->state->debug.polls) debug_hook_poll(job->state, job->running);
  arm_if_interrupted(job);
}

/* The flag is read after the switch, so a signal that reached the old coroutine is not lost. */
void job_switch(Job *job, lua_State *L) {
  job->running = L;
  atomic_signal_fence(memory_order_seq_cst);
  watch_running(job);
}

static void set_current(Context *context, WorkerRuntime *runtime, Job *job) {
  atomic_signal_fence(memory_order_seq_cst);
  context->job = job;
  runtime->job = job;
  atomic_signal_fence(memory_order_seq_cst);
  context->arriving = job ? &job->arriving : NULL;
  if (context->overlay != (job ? job->arriving.changes : 0) && !overlay_switch(context) && job)
    job->stopped_by = STATUS_NO_MEMORY;
  if (job) watch_running(job);
}

void job_enter(Job *job, lua_State *L) {
  job->outer = job->context->job;
  job->running = L;
  set_current(job->context, job->state->runtime, job);
}

void job_leave(Job *job) { set_current(job->context, job->state->runtime, job->outer); }

/* The interpreter cannot answer Ctrl-C while a task computes in its place, so that task stops. */
static bool has_fresh_ctrl_c(unsigned count_at_start) {
  return signals_ctrl_c_count() != count_at_start &&
         clock_real() - signals_ctrl_c_time() < FRESH_CTRL_C;
}

static Nanos in_the_way_since(const Run *run) {
  return run ? manual_stop_owed_since(run->worker->beneath) : NEVER;
}

/* A task that has not given the thread back by the end of a grace cannot, so it stops too. */
static void tick_worker(Worker *worker, const Run *run, unsigned ctrl_c_count) {
  worker_offer_rest(worker);
  if (!pool_shares_thread(worker->pool)) return;
  manual_tick(worker);
  if (run && !task_interruption(run->task) &&
      (has_fresh_ctrl_c(ctrl_c_count) || clock_passed(nanos_add(in_the_way_since(run), GRACE))))
    watchdog_interrupt(run->task, STATUS_INTERRUPTED);
}

void interrupt_tick(Job *job) {
  tick_worker(job->state->runtime->worker, job->run, job->ctrl_c_count);
}

bool interrupt_is_due(const Job *job) {
  return job_interruption(job) && (job->deliveries == 0 || clock_now() >= job->grace_end);
}

void interrupt_set_grace(Job *job, Nanos grace) {
  job->grace_end = clock_after(grace);
  if (job->run) watchdog_acknowledge(job->run, job->grace_end);
}

/* The watchdog hears of the answer last: it may then settle the future, which needs the note. */
void interrupt_deliver(lua_State *L, Job *job) {
  bool is_first = job->deliveries++ == 0;
  job->last_delivery = ++job->context->deliveries;
  Nanos grace = job->deliveries <= DELIVERIES_WITH_GRACE ? LATER_GRACE : 0;
  job->stopped_by = job_interruption(job);
  job->grace_end = NEVER;
  if (is_first) failure_note_interrupt(L, job);
  interrupt_set_grace(job, is_first ? GRACE : grace);
  if (!grace) debug_hook_arm(job->state, L, 1);
  if (job->state->on_delivery) job->state->on_delivery(job);
}

void interrupt_push_error(lua_State *L, const Job *job) {
  luaL_checkstack(L, 2, NULL);
  lua_pushstring(L, status_message(job->stopped_by));
  error_make(L, job->context, "interrupted");
}

void interrupt_raise(lua_State *L, const Job *job) {
  guard_silence_handler(L, job);
  interrupt_push_error(L, job);
  lua_error(L);
}

void interrupt_check(lua_State *L, Job *job) {
  if (!interrupt_is_due(job)) return;
  interrupt_deliver(L, job);
  interrupt_raise(L, job);
}

static bool notice_in_job(Job *job) {
  if (job) interrupt_tick(job);
  Status reason = job ? job_interruption(job) : 0;
  if (!reason) return false;
  if (!job->stopped_by && job->run) watchdog_acknowledge(job->run, clock_after(GRACE));
  job->stopped_by = reason;
  return true;
}

/*
 * No alarm reaches a task that runs outside its pool's workers, so it looks at the pool itself. A
 * rejected task that its submitter runs stops with that submitter.
 */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as such tasks nest */
static bool notice_in(NativeCall *call) {
  if (!call) return notice_in_job(job_of_worker(worker_current()));
  Task *task = call->task;
  if (call->run) tick_worker(call->run->worker, call->run, call->ctrl_c_count);
  Status reason = task_interruption(task);
  if (!reason && !call->run && !(task->flags & TASK_FOR_HOST)) {
    bool stops = task->future.state & STATE_IS_HELPED ? pool_state(call->pool) == POOL_STOP
                                                      : notice_in(native_task_from(call->outer));
    reason = stops ? STATUS_INTERRUPTED : 0;
  }
  if (!reason) return false;
  if (!call->stopped_by && call->run) watchdog_acknowledge(call->run, clock_after(GRACE));
  call->stopped_by = reason;
  return true;
}

bool interrupt_notice(void) { return notice_in(native_current_task()); }

void interrupt_pass_on(lua_State *L, const Context *context, size_t mark) {
  if (!interrupt_delivered_since(context, mark)) return;
  job_switch(context->job, L);
  interrupt_raise(L, context->job);
}

/*
 * A coroutine that dies of an error from a hook ignores hooks afterwards, so its __close handlers
 * could loop for ever. Where no pcall would restore them it yields, and its resumer ends it.
 */
static bool should_yield(lua_State *L, const Job *job) {
  return L == job->running && L != job->coroutine && lua_isyieldable(L) && !guard_is_protected(L);
}

/* A manual pool's task pauses, as in a wait that is over at once, to let a task beneath it stop. */
static bool makes_way(lua_State *L, Job *job) {
  if (job->yieldable != L || !lua_isyieldable(L) || in_the_way_since(job->run) == NEVER)
    return false;
  wait_begin(&job->state->runtime->wait, 0, false);
  job->pause = PAUSE_BLOCKED;
  lua_yield(L, 0);
  return true;
}

static bool answer_in_hook(lua_State *L, Job *job) {
  if (!interrupt_is_due(job) && makes_way(L, job)) return true;
  interrupt_tick(job);
  if (!interrupt_is_due(job)) return false;
  interrupt_deliver(L, job);
  if (!should_yield(L, job)) interrupt_raise(L, job);
  job->has_yielded_to_stop = true;
  lua_yield(L, 0);
  return true;
}

#include "runtime/interrupt.h"

#include "core/watchdog.h"
#include "platform/signals.h"
#include "runtime/failure.h"
#include "transfer/error.h"

#define GRACE SECOND
/* After cleanup that would not end, outer cleanup still gets a few short chances. */
#define LATER_GRACE (50 * MILLISECOND)
#define STRIKES_WITH_GRACE 8
/* Instructions between looks, where the host forbids signals. */
#define POLL_INSTRUCTIONS 1000
/* A task that shutdownNow did not return has to start, so it gets this far at least. */
#define START_INSTRUCTIONS 100
#define DEEPEST_SEARCH 200

static void on_hook(lua_State *L, lua_Debug *unused);

Job *job_current(void) {
  const Worker *worker = worker_current();
  const Crew *crew = worker ? worker->crew : NULL;
  return crew ? crew->job : NULL;
}

static void arm_if_interrupted(const Job *job) {
  Status reason = job_interruption(job);
  if (!reason) return;
  lua_State *L = job->running;
  bool may_start = reason == STATUS_INTERRUPTED && lua_gethook(L) != on_hook;
  lua_sethook(L, on_hook, LUA_MASKCOUNT, may_start ? START_INSTRUCTIONS : 1);
}

static void on_signal(void) {
  const Job *job = job_current();
  if (job) arm_if_interrupted(job);
}

void interrupt_prepare_thread(void) { signals_accept(on_signal); }

void interrupt_prepare_state(lua_State *L) {
  if (signals_enabled())
    lua_sethook(L, NULL, 0, 0);
  else
    lua_sethook(L, on_hook, LUA_MASKCOUNT, POLL_INSTRUCTIONS);
}

/* The flag is read after the switch, so a signal that reached the old coroutine is not lost. */
void job_switch(Job *job, lua_State *L) {
  job->running = L;
  atomic_signal_fence(memory_order_seq_cst);
  arm_if_interrupted(job);
}

static void set_current(Context *context, Crew *crew, Job *job) {
  atomic_signal_fence(memory_order_seq_cst);
  context->job = job;
  if (crew) crew->job = job;
  atomic_signal_fence(memory_order_seq_cst);
  context->task_function = job ? &job->function : NULL;
  if (job) arm_if_interrupted(job);
}

void job_enter(Job *job, lua_State *L) {
  job->outer = job->context->job;
  job->running = L;
  set_current(job->context, job->state->crew, job);
}

void job_leave(Job *job) { set_current(job->context, job->state->crew, job->outer); }

static bool is_due(const Job *job) {
  return job_interruption(job) && (job->strikes == 0 || clock_now() >= job->grace_end);
}

static void strike(lua_State *L, Job *job) {
  bool is_first = job->strikes++ == 0;
  job->last_strike = ++job->context->strikes;
  Nanos grace = job->strikes <= STRIKES_WITH_GRACE ? LATER_GRACE : 0;
  job->grace_end = clock_after(is_first ? GRACE : grace);
  job->stopped_by = job_interruption(job);
  if (job->task) watchdog_acknowledge(job->task, job->grace_end);
  if (grace)
    interrupt_prepare_state(L);
  else
    lua_sethook(L, on_hook, LUA_MASKCOUNT, 1);
  if (is_first && job->stopped_by != STATUS_CANCELLED) failure_note_interrupt(L, job);
}

void interrupt_push_error(lua_State *L, const Job *job) {
  luaL_checkstack(L, 2, NULL);
  lua_pushstring(L, status_message(job->stopped_by));
  error_make(L, job->context, "interrupted");
}

void interrupt_check(lua_State *L, Job *job) {
  if (!is_due(job)) return;
  strike(L, job);
  interrupt_push_error(L, job);
  lua_error(L);
}

bool interrupt_notice(void) {
  Job *job = job_current();
  Status reason = job ? job_interruption(job) : 0;
  if (!reason) return false;
  if (!job->stopped_by && job->task) watchdog_acknowledge(job->task, clock_after(GRACE));
  job->stopped_by = reason;
  return true;
}

void interrupt_pass_on(lua_State *L, const Context *context, size_t mark) {
  if (!interrupt_struck_since(context, mark)) return;
  job_switch(context->job, L);
  interrupt_push_error(L, context->job);
  lua_error(L);
}

static bool surely_has_no_pcall(lua_State *L) {
  lua_Debug frame;
  for (int level = 0; level < DEEPEST_SEARCH; level++) {
    if (!lua_getstack(L, level, &frame)) return true;
    lua_getinfo(L, "f", &frame);
    bool is_protected = guard_is_protected_call(lua_tocfunction(L, -1));
    lua_pop(L, 1);
    if (is_protected) break;
  }
  return false;
}

/*
 * A coroutine that dies of an error from a hook ignores hooks afterwards, so its __close handlers
 * could loop for ever. Where no pcall would restore them it yields, and its resumer ends it.
 */
static bool should_yield(lua_State *L, const Job *job) {
  return L == job->running && L != job->coroutine && lua_isyieldable(L) && surely_has_no_pcall(L);
}

static void on_hook(lua_State *L, lua_Debug *unused) {
  (void)unused;
  Job *job = job_current();
  if (!job || !is_due(job)) {
    interrupt_prepare_state(L);
  } else if (should_yield(L, job)) {
    strike(L, job);
    job->has_yielded_to_stop = true;
    lua_yield(L, 0);
  } else {
    interrupt_check(L, job);
  }
}

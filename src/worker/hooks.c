#include "worker/hooks.h"

#include <math.h>

#include "driver/group.h"
#include "state/error.h"
#include "state/handle.h"
#include "values/decode.h"
#include "values/overlay.h"
#include "values/prelude.h"
#include "worker/commands.h"
#include "worker/failure.h"
#include "worker/interrupt.h"
#include "worker/native.h"

/* ---- Hooks ---- */

bool hooks_push(lua_State *L, const State *state, Hook hook) {
  if (state->hooks[hook]) lua_rawgeti(L, LUA_REGISTRYINDEX, state->hooks[hook]);
  return state->hooks[hook] != 0;
}

Outcome hooks_protect(State *state, lua_CFunction function, void *argument) {
  Job job = {.context = state->context, .state = state, .outcome.status = STATUS_OK};
  lua_State *L = job_in(state->context) ? job_in(state->context)->running : state->L;
  if (!lua_checkstack(L, 3)) return (Outcome){.status = STATUS_NO_MEMORY};
  STACK_MARK(L);
  ASSERT_UNLOCKED();
  state->runtime->worker->halted = false;
  if (state->is_initialised) debug_hook_save(&job, L);
  job_enter(&job, L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handler);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, argument);
  int status = compat_pcall(L, 1, 0, -3);
  if (status != LUA_OK) failure_record(L, &job, status);
  failure_forget_errors(L, &job);
  lua_pop(L, 1);
  if (state->is_initialised) debug_hook_restore(&job);
  job_leave(&job);
  overlay_forget(L, &job.arriving);
  ASSERT_PUSHED(L, 0);
  commands_after_job(&job);
  object_release(job.traceback);
  for (HiddenError error; failure_take_hidden(&job, &error); message_release(error.result))
    failure_print(state->blueprint->embedding, state->name, NULL, error.status, error.result);
  return job.outcome;
}

typedef struct HookReport {
  State *state;
  Status status;
  const Message *result;
  const char *check; /* if set, the text of a "check" error, in place of those two */
  Task *task;        /* whose error it is, or NULL */
} HookReport;

static void push_error(lua_State *L, const HookReport *report) {
  if (!report->check) {
    decode_error(L, report->state->context, report->status, report->result);
    return;
  }
  lua_pushstring(L, report->check);
  error_make(L, report->state->context, "check");
}

static int call_on_error(lua_State *L) {
  const HookReport *report = lua_touserdata(L, 1);
  hooks_push(L, report->state, HOOK_ERROR);
  push_error(L, report);
  if (report->task) handle_push(L, report->state->context, report->task);
  lua_call(L, 1 + (report->task != NULL), 0);
  return 0;
}

static int print_error(lua_State *L) {
  const HookReport *report = lua_touserdata(L, 1);
  const State *state = report->state;
  push_error(L, report);
  const char *text = luaL_tolstring(L, -1, NULL);
  const Blob *name = task_options(report->task)->name;
  const char *task = name ? lua_pushfstring(L, ", task '%s'", name->bytes) : "";
  embedding_report(state->blueprint->embedding,
                   lua_pushfstring(L, "%s in %s%s: %s", report->check ? "check" : "error",
                                   state->name, task, text));
  return 0;
}

static void print_report(HookReport report) {
  Outcome outcome = hooks_protect(report.state, print_error, &report);
  if (outcome.status != STATUS_OK)
    failure_print(report.state->blueprint->embedding, report.state->name,
                  task_options(report.task)->name, report.status, report.result);
  message_release(outcome.result);
}

static void deliver(HookReport report) {
  State *state = report.state;
  Outcome hook = {.status = STATUS_PENDING};
  const HookReport *outer = state->unrelayed;
  state->unrelayed = report.check ? NULL : &report;
  if (state->hooks[HOOK_ERROR]) hook = hooks_protect(state, call_on_error, &report);
  state->unrelayed = outer;
  if (hook.status != STATUS_OK) print_report(report);
  if (hook.status > STATUS_OK)
    print_report((HookReport){state, hook.status, hook.result, NULL, NULL});
  message_release(hook.result);
}

void hooks_report(State *state, Task *task, Status status, const Message *result) {
  deliver((HookReport){state, status, result, NULL, task});
}

void hooks_report_check(State *state, const char *text) {
  deliver((HookReport){state, STATUS_FAILED, NULL, text, NULL});
}

void hooks_relay(State *state, Future *future) {
  const HookReport *report = state->unrelayed;
  state->unrelayed = NULL;
  if (report)
    future_add_failure(future, failure_new(future, report->status, report->result, AS_RELAYED));
}

void hooks_run(State *state, lua_CFunction function, void *argument) {
  Outcome outcome = hooks_protect(state, function, argument);
  if (outcome.status != STATUS_OK) hooks_report(state, NULL, outcome.status, outcome.result);
  message_release(outcome.result);
}

/* ---- Errors beside the outcome ---- */

static bool is_own_error(const Job *job) {
  Status status = job->outcome.status;
  return !job->is_echo &&
         (status == STATUS_FAILED || status == STATUS_TRANSFER || status == STATUS_MEMORY_LIMIT);
}

static void hide_outcome(Job *job, Status instead) {
  failure_hide(job, job->outcome.status, job->outcome.result, AS_HIDDEN);
  job->outcome.status = instead;
  job->outcome.result = NULL;
}

/* Only its values may fail to cross before a hand-over's calls begin. They then run in place. */
void hooks_conclude_handover(Job *job) {
  Future *future = &job->task->future;
  Outcome outcome = job->outcome;
  if (outcome.status == STATUS_OK || job->stopped_by || job->phase == PHASE_HOOK ||
      task_is_done(job->task))
    return;
  if (job->has_been_called)
    future_add_failure(future, failure_new(future, outcome.status, outcome.result, AS_HIDDEN));
  message_release(outcome.result);
  job->outcome = (Outcome){.status = STATUS_OK};
}

/* An attempt's error stays with the task until a later attempt has an outcome of its own. */
static void keep_last_attempt(Job *job) {
  Future *future = &job->task->future;
  Status status = job->outcome.status;
  if (status == STATUS_INTERRUPTED || status_is_cancelled(status) || run_is_superseded(job->run))
    return;
  future_drop_failures(future);
  if (job->outcome.again && !job->hidden)
    future_add_failure(future, failure_new(future, status, job->outcome.result, AS_HIDDEN));
  else if (job->outcome.again && is_own_error(job))
    hide_outcome(job, status);
}

/*
 * Whether a reader of the future, or the scope or the bulk call that has stopped the task, is yet
 * to look. A future that has lost an `anyOf` decides for itself which errors count.
 */
static bool will_be_looked_at(const Job *job) {
  const Future *future = &job->task->future;
  if (future->state & STATE_HAS_LOST) return true;
  if (future_is_done(future))
    return future_status(future) == STATUS_CANCELLED && future_cause(future) >= CAUSE_SCOPE_FAILURE;
  return !job->outcome.again && !(job->task->flags & TASK_DETACHED) && !job_is_periodic(job);
}

void hooks_place_errors(Job *job) {
  Task *task = job->task;
  bool retries = task->flags & TASK_LIMITED && task_limits(task)->retry.attempts > 1;
  if (retries) keep_last_attempt(job);
  if (!job->outcome.again && is_own_error(job) && task_is_done(task))
    hide_outcome(job, STATUS_CANCELLED);
  if (job->is_echo && !(task->flags & TASK_DETACHED) &&
      (task_is_done(task) || pool_state(task_pool(task)) >= POOL_STOP))
    future_excuse(&task->future);
  if (job->hidden && will_be_looked_at(job)) failure_attach_hidden(job, &task->future);
  for (HiddenError error; failure_take_hidden(job, &error); message_release(error.result)) {
    if (job->state)
      hooks_report(job->state, task, error.status, error.result);
    else
      native_report(task, job->run->worker->name, error.status, error.result);
  }
}

/* ---- Retry ---- */

typedef struct {
  const Job *job;
  bool says_yes;
  double seconds;
} RetryQuestion;

static const Retry *retry_of(const Job *job) { return &task_limits(job->task)->retry; }

/* Asks the user's `when` and `delay`, of which either may be missing. */
static int ask_retry_functions(lua_State *L) {
  enum { WHEN = 2, DELAY, FAILURE };
  RetryQuestion *question = lua_touserdata(L, 1);
  const Job *job = question->job;
  prelude_decode(L, job->context, message_in(retry_of(job)->functions));
  lua_settop(L, DELAY);
  decode_error(L, job->context, job->outcome.status, job->outcome.result);
  if (!lua_isnil(L, WHEN)) {
    lua_pushvalue(L, WHEN);
    lua_pushvalue(L, FAILURE);
    lua_call(L, 1, 1);
    if (!lua_toboolean(L, -1)) return 0;
  }
  if (!lua_isnil(L, DELAY)) {
    lua_settop(L, FAILURE);
    lua_pushinteger(L, (lua_Integer)task_extras(job->task)->failures + 1);
    lua_call(L, 2, 1);
    question->seconds = lua_tonumber(L, -1);
    if (lua_type(L, -1) != LUA_TNUMBER || isnan(question->seconds))
      raise_mistake(L, "retry.delay must return a number of seconds, and returned %s",
                    luaL_tolstring(L, -1, NULL));
  }
  question->says_yes = true;
  return 0;
}

/* From -1 to 1. In a simulation the seed chooses. */
static double random_spread(const Job *job) {
  Simulation *simulation = group_of(job->run->worker->pool)->simulation;
  uint64_t bits =
      simulation ? simulation_random(simulation) : (uint64_t)clock_real() ^ (uintptr_t)job->task;
  return (double)(bits * 0x9E3779B97F4A7C15U >> 11) / (double)(UINT64_C(1) << 52) - 1;
}

void retry_consider(Job *job) {
  const Retry *retry = retry_of(job);
  Status status = job->outcome.status;
  bool has_failed =
      status == STATUS_FAILED || status == STATUS_TIME_LIMIT || status == STATUS_MEMORY_LIMIT;
  RetryQuestion question = {
      job, !retry->functions,
      retry->delay ? retry->delay * pow(retry->factor, task_extras(job->task)->failures) : 0};
  job->outcome.again = run_is_superseded(job->run);
  if (job->outcome.again || !has_failed || task_is_done(job->task) ||
      pool_state(job->run->worker->pool) >= POOL_STOP)
    return;
  if (retry->functions) hooks_run(job->state, ask_retry_functions, &question);
  if (!question.says_yes) return;
  double seconds = fmin(question.seconds, retry->max_delay);
  if (retry->jitter && isfinite(seconds)) seconds *= 1 + retry->jitter * random_spread(job);
  job->outcome.again = true;
  job->run->retry_pause = nanos_from_seconds(fmin(seconds, retry->max_delay));
}

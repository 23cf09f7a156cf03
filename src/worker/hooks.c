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
  lua_pop(L, 1);
  if (state->is_initialised) debug_hook_restore(&job);
  job_leave(&job);
  overlay_forget(L, &job.arriving);
  ASSERT_PUSHED(L, 0);
  commands_after_job(&job);
  object_release(job.traceback);
  return job.outcome;
}

typedef struct {
  State *state;
  Status status;
  const Message *result;
  const char *check; /* if set, the text of a "check" error, in place of those two */
  Task *task;        /* whose error it is, or NULL */
} Report;

static void push_error(lua_State *L, const Report *report) {
  if (!report->check) {
    decode_error(L, report->state->context, report->status, report->result);
    return;
  }
  lua_pushstring(L, report->check);
  error_make(L, report->state->context, "check");
}

static int call_on_error(lua_State *L) {
  const Report *report = lua_touserdata(L, 1);
  hooks_push(L, report->state, HOOK_ERROR);
  push_error(L, report);
  if (report->task) handle_push(L, report->state->context, report->task);
  lua_call(L, 1 + (report->task != NULL), 0);
  return 0;
}

static int print_error(lua_State *L) {
  const Report *report = lua_touserdata(L, 1);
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

static void print_report(Report report) {
  Outcome outcome = hooks_protect(report.state, print_error, &report);
  if (outcome.status != STATUS_OK)
    embedding_report(report.state->blueprint->embedding, status_message(report.status));
  message_release(outcome.result);
}

static void deliver(Report report) {
  State *state = report.state;
  Outcome hook = {.status = STATUS_PENDING};
  if (state->hooks[HOOK_ERROR]) hook = hooks_protect(state, call_on_error, &report);
  if (hook.status != STATUS_OK) print_report(report);
  if (hook.status > STATUS_OK) print_report((Report){state, hook.status, hook.result, NULL, NULL});
  message_release(hook.result);
}

void hooks_report(State *state, Task *task, Status status, const Message *result) {
  deliver((Report){state, status, result, NULL, task});
}

void hooks_report_check(State *state, const char *text) {
  deliver((Report){state, STATUS_FAILED, NULL, text, NULL});
}

void hooks_run(State *state, lua_CFunction function, void *argument) {
  Outcome outcome = hooks_protect(state, function, argument);
  if (outcome.status != STATUS_OK) hooks_report(state, NULL, outcome.status, outcome.result);
  message_release(outcome.result);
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
      luaL_error(L, "retry.delay must return a number of seconds, and returned %s",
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
  if (!has_failed || task_is_done(job->task) || pool_state(job->run->worker->pool) >= POOL_STOP)
    return;
  if (retry->functions) hooks_run(job->state, ask_retry_functions, &question);
  if (!question.says_yes) return;
  double seconds = fmin(question.seconds, retry->max_delay);
  if (retry->jitter && isfinite(seconds)) seconds *= 1 + retry->jitter * random_spread(job);
  job->outcome.again = true;
  job->run->retry_pause = nanos_from_seconds(fmin(seconds, retry->max_delay));
}

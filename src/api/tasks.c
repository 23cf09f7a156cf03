/* Submitting from C. */
#include "api/api.h"
#include "binding/submit.h"
#include "runtime/interrupt.h"
#include "runtime/native.h"

#include <math.h>
#include <string.h>

/* A caller's options in the core's terms. It holds a reference to the name. */
typedef struct {
  Pool *pool;
  TaskOptions options;
  bool has_options;
  Nanos delay;
  unsigned flags;
  void (*release)(void *arg);
  Task *task;
  Verdict verdict;
} Submission;

static executors_status prepare(Submission *submission, executors_pool *pool,
                                const executors_task_options *given, executors_future **future) {
  executors_task_options options;
  bool is_readable = api_read_options(&options, sizeof options, given);
  *submission = (Submission){.pool = (Pool *)pool, .release = options.release};
  if (future) *future = NULL;
  if (!is_readable || !api_is_usable(pool)) return EXECUTORS_INVALID;
  if (isnan(options.priority) || isnan(options.time_limit) || isnan(options.delay) ||
      !(options.period >= 0))
    return api_fail(EXECUTORS_INVALID, "a task option is NaN, or the period is negative");
  bool is_scheduled = pool_schedules(submission->pool);
  if (!is_scheduled && (options.delay > 0 || options.period > 0))
    return api_fail(EXECUTORS_INVALID, "only a scheduled pool takes a delay or a period");
  Nanos limit = nanos_from_seconds(options.time_limit);
  submission->options = (TaskOptions){.priority = options.priority,
                                      .time_limit = limit == NEVER ? 0 : limit,
                                      .period = nanos_from_seconds(options.period),
                                      .fixed_rate = !options.fixed_delay,
                                      .skips_missed_runs = options.skip_missed_runs,
                                      .continues_on_error = options.continue_on_error};
  submission->has_options = given || is_scheduled;
  submission->delay = nanos_from_seconds(options.delay);
  submission->flags = (is_scheduled ? TASK_SCHEDULED : 0) | (future ? 0 : TASK_DETACHED);
  if (options.name && !(submission->options.name = blob_new(options.name, strlen(options.name))))
    return api_fail(EXECUTORS_NO_MEMORY, "not enough memory");
  return EXECUTORS_OK;
}

static bool try_submitting_again(void *argument, Wait *wait) {
  Submission *submission = argument;
  submission->verdict = wait_for_room(submission->pool, submission->task, wait);
  return submission->verdict != VERDICT_MUST_WAIT;
}

static executors_status run_in_c_caller(Task *task) {
  task_claim(task, NULL);
  Outcome outcome = native_run(task);
  message_release(task->values); /* the argument goes before the future is done */
  task->values = NULL;
  task_finish(task, outcome.status, outcome.result);
  return task->flags & TASK_DETACHED ? executors_future_status((executors_future *)task)
                                     : EXECUTORS_OK;
}

static executors_status follow_verdict_in_c(Submission *submission) {
  if (submission->verdict == VERDICT_MUST_WAIT) {
    executors_status status = api_repeat(try_submitting_again, submission, EXECUTORS_FOREVER);
    if (status != EXECUTORS_OK) return status;
  }
  switch (submission->verdict) {
  case VERDICT_ACCEPTED: return EXECUTORS_OK;
  case VERDICT_CALLER_RUNS: return run_in_c_caller(submission->task);
  case VERDICT_NO_MEMORY: return api_fail(EXECUTORS_NO_MEMORY, "not enough memory");
  case VERDICT_NO_THREAD: return api_fail(EXECUTORS_REJECTED, status_message(STATUS_NO_THREAD));
  case VERDICT_DEADLOCK: return api_fail(EXECUTORS_DEADLOCK, "every worker of the pool is waiting");
  default:
    return api_fail(EXECUTORS_REJECTED, pool_state(submission->pool) == POOL_RUNNING
                                            ? "the pool is full"
                                            : "the pool is shut down");
  }
}

static executors_status send_task(Submission *submission, executors_future **future) {
  Pool *pool = submission->pool;
  Task *task = submission->task;
  Worker *worker = worker_current();
  if (task->flags & TASK_SCHEDULED) task_extras(task)->due = clock_after(submission->delay);
  bool forks = worker && worker->pool == pool && pool_steals(pool);
  if (forks) pool_prepare_fork(worker, task);
  submission->verdict = forks ? pool_fork(worker, task) : pool_submit(pool, task);
  executors_status status = follow_verdict_in_c(submission);
  if (future && status == EXECUTORS_OK)
    *future = (executors_future *)task;
  else
    object_release(task);
  return status;
}

executors_status executors_submit(executors_pool *pool, executors_task task, void *arg,
                                  const executors_task_options *options,
                                  executors_future **future) {
  Submission submission;
  executors_status status = prepare(&submission, pool, options, future);
  if (status == EXECUTORS_OK && !task) status = api_fail(EXECUTORS_INVALID, "the task is NULL");
  if (status == EXECUTORS_OK)
    submission.task =
        native_new(submission.pool, task, arg, submission.release,
                   submission.has_options ? &submission.options : NULL, submission.flags);
  else if (submission.release)
    submission.release(arg);
  object_release(submission.options.name);
  if (status != EXECUTORS_OK) return status;
  return submission.task ? send_task(&submission, future)
                         : api_fail(EXECUTORS_NO_MEMORY, "not enough memory");
}

static int submit_values(lua_State *L) {
  Submission *submission = lua_touserdata(L, 1);
  Request request = {{submission->pool, NULL},
                     .first = 2,
                     .flags = submission->flags,
                     .deadline = NEVER,
                     .options = submission->has_options ? &submission->options : NULL,
                     .has_priority = submission->options.priority != 0,
                     .delay = submission->delay};
  if (submit_request(L, module_context(L), &request))
    submission->task = object_retain(handle_object(L, -1));
  return 0;
}

executors_status executors_submit_lua(lua_State *L, executors_pool *pool, int nargs,
                                      const executors_task_options *options,
                                      executors_future **future) {
  Submission submission;
  if (future) *future = NULL;
  if (nargs < 0 || nargs >= lua_gettop(L))
    return api_fail(EXECUTORS_INVALID,
                    "the stack does not hold a function and that many arguments");
  executors_status status = prepare(&submission, pool, options, future);
  if (status == EXECUTORS_OK)
    status = api_call(L, submit_values, &submission, nargs + 1, EXECUTORS_INVALID);
  else
    lua_pop(L, nargs + 1);
  object_release(submission.options.name);
  if (future) *future = (executors_future *)submission.task;
  return status;
}

int executors_interrupted(void) { return interrupt_notice(); }

/* Submitting from C. */
#include "api/api.h"
#include "binding/arguments.h"
#include "binding/submit.h"
#include "runtime/interrupt.h"
#include "runtime/native.h"
#include "runtime/outside.h"

#include <math.h>
#include <string.h>

/* A caller's options in the core's terms. It holds references to the name and the limits.
 */
typedef struct {
  Request request;
  TaskOptions options;
  void (*release)(void *arg);
  Task *task;
  Verdict verdict;
} Submission;

static const char *find_bad_option(const Pool *pool, const executors_task_options *options,
                                   unsigned flags) {
  const View *view = (View *)options->group;
  bool has_timing = options->delay > 0 || options->period > 0;
  if (isnan(options->delay)) return "bad `delay`: it is NaN";
  if (!(options->period >= 0)) return "bad `period`: it is negative or NaN";
  if (flags & TASK_FOR_HOST &&
      (has_timing || options->priority != 0 || options->time_limit != 0 || options->key))
    return "a task for the host takes no `priority`, `time_limit`, `delay`, `period` or `key`";
  if (has_timing && !pool_schedules(pool))
    return "only a scheduled pool takes a `delay` or a `period`";
  if (has_timing && options->after_count)
    return "bad `after`: it cannot go with a `delay` or a `period`";
  if (!view) return NULL;
  if (view->lease->pool != pool) return "bad `group`: it belongs to another pool";
  if (options->period > 0 && view->options.limits && view->options.limits->retry.attempts)
    return "bad `period`: a periodic task cannot be in a group that retries";
  return scope_is_closed(view->options.scope) ? "bad `group`: the scope has been closed" : NULL;
}

static executors_status read_inputs(Submission *submission, const executors_task_options *options) {
  submission->request.role = options->even_after_failure ? ROLE_OUTLASTS : ROLE_FOLLOWS;
  submission->request.after = (Future *const *)options->after;
  submission->options.input_count = (uint32_t)options->after_count;
  return api_check_futures(options->after, options->after_count, "after");
}

/* A task for the host has only the name and the scope of its group's options. */
static void inherit_options(Submission *submission, const View *view, unsigned flags) {
  TaskOptions *options = &submission->options;
  *options = flags & TASK_FOR_HOST
                 ? (TaskOptions){.name = view->options.name, .scope = view->options.scope}
                 : view->options;
  object_retain(options->name);
  object_retain(options->limits);
  submission->request.target.view = view;
  submission->request.has_priority = view->has_priority;
}

/* Whatever it returns, `discard_submission` must follow. */
static executors_status prepare(Submission *submission, executors_pool *handle,
                                const executors_task_options *given, executors_future **future,
                                unsigned flags) {
  static const executors_task_options DEFAULTS = {.size = sizeof DEFAULTS};
  executors_task_options copy;
  const executors_task_options *chosen = !given                       ? &DEFAULTS
                                         : given->size == sizeof copy ? given
                                                                      : &copy;
  Pool *pool = (Pool *)handle;
  Request *request = &submission->request;
  TaskOptions *options = &submission->options;
  bool is_readable = chosen != &copy || api_read_options(&copy, sizeof copy, given);
  *request = (Request){{pool, NULL}, .first = 2, .deadline = NEVER};
  *options = (TaskOptions){0};
  submission->release = chosen->release;
  submission->task = NULL;
  if (future) *future = NULL;
  if (!is_readable || !api_is_usable(pool)) return EXECUTORS_INVALID;
  const char *problem = find_bad_option(pool, chosen, flags);
  if (problem) return api_fail(EXECUTORS_INVALID, problem);
  if (chosen->group) inherit_options(submission, (View *)chosen->group, flags);
  SharedOptions shared = {chosen->name, chosen->priority, chosen->time_limit, chosen->key,
                          chosen->key_length};
  bool has_shared = shared.name || shared.priority != 0 || shared.time_limit != 0 || shared.key ||
                    shared.key_length;
  executors_status status = has_shared ? api_apply_options(options, shared, false) : EXECUTORS_OK;
  if (status == EXECUTORS_OK && chosen->after_count) status = read_inputs(submission, chosen);
  bool is_scheduled = pool_schedules(pool) && !chosen->after_count && !(flags & TASK_FOR_HOST);
  if (is_scheduled) {
    options->period = nanos_from_seconds(chosen->period);
    options->fixed_rate = !chosen->fixed_delay;
    options->skips_missed_runs |= chosen->skip_missed_runs != 0;
    options->continues_on_error |= chosen->continue_on_error != 0;
    request->delay = nanos_from_seconds(chosen->delay);
  }
  request->flags = flags | (is_scheduled ? TASK_SCHEDULED : 0) | (future ? 0 : TASK_DETACHED);
  request->has_priority |= chosen->priority != 0;
  request->options = submit_needs_options(request, options) ? options : NULL;
  return status;
}

static void discard_submission(const Submission *submission) {
  object_release(submission->options.name);
  object_release(submission->options.limits);
}

static bool try_submitting_again(void *argument, Wait *wait) {
  Submission *submission = argument;
  submission->verdict = wait_for_room(submission->request.target.pool, submission->task, wait);
  return submission->verdict != VERDICT_MUST_WAIT;
}

static executors_status run_in_c_caller(Task *task) {
  if (!task_claim(task, NULL)) return EXECUTORS_OK; /* its group has cancelled it */
  Outcome outcome = outside_run_native(task);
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
  case VERDICT_NO_MEMORY: return api_no_memory();
  case VERDICT_NO_THREAD: return api_fail(EXECUTORS_REJECTED, status_message(STATUS_NO_THREAD));
  case VERDICT_DEADLOCK: return api_fail(EXECUTORS_DEADLOCK, "every worker of the pool is waiting");
  default:
    return api_fail(EXECUTORS_REJECTED, pool_state(submission->request.target.pool) == POOL_RUNNING
                                            ? "the pool is full"
                                            : "the pool is shut down");
  }
}

/* A refusal that the submitter is told of is no failure of the task's scope. */
static executors_status send_task(Submission *submission, executors_future **future) {
  Pool *pool = submission->request.target.pool;
  Task *task = submission->task;
  Worker *worker = worker_current();
  bool forks =
      worker && worker->pool == pool && pool_steals(pool) && !(task->flags & TASK_FOR_HOST);
  submission->verdict = submit_send(&submission->request, task, forks ? worker : NULL);
  executors_status status = follow_verdict_in_c(submission);
  if (status != EXECUTORS_OK) future_settle(&task->future, STATUS_CANCELLED);
  if (future && status == EXECUTORS_OK)
    *future = (executors_future *)task;
  else
    object_release(task);
  return status;
}

static executors_status submit_native(executors_pool *pool, Native native,
                                      const executors_task_options *options,
                                      executors_future **future, unsigned flags) {
  Submission submission;
  const Request *request = &submission.request;
  executors_status status = prepare(&submission, pool, options, future, flags);
  if (status == EXECUTORS_OK && !native.function)
    status = api_fail(EXECUTORS_INVALID, "the task is NULL");
  if (status == EXECUTORS_OK) {
    submission.task = native_new(request->target.pool, native, submission.release, request->options,
                                 request->flags);
    status = submission.task ? send_task(&submission, future) : api_no_memory();
  } else if (submission.release) {
    submission.release(native.argument);
  }
  discard_submission(&submission);
  return status;
}

executors_status executors_submit(executors_pool *pool, executors_task task, void *arg,
                                  const executors_task_options *options,
                                  executors_future **future) {
  return submit_native(pool, (Native){.function = task, .argument = arg}, options, future, 0);
}

executors_status executors_submit_to_host(executors_pool *pool, executors_host_task task, void *arg,
                                          const executors_task_options *options,
                                          executors_future **future) {
  return submit_native(pool, (Native){.host_function = task, .argument = arg}, options, future,
                       TASK_FOR_HOST);
}

static int submit_values(lua_State *L) {
  Submission *submission = lua_touserdata(L, 1);
  if (!is_callable(L, 2))
    return luaL_error(L, "the task is a %s, and not a function or a callable table",
                      luaL_typename(L, 2));
  if (submit_request(L, module_context(L), &submission->request))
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
  executors_status status = prepare(&submission, pool, options, future, 0);
  if (status == EXECUTORS_OK)
    status = api_call(L, submit_values, &submission, nargs + 1, EXECUTORS_INVALID);
  else
    lua_pop(L, nargs + 1);
  discard_submission(&submission);
  if (future) *future = (executors_future *)submission.task;
  return status;
}

int executors_interrupted(void) { return interrupt_notice(); }

int executors_fail(const char *message) {
  native_set_failure(message);
  return -1;
}

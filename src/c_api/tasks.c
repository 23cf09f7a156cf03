/* Giving work to a pool from C. */
#include <math.h>
#include <string.h>

#include "c_api/api.h"
#include "driver/manual.h"
#include "driver/pools.h"
#include "lua_api/arguments.h"
#include "lua_api/submit.h"
#include "lua_api/view.h"
#include "worker/help.h"
#include "worker/interrupt.h"
#include "worker/native.h"

/* ---- Groups ---- */

/* A group is a view or a scope, as in Lua. */

static executors_status apply_key(Limits *limits, const char *bytes, size_t length) {
  Blob *key = length < SIZE_MAX / 2 ? blob_new(NULL, length + 1) : NULL;
  if (!key) return api_no_memory();
  memcpy(key->bytes, bytes, length);
  key->bytes[length] = STRING_KEY_SUFFIX[0];
  bool conflicts = limits_have_other_key(limits, key->bytes, key->size);
  limits_set_key(limits, key);
  return conflicts ? api_fail(EXECUTORS_INVALID,
                              "bad `key`: the group has another, and a task has only one")
                   : EXECUTORS_OK;
}

executors_status api_apply_options(TaskOptions *options, SharedOptions given,
                                   bool needs_own_limits) {
  if (isnan(given.priority)) return api_fail(EXECUTORS_INVALID, "bad `priority`: it is NaN");
  if (isnan(given.time_limit)) return api_fail(EXECUTORS_INVALID, "bad `time_limit`: it is NaN");
  if (given.key_length && !given.key)
    return api_fail(EXECUTORS_INVALID, "bad `key_length`: there is no `key`");
  if (given.priority != 0) options->priority = given.priority;
  Nanos limit = nanos_from_seconds(given.time_limit);
  if (limit) options->time_limit = limit == NEVER ? 0 : limit;
  if (given.name) {
    object_release(options->name);
    if (!(options->name = blob_new(given.name, strlen(given.name)))) return api_no_memory();
  }
  if (!given.key && !needs_own_limits) return EXECUTORS_OK;
  Limits *inherited = options->limits;
  options->limits = limits_new(inherited);
  object_release(inherited);
  if (!options->limits) return api_no_memory();
  if (!given.key) return EXECUTORS_OK;
  return apply_key(options->limits, given.key,
                   given.key_length ? given.key_length : strlen(given.key));
}

static const char *find_bad_field(const Pool *pool, const executors_group_options *options) {
  const View *parent = (View *)options->parent;
  if (parent && parent->lease->pool != pool) return "bad `parent`: it belongs to another pool";
  if (parent && scope_is_closed(parent->options.scope))
    return "bad `parent`: the scope has been closed";
  if (options->rate != 0 && !(options->rate >= 1e-9)) return "bad `rate`: it must be above zero";
  if (isnan(options->timeout)) return "bad `timeout`: it is NaN";
  return options->timeout != 0 && !options->scope ? "bad `timeout`: it needs `scope`" : NULL;
}

static bool make_scope(View *view, double timeout) {
  const Pool *pool = view->lease->pool;
  Nanos duration = timeout == 0 ? NEVER : nanos_from_seconds(timeout);
  TaskSet *owner = pools_are_all_manual() ? (TaskSet *)manual_turns_with(pool).owners[0] : NULL;
  bool is_timed = duration != NEVER && pool_state(pool) != POOL_TERMINATED;
  Future *timer = is_timed ? timer_after(group_of(pool), owner, duration) : NULL;
  if (is_timed && !timer) return false;
  view_make_scope(view, timer);
  object_release(timer);
  return true;
}

/* As in Lua, a task waits for its rate only once it has its place under max_concurrent. */
static executors_status set_up_group(View *view, const executors_group_options *given) {
  bool has_rate = given->rate != 0 && given->rate < EXECUTORS_FOREVER;
  SharedOptions shared = {given->name, given->priority, given->time_limit, given->key,
                          given->key_length};
  executors_status status =
      api_apply_options(&view->options, shared, has_rate || given->max_concurrent);
  if (status != EXECUTORS_OK) return status;
  view->has_priority |= given->priority != 0;
  Limits *limits = view->options.limits;
  bool has_failed =
      (has_rate && !limits_add_limiter(limits, 1, nanos_from_seconds(1 / given->rate))) ||
      (given->max_concurrent && !limits_add_limiter(limits, given->max_concurrent, 0)) ||
      (given->scope && !make_scope(view, given->timeout));
  return has_failed ? api_no_memory() : EXECUTORS_OK;
}

executors_status executors_group_new(executors_pool *pool, const executors_group_options *options,
                                     executors_group **group) {
  executors_group_options chosen;
  if (!group) return api_fail(EXECUTORS_INVALID, "there is nowhere to put the group");
  *group = NULL;
  if (!api_read_options(&chosen, sizeof chosen, options) || !api_is_usable(pool))
    return EXECUTORS_INVALID;
  const char *problem = find_bad_field((Pool *)pool, &chosen);
  if (problem) return api_fail(EXECUTORS_INVALID, problem);
  View *view = view_new((Target){(Pool *)pool, (View *)chosen.parent});
  executors_status status = view ? set_up_group(view, &chosen) : api_no_memory();
  if (status == EXECUTORS_OK)
    *group = (executors_group *)view;
  else
    object_release(view);
  return status;
}

executors_group *executors_group_retain(executors_group *group) { return object_retain(group); }

void executors_group_release(executors_group *group) { object_release(group); }

executors_status executors_group_cancel(executors_group *group, int interrupt, size_t *cancelled) {
  if (cancelled) *cancelled = 0;
  if (!api_is_usable(group)) return EXECUTORS_INVALID;
  ptrdiff_t count = task_set_cancel(((View *)group)->members, interrupt, CAUSE_CANCEL_ALL);
  if (cancelled && count > 0) *cancelled = (size_t)count;
  return count < 0 ? api_no_memory() : EXECUTORS_OK;
}

/* Begins with the newest future, since the others are mostly done by the time that it is. */
static executors_status await_each(Future *const *futures, size_t count, Nanos deadline) {
  executors_status status = EXECUTORS_OK;
  while (count-- > 0 && status == EXECUTORS_OK)
    if (!future_is_done(futures[count])) status = api_await(futures[count], deadline);
  return status;
}

static executors_status await_scope(TaskSet *scope, Nanos deadline) {
  for (Future *awaited;;) {
    if (!task_set_next_awaited(scope, &awaited)) return api_no_memory();
    if (!awaited) break;
    executors_status status = api_await(awaited, deadline);
    object_release(awaited);
    if (status != EXECUTORS_OK) return status;
  }
  ScopeOutcome outcome = scope_report(scope);
  return outcome.has_timed_out ? api_fail(EXECUTORS_TIMEOUT, "the scope timed out")
                               : api_status_of(outcome.status, outcome.result);
}

/*
 * The tasks may add others to the group meanwhile. Listing the members takes them out of the
 * workers' caches, so a plain wait first lets the newest end.
 */
static executors_status await_group(const View *view, double timeout, bool helps) {
  Nanos deadline;
  if (!api_is_usable(view) || !api_read_timeout(timeout, &deadline)) return EXECUTORS_INVALID;
  Future *newest = helps ? NULL : task_set_newest_light(view->members);
  executors_status status = await_each(&newest, newest != NULL, deadline);
  object_release(newest);
  for (bool is_idle = false; !is_idle && status == EXECUTORS_OK;) {
    unsigned additions = task_set_additions(view->members);
    FutureList *members = task_set_list(view->members);
    if (!members) return api_no_memory();
    is_idle = members->count == 0 && task_set_additions(view->members) == additions;
    status = (helps ? api_help : await_each)(members->items, members->count, deadline);
    object_release(members);
  }
  return view->is_scope && status == EXECUTORS_OK ? await_scope(view->options.scope, deadline)
                                                  : status;
}

executors_status executors_group_wait(executors_group *group, double timeout) {
  return await_group((View *)group, timeout, false);
}

executors_status executors_group_help(executors_group *group, double timeout) {
  return await_group((View *)group, timeout, true);
}

/* ---- Tasks ---- */

/* A caller's options in the core's terms. It holds the references of `options`. */
typedef struct {
  Request request;
  TaskOptions options;
  void (*release)(void *arg);
  Task *task;
  executors_status status; /* of waiting for room, or of a detached task that the caller has run */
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
  task_options_retain(options);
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
  task_options_release(&submission->options);
}

static bool wait_in_c(void *argument, Goal room) {
  return (((Submission *)argument)->status = api_wait(room, NEVER)) == EXECUTORS_OK;
}

static void run_in_c_caller(void *argument, Task *task) {
  Run run;
  if (!run_begin(&run, task, RUN_BY_CALLER, worker_current())) return; /* it has been cancelled */
  guest_run_native(&run, NULL);
  if (task->flags & TASK_DETACHED)
    ((Submission *)argument)->status = executors_future_status((executors_future *)task);
}

static executors_status explain_refusal(const Pool *pool, Verdict verdict) {
  if (verdict == VERDICT_NO_MEMORY) return api_no_memory();
  return api_fail(EXECUTORS_REJECTED, verdict == VERDICT_NO_THREAD
                                          ? status_message(STATUS_NO_THREAD)
                                      : pool_state(pool) == POOL_RUNNING ? "the pool is full"
                                                                         : "the pool is shut down");
}

static executors_status send_task(Submission *submission, executors_future **future) {
  static const Submitter C_SUBMITTER = {NULL, wait_in_c, run_in_c_caller};
  Pool *pool = submission->request.target.pool;
  Task *task = submission->task;
  Worker *worker = worker_current();
  bool forks =
      worker && worker->pool == pool && pool_steals(pool) && !(task->flags & TASK_FOR_HOST);
  Offer offer = {task, .verdict = submit_send(&submission->request, task, forks ? worker : NULL)};
  submission->status = EXECUTORS_OK;
  OfferResult result = offer.verdict == VERDICT_ACCEPTED
                           ? OFFER_TAKEN
                           : offer_resolve(&offer, &C_SUBMITTER, submission);
  executors_status status =
      result == OFFER_REFUSED ? explain_refusal(pool, offer.verdict) : submission->status;
  if (result != OFFER_TAKEN) offer_settle(task, true);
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
  if (status == EXECUTORS_OK && submission.release)
    status = api_fail(EXECUTORS_INVALID, "bad `release`: only a C task has an argument to release");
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

/* ---- Loops ---- */

executors_status executors_parallel_for(executors_pool *pool, size_t begin, size_t end,
                                        executors_slice slice, void *arg,
                                        const executors_loop_options *options) {
  executors_loop_options chosen;
  if (!api_read_options(&chosen, sizeof chosen, options) || !api_is_usable(pool))
    return EXECUTORS_INVALID;
  if (!slice) return api_fail(EXECUTORS_INVALID, "the slice's function is NULL");
  if (begin >= end) return EXECUTORS_OK;
  LoopPlan plan = {begin, end, chosen.grain ? chosen.grain : 1, chosen.lanes, slice, arg, NULL};
  if (chosen.name && !(plan.name = blob_new(chosen.name, strlen(chosen.name))))
    return api_no_memory();
  Outcome outcome = loop_run((Pool *)pool, &plan);
  executors_status status =
      api_status_of(outcome.status, outcome.status == STATUS_FAILED ? outcome.result : NULL);
  message_release(outcome.result);
  object_release(plan.name);
  return status;
}

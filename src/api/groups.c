/* Groups for C, which are Lua's views and scopes; and the options that they share with tasks. */
#include "api/api.h"
#include "binding/view.h"
#include "binding/view_limits.h"
#include "driver/manual.h"
#include "driver/pools.h"
#include "driver/timer.h"

#include <math.h>
#include <string.h>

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
  CompletionQueue *owner =
      pools_are_all_manual() ? (CompletionQueue *)manual_turns_with(pool).owners[0] : NULL;
  bool is_timed = duration != NEVER && pool_state(pool) != POOL_TERMINATED;
  Future *timer = is_timed ? timer_after(group_of(pool), owner, duration) : NULL;
  bool is_made = (timer || !is_timed) && view_make_scope(view, timer);
  if (timer && !is_made) future_cancel(timer, false);
  object_release(timer);
  return is_made;
}

/* A task takes its place among the concurrent ones first, as in Lua. */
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
  ptrdiff_t count = future_list_cancel(view_members((View *)group), interrupt);
  if (cancelled && count > 0) *cancelled = (size_t)count;
  return count < 0 ? api_no_memory() : EXECUTORS_OK;
}

/* From the newest, after which the others are mostly done. */
static executors_status await_each(Future *const *futures, size_t count, Nanos deadline) {
  executors_status status = EXECUTORS_OK;
  while (count-- > 0 && status == EXECUTORS_OK)
    if (!future_is_done(futures[count])) status = api_await(futures[count], deadline);
  return status;
}

static executors_status await_scope(Scope *scope, Nanos deadline) {
  for (Future *awaited;;) {
    if (!scope_next_awaited(scope, &awaited)) return api_no_memory();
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
  Future *newest = helps ? NULL : roster_newest(&((View *)view)->c_tasks);
  executors_status status = await_each(&newest, newest != NULL, deadline);
  object_release(newest);
  for (bool is_idle = false; !is_idle && status == EXECUTORS_OK;) {
    unsigned additions = view->additions;
    FutureList *members = view_members(view);
    if (!members) return api_no_memory();
    is_idle = members->count == 0 && view->additions == additions;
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

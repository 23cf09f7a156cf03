/* Futures and promises for C. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "c_api/api.h"
#include "futures/derived.h"
#include "lua_api/arguments.h"
#include "values/decode.h"
#include "values/encode.h"
#include "worker/help.h"
#include "worker/interrupt.h"
#include "worker/reports.h"
#include "worker/task.h"

/* ---- Futures ---- */

executors_future *executors_future_retain(executors_future *future) {
  return object_retain(future);
}
void executors_future_release(executors_future *future) { object_release(future); }

static executors_status public_status(Status status) {
  static const executors_status STATUSES[] = {[STATUS_PENDING] = EXECUTORS_PENDING,
                                              [STATUS_RUNNING] = EXECUTORS_RUNNING,
                                              [STATUS_OK] = EXECUTORS_OK,
                                              [STATUS_FAILED] = EXECUTORS_FAILED,
                                              [STATUS_INTERRUPTED] = EXECUTORS_INTERRUPTED,
                                              [STATUS_TIME_LIMIT] = EXECUTORS_TIME_LIMIT,
                                              [STATUS_MEMORY_LIMIT] = EXECUTORS_MEMORY_LIMIT,
                                              [STATUS_TRANSFER] = EXECUTORS_TRANSFER,
                                              [STATUS_REJECTED] = EXECUTORS_REJECTED,
                                              [STATUS_NO_MEMORY] = EXECUTORS_NO_MEMORY,
                                              [STATUS_NO_THREAD] = EXECUTORS_REJECTED,
                                              [STATUS_NO_WATCHDOG] = EXECUTORS_REJECTED};
  return status_is_cancelled(status) ? EXECUTORS_CANCELLED : STATUSES[status];
}

executors_status api_status_of(Status status, const Message *result) {
  if (status <= STATUS_OK) return public_status(status);
  size_t length;
  const char *text = status_is_cancelled(status) ? NULL : decode_text(result, &length);
  return text ? api_fail_with(public_status(status), text, length)
              : api_fail(public_status(status), status_message(status));
}

executors_status executors_future_status(executors_future *future) {
  if (!api_is_usable(future)) return EXECUTORS_INVALID;
  Status status = task_shown_status((Future *)future);
  if (status_is_failure(status)) future_excuse((Future *)future);
  if (status == STATUS_CANCELLED)
    return api_fail(EXECUTORS_CANCELLED, future_message((Future *)future));
  return api_status_of(status, status > STATUS_OK ? future_result((Future *)future) : NULL);
}

size_t executors_future_traceback(executors_future *future, char *text, size_t size) {
  size_t length = 0;
  bool has_failed = api_is_usable(future) && future_status((Future *)future) > STATUS_OK;
  const char *found =
      has_failed ? decode_traceback(future_result((Future *)future), &length) : NULL;
  if (!found) length = 0;
  if (!text || size == 0) return length;
  size_t kept = length < size ? length : size - 1;
  if (kept > 0) memcpy(text, found, kept);
  text[kept] = '\0';
  return length;
}

executors_status api_await(Future *future, Nanos deadline) {
  return api_wait(goal_future(future), deadline);
}

executors_status executors_wait(executors_future *future, double timeout) {
  Nanos deadline;
  if (!api_is_usable(future) || !api_read_timeout(timeout, &deadline)) return EXECUTORS_INVALID;
  return api_await((Future *)future, deadline);
}

typedef struct {
  Future *const *futures;
  size_t count;
} HelpedFutures;

static bool should_help_again(void *argument, bool has_changed) {
  const HelpedFutures *helped = argument;
  return interrupt_notice() || (has_changed && help_is_possible(helped->futures, helped->count));
}

/* The search does not know that this waiter could run a queued task itself. */
executors_status api_help(Future *const *futures, size_t count, Nanos deadline) {
  HelpedFutures helped = {futures, count};
  for (Future *next;;) {
    WaitPlan plan = {
        .deadline = deadline, .must_stop = should_help_again, .stop_argument = &helped};
    if (!help_once(futures, count, deadline, &next, &plan.change_pause)) return api_no_memory();
    if (!next) return EXECUTORS_OK;
    plan.goal = goal_future(next);
    executors_status status = api_wait_as(&plan);
    object_release(next);
    if (status == EXECUTORS_DEADLOCK && help_is_possible(futures, count)) continue;
    if (status != EXECUTORS_OK && status != EXECUTORS_PENDING) return status;
  }
}

executors_status executors_help(executors_future *future, double timeout) {
  Nanos deadline;
  if (!api_is_usable(future) || !api_read_timeout(timeout, &deadline)) return EXECUTORS_INVALID;
  return api_help(&(Future *){(Future *)future}, 1, deadline);
}

static int push_results(lua_State *L) {
  return decode_outcome(L, module_context(L), lua_touserdata(L, 1));
}

executors_status executors_get(lua_State *L, executors_future *future, double timeout,
                               int *nresults) {
  int top = lua_gettop(L);
  Nanos deadline;
  const Context *context = lua_checkstack(L, 1) ? context_find(L) : NULL;
  executors_status status = EXECUTORS_INVALID;
  if (api_is_usable(future) && api_read_timeout(timeout, &deadline)) {
    Mailbox *mailbox = context && deadline == NEVER ? context_mailbox(context) : NULL;
    status = api_wait_as(&(WaitPlan){goal_future((Future *)future), deadline, .mailbox = mailbox});
  }

  if (status == EXECUTORS_OK) status = executors_future_status(future);
  if (status == EXECUTORS_OK) status = api_call(L, push_results, future, 0, EXECUTORS_TRANSFER);
  if (nresults) *nresults = lua_gettop(L) - top;
  return status;
}

int executors_cancel(executors_future *future, int interrupt) {
  return api_is_usable(future) && future_cancel((Future *)future, interrupt);
}

int executors_set_priority(executors_future *future, double priority) {
  Task *task = api_is_usable(future) ? task_of((Future *)future) : NULL;
  if (isnan(priority)) api_fail(EXECUTORS_INVALID, "a priority cannot be NaN");
  return task && !isnan(priority) && task_set_priority(task, priority);
}

executors_status api_check_futures(executors_future *const *futures, size_t count,
                                   const char *field) {
  char text[128];
  size_t usable = 0;
  while (futures && count <= MOST_INPUTS && usable < count && api_is_usable(futures[usable]))
    usable++;
  if (usable == count) return EXECUTORS_OK;
  if (futures && count <= MOST_INPUTS)
    snprintf(text, sizeof text, "bad `%s[%zu]`: %.80s", field, usable, executors_last_error());
  else
    snprintf(text, sizeof text, "bad `%s`: it is NULL, or has over %zu futures", field,
             MOST_INPUTS);
  return api_fail(EXECUTORS_INVALID, text);
}

executors_status executors_all_of(executors_future *const *futures, size_t count,
                                  executors_future **all) {
  if (!all) return api_fail(EXECUTORS_INVALID, "there is nowhere to put the future");
  *all = NULL;
  if (api_check_futures(futures, count, "futures") != EXECUTORS_OK) return EXECUTORS_INVALID;
  FutureList *inputs = future_list_new(count);
  if (!inputs) return api_no_memory();
  for (size_t i = 0; i < count; i++) inputs->items[inputs->count++] = object_retain(futures[i]);
  Draft results = encode_first_results(inputs);
  *all = (executors_future *)derive_all(inputs, gather_model(inputs), &results);
  object_release(inputs);
  return *all ? EXECUTORS_OK : api_no_memory();
}

/* ---- Promises ---- */

executors_status executors_promise_new(executors_promise **promise, executors_future **future) {
  if (future) *future = NULL;
  if (!promise) return api_fail(EXECUTORS_INVALID, "there is nowhere to put the promise");
  blocking_expect_strangers();
  reports_begin();
  if (!(*promise = (executors_promise *)promise_new(NULL))) return api_no_memory();
  if (future) *future = executors_promise_future(*promise);
  return EXECUTORS_OK;
}

executors_promise *executors_promise_retain(executors_promise *promise) {
  return object_retain(promise);
}

void executors_promise_release(executors_promise *promise) { object_release(promise); }

executors_future *executors_promise_future(executors_promise *promise) {
  return api_is_usable(promise) ? object_retain(((Promise *)promise)->future) : NULL;
}

static executors_status settling_status(const Future *future, bool has_settled) {
  if (has_settled) return EXECUTORS_OK;
  return status_is_cancelled(future_status(future))
             ? api_fail(EXECUTORS_CANCELLED, "the promise's future has been cancelled")
             : api_fail(EXECUTORS_INVALID, "the promise has been settled already");
}

executors_status executors_promise_complete(executors_promise *promise) {
  if (!api_is_usable(promise)) return EXECUTORS_INVALID;
  Future *future = ((Promise *)promise)->future;
  return settling_status(future, future_complete(future, STATUS_OK, NULL));
}

executors_status executors_promise_fail(executors_promise *promise, const char *message) {
  if (!api_is_usable(promise)) return EXECUTORS_INVALID;
  Future *future = ((Promise *)promise)->future;
  return settling_status(
      future, future_complete(future, STATUS_FAILED, message ? encode_text(message) : NULL));
}

typedef struct {
  Future *future;
  bool has_settled;
} Settling;

static int settle_with_values(lua_State *L) {
  Settling *settling = lua_touserdata(L, 1);
  settling->has_settled = promise_succeed(L, module_context(L), settling->future);
  return 0;
}

executors_status executors_promise_complete_lua(lua_State *L, executors_promise *promise,
                                                int nresults) {
  if (nresults < 0 || nresults > lua_gettop(L))
    return api_fail(EXECUTORS_INVALID, "the stack does not hold that many results");
  if (!api_is_usable(promise)) {
    lua_pop(L, nresults);
    return EXECUTORS_INVALID;
  }
  Settling settling = {((Promise *)promise)->future, false};
  executors_status status = api_call(L, settle_with_values, &settling, nresults, EXECUTORS_INVALID);
  return status == EXECUTORS_OK ? settling_status(settling.future, settling.has_settled) : status;
}

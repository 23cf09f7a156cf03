/* Futures for C. */
#include "api/api.h"
#include "runtime/interrupt.h"
#include "transfer/decode.h"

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

executors_status executors_future_status(executors_future *future) {
  if (!api_is_usable(future)) return EXECUTORS_INVALID;
  Status status = task_shown_status((Future *)future);
  if (status <= STATUS_OK) return public_status(status);
  size_t length;
  const char *text =
      status_is_cancelled(status) ? NULL : decode_text(future_result((Future *)future), &length);
  return text ? api_fail_with(public_status(status), text, length)
              : api_fail(public_status(status), status_message(status));
}

typedef struct {
  Future *future;
  FutureWait result;
} Waiting;

static bool try_waiting_for_future(void *argument, Wait *wait) {
  Waiting *waiting = argument;
  Future *future = waiting->future;
  if (wait) blocking_help(future, wait->until);
  bool needs_this_worker =
      wait && wait->untimed && !future_is_done(future) && blocking_runs_here(future);
  waiting->result = needs_this_worker ? FUTURE_NEEDS_WORKER : wait_for_future(future, wait);
  return waiting->result != FUTURE_PENDING;
}

executors_status executors_wait(executors_future *future, double timeout) {
  if (!api_is_usable(future)) return EXECUTORS_INVALID;
  Waiting waiting = {(Future *)future, FUTURE_PENDING};
  executors_status status = api_repeat(try_waiting_for_future, &waiting, timeout);
  if (waiting.result == FUTURE_IN_CIRCLE) return api_fail(EXECUTORS_DEADLOCK, CIRCLE_MESSAGE);
  if (waiting.result != FUTURE_NEEDS_WORKER) return status;
  return api_fail(EXECUTORS_DEADLOCK,
                  "the awaited task needs a worker, and all of them are waiting");
}

static int push_results(lua_State *L) {
  return decode_outcome(L, module_context(L), lua_touserdata(L, 1));
}

executors_status executors_get(lua_State *L, executors_future *future, double timeout,
                               int *nresults) {
  int top = lua_gettop(L);
  executors_status status = executors_wait(future, timeout);
  if (status == EXECUTORS_OK) status = executors_future_status(future);
  if (status == EXECUTORS_OK) status = api_call(L, push_results, future, 0, EXECUTORS_TRANSFER);
  if (nresults) *nresults = lua_gettop(L) - top;
  return status;
}

int executors_cancel(executors_future *future, int interrupt) {
  return api_is_usable(future) && future_cancel((Future *)future, interrupt);
}

/* Promises for C. */
#include "api/api.h"
#include "binding/binding.h"
#include "binding/promise.h"
#include "transfer/encode.h"

executors_status executors_promise_new(executors_promise **promise, executors_future **future) {
  if (future) *future = NULL;
  if (!promise) return api_fail(EXECUTORS_INVALID, "there is nowhere to put the promise");
  if (!(*promise = (executors_promise *)promise_new())) return api_no_memory();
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

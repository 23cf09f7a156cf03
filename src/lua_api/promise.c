#include "lua_api/arguments.h"

#include "driver/pools.h"
#include "lua_api/plan.h"
#include "values/encode.h"
#include "worker/failure.h"

/* Who hears of a failure that nobody reads: in a worker its pool's `onError`, and else the host. */
static Object *owner_in(const Context *context) {
  return context->own_pool ? &context->own_pool->object : (Object *)context->embedding;
}

static int new_promise(lua_State *L) {
  Handle *handle = handle_new(L, context_of(L), KIND_PROMISE);
  const Promise *promise = handle_fill(L, handle, promise_new(owner_in(context_of(L))));
  TaskSet *promised = virtual_current() ? context_group(L, context_of(L))->promised : NULL;
  if (promised && !task_set_add(promised, promise->future, JOIN_PLAINLY)) return raise_no_memory(L);
  handle_intern(L, context_of(L));
  return 1;
}

static Future *future_of_promise(lua_State *L) {
  return ((Promise *)handle_check(L, context_of(L), 1, KIND_PROMISE))->future;
}

static int get_promised_future(lua_State *L) {
  handle_push(L, context_of(L), future_of_promise(L));
  return 1;
}

bool promise_succeed(lua_State *L, Context *context, Future *future) {
  Message *result = encode_message(L, context, 2, lua_gettop(L) - 1,
                                   &(Roots){.noun = RESULT_ROOTS.noun, .promised = future});
  return future_complete(future, STATUS_OK, result);
}

static bool succeed(lua_State *L, Future *future) {
  return promise_succeed(L, context_of(L), future);
}

/* The future fails as if a task had raised the value at index 2. */
static bool fail_with(lua_State *L, Future *future) {
  Job job = {.context = context_of(L), .phase = PHASE_RUNNING, .promised = future};
  lua_pushvalue(L, 2);
  failure_note_error(L, &job);
  object_release(job.traceback);
  job.traceback = NULL;
  failure_record(L, &job, LUA_ERRRUN);
  if (!future_is_done(future)) failure_attach_hidden(&job, future);
  for (HiddenError error; failure_take_hidden(&job, &error);) message_release(error.result);
  return future_complete(future, job.outcome.status, job.outcome.result);
}

/* An allOf may now be left with only deadlocked inputs, so its waiter searches again. */
static int settle_promise(lua_State *L, bool (*settle_future)(lua_State *L, Future *future)) {
  lua_pushboolean(L, settle_future(L, future_of_promise(L)));
  Context *context = context_of(L);
  context->open_promises -= context->open_promises > 0 && lua_toboolean(L, -1);
  if (context->group && !object_is_stale(context->group)) event_signal(&context->group->changes);
  return 1;
}

static int complete_promise(lua_State *L) { return settle_promise(L, succeed); }

static int fail_promise(lua_State *L) {
  handle_check_anywhere(L, context_of(L), 1, KIND_PROMISE);
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "an error value expected");
  return settle_promise(L, fail_with);
}

static int settled_future(lua_State *L, bool (*settle_future)(lua_State *L, Future *future)) {
  luaL_checkstack(L, LUA_MINSTACK, "too many results");
  Handle *handle = handle_new(L, context_of(L), KIND_FUTURE);
  Future *future = handle_fill(L, handle, future_new_plain(owner_in(context_of(L))));
  handle_intern(L, context_of(L));
  lua_insert(L, 1);
  settle_future(L, future);
  lua_settop(L, 1);
  return 1;
}

static int completed_future(lua_State *L) { return settled_future(L, succeed); }

static int failed_future(lua_State *L) {
  luaL_argcheck(L, !lua_isnoneornil(L, 1), 1, "an error value expected");
  return settled_future(L, fail_with);
}

int push_future_of_call(lua_State *L) {
  bool has_returned = context_try(L, context_of(L), lua_gettop(L) - 1, LUA_MULTRET);
  return settled_future(L, has_returned ? succeed : fail_with);
}

Future *push_delay(lua_State *L, Context *context, Nanos duration) {
  PoolGroup *group = context_group(L, context);
  TaskSet *owner = pools_are_all_manual() ? plan_owner_of_manual_pools(L, context) : NULL;
  Handle *handle = handle_new(L, context, KIND_FUTURE);
  Future *timer = handle_fill(L, handle, timer_after(group, owner, duration));
  handle_intern(L, context);
  return timer;
}

static int delay_future(lua_State *L) {
  push_delay(L, context_of(L), check_duration(L, context_of(L), 1));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg PROMISE_METHODS[] = {{"getFuture", get_promised_future},
                                                      {"complete", complete_promise},
                                                      {"fail", fail_promise},
                                                      {0}};

INTERNAL_VARIABLE const luaL_Reg PROMISE_FUNCTIONS[] = {{"newPromise", new_promise},
                                                        {"completedFuture", completed_future},
                                                        {"failedFuture", failed_future},
                                                        {"delay", delay_future},
                                                        {0}};

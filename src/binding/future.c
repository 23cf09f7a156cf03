/* A future's methods, and allOf and anyOf. */
#include "binding/arguments.h"
#include "binding/rejection.h"
#include "binding/submit.h"
#include "future/compose.h"
#include "runtime/blocking.h"
#include "scheduler/continuation.h"
#include "transfer/decode.h"
#include "transfer/encode.h"

static Future *check_future(lua_State *L) { return handle_check(L, context_of(L), 1, KIND_FUTURE); }

static int push_outcome(lua_State *L, Context *context, const Future *future) {
  pacing_look(L, &context->pacing);
  int count = decode_outcome(L, context, future);
  if (future_status(future) == STATUS_OK) return count;
  if (future_status(future) != STATUS_FAILED) error_locate(L);
  return lua_error(L);
}

/* Leaves the future and its deadline on the stack, where they outlast a suspension. */
static void prepare_wait(lua_State *L) {
  Nanos deadline = check_deadline(L, context_of(L), 2, NEVER);
  lua_settop(L, 1);
  keep_deadline(L, deadline);
}

static bool await(lua_State *L, lua_KFunction retry) {
  return blocking_await(L, context_of(L), handle_object(L, 1), kept_deadline(L), retry);
}

static int finish_get(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  if (await(L, finish_get)) return push_outcome(L, context_of(L), handle_object(L, 1));
  return error_raise(L, context_of(L), "timeout", "timed out waiting for the task");
}

static int get_untimed(lua_State *L, int status, lua_KContext unused) {
  Context *context = context_of(L);
  Future *future =
      status == LUA_OK ? handle_check(L, context, 1, KIND_FUTURE) : handle_object(L, 1);
  (void)unused;
  blocking_await(L, context, future, NEVER, get_untimed);
  return push_outcome(L, context, future);
}

static int get_results(lua_State *L) {
  if (lua_gettop(L) == 1) return get_untimed(L, LUA_OK, 0);
  check_future(L);
  prepare_wait(L);
  return finish_get(L, LUA_OK, 0);
}

static int finish_wait(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  lua_pushboolean(L, await(L, finish_wait));
  return 1;
}

static int wait_until_done(lua_State *L) {
  check_future(L);
  prepare_wait(L);
  return finish_wait(L, LUA_OK, 0);
}

static int cancel(lua_State *L) {
  Future *future = check_future(L);
  lua_pushboolean(L, future_cancel(future, check_optional_boolean(L, 2)));
  return 1;
}

static int is_done(lua_State *L) {
  lua_pushboolean(L, future_is_done(check_future(L)));
  return 1;
}

static int is_cancelled(lua_State *L) {
  lua_pushboolean(L, status_is_cancelled(future_status(check_future(L))));
  return 1;
}

static int get_future_state(lua_State *L) {
  lua_pushstring(L, status_state(task_shown_status(check_future(L))));
  return 1;
}

static int get_future_name(lua_State *L) {
  const Blob *name = task_options(task_of(check_future(L)))->name;
  if (name)
    lua_pushlstring(L, name->bytes, name->size);
  else
    lua_pushnil(L);
  return 1;
}

static int get_delay(lua_State *L) {
  const Task *task = task_of(check_future(L));
  Nanos delay = task && task->flags & TASK_SCHEDULED ? task_extras(task)->due - clock_now() : 0;
  lua_pushnumber(L, nanos_to_seconds(delay) / check_last_unit(L, context_of(L), 2));
  return 1;
}

static int continue_with(lua_State *L, unsigned flags) {
  Context *context = context_of(L);
  Future *input = check_future(L);
  check_callable(L, 2);
  lua_settop(L, 2);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Pool *pool = box->object = future_home(input);
  if (!pool) return luaL_error(L, "the future of an empty allOf has no pool to run a function on");
  lua_insert(L, 2);
  Request request = {{pool, NULL}, .first = 3, .flags = flags};
  Task *task = submit_make_future(L, context, &request, &(TaskOptions){0});
  if (!continuation_start(task, input)) return rejection_raise(L, context, pool, VERDICT_SHUT_DOWN);
  return 1;
}

static int then_apply(lua_State *L) { return continue_with(L, 0); }
static int exceptionally(lua_State *L) { return continue_with(L, TASK_RECOVERS); }

static int describe_future(lua_State *L) {
  Future *future = handle_check_anywhere(L, context_of(L), 1, KIND_FUTURE);
  const Blob *name = task_options(task_of(future))->name;
  lua_pushfstring(L, "executors.Future (%s%s%s): %p", name ? name->bytes : "", name ? ", " : "",
                  status_state(task_shown_status(future)), (const void *)future);
  return 1;
}

/* Pushes a box with the futures of the list at index 1. */
static FutureList *check_futures(lua_State *L, Context *context) {
  luaL_argexpected(L, lua_istable(L, 1), 1, "list of futures");
  luaL_argcheck(L, !lacks_list_part(L, 1), 1,
                "list of futures expected, got a table with keys and no list part");
  lua_Integer count = luaL_len(L, 1);
  luaL_argcheck(L, count >= 0 && (lua_Unsigned)count <= MESSAGE_MAX_OBJECTS, 1, "too many futures");
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  FutureList *list = handle_fill(L, box, future_list_new((size_t)count));
  for (lua_Integer i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_geti(L, 1, i);
    Future *future = handle_test(L, context, -1, KIND_FUTURE);
    if (!future)
      luaL_argerror(L, 1,
                    lua_pushfstring(L, "item %I is a %s, not a future", i, luaL_typename(L, -1)));
    list->items[list->count++] = object_retain(future);
  }
  return list;
}

static int gather_futures(lua_State *L, bool wants_all) {
  Context *context = context_of(L);
  const FutureList *inputs = check_futures(L, context);
  lua_toclose(L, -1);
  luaL_argcheck(L, wants_all || inputs->count > 0, 1, "the list of futures is empty");
  Handle *handle = handle_new(L, context, KIND_FUTURE);
  Draft results = wants_all ? encode_first_results(inputs) : (Draft){0};
  handle_fill(L, handle, compose_gather(inputs, wants_all ? &results : NULL));
  handle_intern(L, context);
  return 1;
}

static int all_of(lua_State *L) { return gather_futures(L, true); }
static int any_of(lua_State *L) { return gather_futures(L, false); }

INTERNAL_VARIABLE const luaL_Reg FUTURE_METHODS[] = {{"get", get_results},
                                                     {"wait", wait_until_done},
                                                     {"cancel", cancel},
                                                     {"isDone", is_done},
                                                     {"isCancelled", is_cancelled},
                                                     {"getState", get_future_state},
                                                     {"getName", get_future_name},
                                                     {"getDelay", get_delay},
                                                     {"thenApply", then_apply},
                                                     {"exceptionally", exceptionally},
                                                     {0}};

INTERNAL_VARIABLE const luaL_Reg FUTURE_METAMETHODS[] = {{"__tostring", describe_future}, {0}};
INTERNAL_VARIABLE const luaL_Reg FUTURE_FUNCTIONS[] = {{"allOf", all_of}, {"anyOf", any_of}, {0}};

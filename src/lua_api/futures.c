/* The methods of a future, and the functions that combine futures. */
#include "futures/derived.h"
#include "lua_api/arguments.h"
#include "lua_api/submit.h"
#include "scheduler/submit.h"
#include "values/decode.h"
#include "values/encode.h"
#include "worker/blocking.h"
#include "worker/dump.h"
#include "worker/failure.h"

/* ---- Future ---- */

static Future *check_future(lua_State *L) { return handle_check(L, context_of(L), 1, KIND_FUTURE); }

/* Pushes the traceback that a cancelled task has left, or nil. */
static void push_stop_note(lua_State *L, Context *context, Task *task) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Message *note = task_share_stop(task);
  box->object = note ? message_box(note) : NULL;
  if (!note || decode(L, context, note) < 2) lua_pushnil(L);
}

/* A task that has yet to notice its cancellation is still where it was. Pushes the error again. */
static void add_traceback(lua_State *L, Context *context, Task *task) {
  int error = lua_gettop(L);
  unsigned state = task->future.state;
  lua_pushnil(L);
  if (!(state & STATE_HAS_STOP_NOTE) && state >> STATE_INTERRUPT_SHIFT)
    dump_push_traceback(L, context, task);
  if (task->future.state & STATE_HAS_STOP_NOTE) push_stop_note(L, context, task);
  lua_setfield(L, error, "traceback");
  lua_pushvalue(L, error);
}

/* Pushes the error of a future that has not succeeded. */
static void push_failure_of(lua_State *L, Context *context, Future *future) {
  failure_read_outcome(L, context, future);
  if (future_status(future) == STATUS_CANCELLED && task_of(future))
    add_traceback(L, context, task_of(future));
}

static int push_outcome(lua_State *L, Context *context, Future *future) {
  pacing_look(L, &context->pacing);
  if (future_status(future) == STATUS_OK) return decode_outcome(L, context, future);
  push_failure_of(L, context, future);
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

static int get_now(lua_State *L) {
  Future *future = check_future(L);
  lua_settop(L, 2);
  return future_is_done(future) ? push_outcome(L, context_of(L), future) : 1;
}

static int result_now(lua_State *L) {
  Future *future = check_future(L);
  Status status = task_shown_status(future);
  if (status == STATUS_OK) return push_outcome(L, context_of(L), future);
  return raise_mistake(
      L, "resultNow needs a future that has succeeded, and this one's state is \"%s\"",
      status_state(status));
}

static int exception_now(lua_State *L) {
  Future *future = check_future(L);
  Status status = task_shown_status(future);
  if (status <= STATUS_OK || status_is_cancelled(status))
    return raise_mistake(
        L, "exceptionNow needs a future that has failed, and this one's state is \"%s\"",
        status_state(status));
  push_failure_of(L, context_of(L), future);
  return 1;
}

static int set_priority(lua_State *L) {
  Task *task = task_of(check_future(L));
  double priority = check_amount(L, 2);
  lua_pushboolean(L, task && task_set_priority(task, priority));
  return 1;
}

static int get_stack_trace(lua_State *L) {
  Task *task = task_of(check_future(L));
  if (task && task->future.state & STATE_EXECUTING)
    dump_push_traceback(L, context_of(L), task);
  else
    lua_pushnil(L);
  return 1;
}

static int describe_future(lua_State *L) {
  Future *future = handle_check_anywhere(L, context_of(L), 1, KIND_FUTURE);
  const Blob *name = task_options(task_of(future))->name;
  lua_pushfstring(L, "executors.Future (%s%s%s): %p", name ? name->bytes : "", name ? ", " : "",
                  status_state(task_shown_status(future)), (const void *)future);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg FUTURE_METHODS[] = {{"get", get_results},
                                                     {"wait", wait_until_done},
                                                     {"cancel", cancel},
                                                     {"isDone", is_done},
                                                     {"isCancelled", is_cancelled},
                                                     {"getState", get_future_state},
                                                     {"getName", get_future_name},
                                                     {"getDelay", get_delay},
                                                     {"getNow", get_now},
                                                     {"resultNow", result_now},
                                                     {"exceptionNow", exception_now},
                                                     {"setPriority", set_priority},
                                                     {"getStackTrace", get_stack_trace},
                                                     {0}};

INTERNAL_VARIABLE const luaL_Reg FUTURE_METAMETHODS[] = {{"__tostring", describe_future}, {0}};

/* ---- Continuations ---- */

/* Futures that follow from others: continuations, orTimeout, allOf and anyOf. */

/* Where the future's continuations run if they have no target, with a reference; or NULL. */
static Pool *usual_pool(Future *future) {
  Pool *pool = future_home(future);
  if (!pool || !pool->config.only_times) return pool;
  object_release(pool);
  return NULL;
}

/* Pushes a value that keeps the target alive. */
static Target push_target(lua_State *L, Context *context, Future *input, int index) {
  if (!lua_isnil(L, index)) {
    lua_pushvalue(L, index);
    return check_target(L, context, index);
  }
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Pool *pool = box->object = usual_pool(input);
  if (!pool)
    raise_mistake(L, "this future has no pool to run a function on: give a pool or a view as the "
                     "target, after the function");
  return (Target){pool, NULL};
}

static Future *push_new_future(lua_State *L, Context *context, Handle *handle, Future *future) {
  handle_fill(L, handle, future);
  handle_intern(L, context);
  return future;
}

/*
 * The function is at that index, and the target or nil after it. The derived future joins the view
 * before the task does, so that cancelAll, which begins with the newest, counts the two as one.
 */
static int continue_with(lua_State *L, Future *input, int function, ContinuationRole role) {
  Context *context = context_of(L);
  Target target = push_target(L, context, input, function + 1);
  TaskSet *scope = future_scope(input);
  TaskOptions inherited = target.view ? target.view->options : (TaskOptions){0};
  if (!inherited.scope && !scope_is_closed(scope)) inherited.scope = scope;
  inherited.input_count = 1;
  lua_pushvalue(L, function);
  Request request = {target, .first = lua_gettop(L)};
  Task *task = submit_make_future(L, context, &request, &inherited);
  continuation_prepare(task, &input, role);
  bool has_derived = role == ROLE_COMPOSES || role == ROLE_OBSERVES;
  Handle *handle = has_derived ? handle_new(L, context, KIND_FUTURE) : NULL;
  if (handle)
    handle->object = role == ROLE_OBSERVES ? derive_observed(&task->future, input)
                                           : derive_composed(&task->future);
  bool is_adopted =
      (!handle || (handle->object && target_adopt(target, inherited.scope, handle->object))) &&
      target_adopt(target, inherited.scope, &task->future);
  if (!is_adopted || !continuation_start(task)) {
    future_settle(&task->future, STATUS_CANCELLED);
    return rejection_raise(L, context, target.pool,
                           is_adopted ? VERDICT_SHUT_DOWN : VERDICT_NO_MEMORY);
  }
  if (handle) handle_intern(L, context);
  return 1;
}

static int continue_as(lua_State *L, ContinuationRole role) {
  Future *input = handle_check(L, context_of(L), 1, KIND_FUTURE);
  check_callable(L, 2);
  lua_settop(L, 3);
  return continue_with(L, input, 2, role);
}

static int then_apply(lua_State *L) { return continue_as(L, ROLE_APPLIES); }
static int then_compose(lua_State *L) { return continue_as(L, ROLE_COMPOSES); }
static int exceptionally(lua_State *L) { return continue_as(L, ROLE_RECOVERS); }
static int handle_outcome(lua_State *L) { return continue_as(L, ROLE_HANDLES); }
static int when_complete(lua_State *L) { return continue_as(L, ROLE_OBSERVES); }

Future *gather_model(const FutureList *inputs) {
  for (size_t i = 0; i < inputs->count; i++) {
    Pool *pool = usual_pool(inputs->items[i]);
    object_release(pool);
    if (pool) return inputs->items[i];
  }
  return inputs->count > 0 ? inputs->items[0] : NULL;
}

static Future *derive_list(const FutureList *inputs,
                           Future *(*derive)(const FutureList *, Future *, const Draft *)) {
  Draft results = encode_first_results(inputs);
  return derive(inputs, gather_model(inputs), &results);
}

/* Only the continuation keeps the future for the two inputs, so cancelling it lets go of them. */
static int then_combine(lua_State *L) {
  Context *context = context_of(L);
  Future *first = handle_check(L, context, 1, KIND_FUTURE);
  Future *second = handle_check(L, context, 2, KIND_FUTURE);
  check_callable(L, 3);
  lua_settop(L, 4);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  lua_toclose(L, -1);
  FutureList *inputs = handle_fill(L, box, future_list_new(2));
  inputs->items[inputs->count++] = object_retain(first);
  inputs->items[inputs->count++] = object_retain(second);
  box->object = derive_list(inputs, derive_settled);
  object_release(inputs);
  return box->object ? continue_with(L, box->object, 3, ROLE_COMBINES) : raise_no_memory(L);
}

static int or_timeout(lua_State *L) {
  Context *context = context_of(L);
  Future *future = handle_check(L, context, 1, KIND_FUTURE);
  Nanos duration = check_duration(L, context, 2);
  Future *timer = push_delay(L, context, duration);
  Handle *handle = handle_new(L, context, KIND_FUTURE);
  Future *limited = push_new_future(L, context, handle, derive_timeout(future, timer));
  if (duration != NEVER) future_set_bits(future, STATE_HAS_DEADLINE);
  TaskSet *scope = future_scope(future);
  return !scope || scope_is_closed(scope) || task_set_add(scope, limited, JOIN_SCOPES_ONLY)
             ? 1
             : raise_no_memory(L);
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
    if (handle_test(L, context, -1, KIND_PROMISE))
      luaL_argerror(L, 1, lua_pushfstring(L, "item %I is a promise: use its getFuture()", i));
    if (!future)
      luaL_argerror(L, 1,
                    lua_pushfstring(L, "item %I is a %s, not a future", i, luaL_typename(L, -1)));
    list->items[list->count++] = object_retain(future);
  }
  return list;
}

/* With no `derive_first`, the future is for all the inputs. */
static int gather_futures(lua_State *L, Future *(*derive_first)(const FutureList *, Future *)) {
  Context *context = context_of(L);
  const FutureList *inputs = check_futures(L, context);
  lua_toclose(L, -1);
  luaL_argcheck(L, !derive_first || inputs->count > 0, 1, "the list of futures is empty");
  Handle *handle = handle_new(L, context, KIND_FUTURE);
  push_new_future(L, context, handle,
                  derive_first ? derive_first(inputs, gather_model(inputs))
                               : derive_list(inputs, derive_all));
  return 1;
}

static int all_of(lua_State *L) { return gather_futures(L, NULL); }
static int any_of(lua_State *L) { return gather_futures(L, derive_race); }
static int first_of(lua_State *L) { return gather_futures(L, derive_any); }

INTERNAL_VARIABLE const luaL_Reg CONTINUATION_METHODS[] = {
    {"thenApply", then_apply},     {"thenCompose", then_compose},
    {"thenCombine", then_combine}, {"exceptionally", exceptionally},
    {"handle", handle_outcome},    {"whenComplete", when_complete},
    {"orTimeout", or_timeout},     {0}};

INTERNAL_VARIABLE const luaL_Reg FUTURE_FUNCTIONS[] = {{"allOf", all_of}, {"anyOf", any_of}, {0}};

INTERNAL_VARIABLE const luaL_Reg FUTURE_INTERNALS[] = {{"firstOf", first_of}, {0}};

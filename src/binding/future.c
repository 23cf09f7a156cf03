/* A future's own methods: its state, its outcome and its task. */
#include "binding/arguments.h"
#include "binding/dump.h"
#include "runtime/blocking.h"
#include "scheduler/submit.h"
#include "transfer/decode.h"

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
  decode_outcome(L, context, future);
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
  return luaL_error(L,
                    "resultNow needs a future that has succeeded, and this one's state is \"%s\"",
                    status_state(status));
}

static int exception_now(lua_State *L) {
  Future *future = check_future(L);
  Status status = task_shown_status(future);
  if (status <= STATUS_OK || status_is_cancelled(status))
    return luaL_error(L,
                      "exceptionNow needs a future that has failed, and this one's state is \"%s\"",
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

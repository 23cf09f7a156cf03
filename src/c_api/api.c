#include "c_api/api.h"

#include <math.h>
#include <string.h>

#include "driver/wait.h"
#include "lua_compat.h"
#include "platform/compiler.h"
#include "platform/memory.h"
#include "worker/interrupt.h"
#include "worker/native.h"
#include "worker/task.h"

/* ---- A second Lua in the process ---- */

/*
 * A shared library is bound to the first Lua that it meets. A second plugin that brings a Lua of
 * its own would have its states driven by the first plugin's, and that is refused.
 */

/*
 * A host may replace some of these functions. So a Lua counts as foreign only if most of them are
 * foreign, and none is our Lua's.
 */
static const char *const WITNESSES[] = {"next", "rawequal", "rawlen", "select", "type"};
#define WITNESS_COUNT (sizeof WITNESSES / sizeof *WITNESSES)

/* Only reads, since another Lua's state is not ours to allocate in. */
static void find_witnesses(lua_State *L, lua_CFunction found[WITNESS_COUNT]) {
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_istable(L, -2) && lua_next(L, -2); lua_pop(L, 1))
    for (size_t i = 0; i < WITNESS_COUNT && lua_type(L, -2) == LUA_TSTRING; i++)
      if (strcmp(lua_tostring(L, -2), WITNESSES[i]) == 0) found[i] = lua_tocfunction(L, -1);
}

/* True only if L has a base library, from another Lua. Needs 4 free slots, and never raises. */
static bool is_foreign_lua(lua_State *L) {
  lua_CFunction theirs[WITNESS_COUNT] = {0}, ours[WITNESS_COUNT] = {0};
  lua_State *pristine = compat_new_state(memory_resize_for_lua, NULL);
  if (!pristine) return false;
  lua_pushcfunction(pristine, luaopen_base);
  bool has_base = lua_pcall(pristine, 0, 0, 0) == LUA_OK;
  find_witnesses(pristine, ours);
  lua_close(pristine);
  int top = lua_gettop(L);
  find_witnesses(L, theirs);
  lua_settop(L, top);
  size_t strangers = 0;
  for (size_t i = 0; i < WITNESS_COUNT; i++) {
    if (theirs[i] == ours[i]) return false;
    strangers += theirs[i] != NULL;
  }
  return has_base && strangers > WITNESS_COUNT / 2;
}

/* ---- Errors, handles and waits ---- */

#define ERROR_TEXT_LIMIT 2048
/* How soon a task that is not on its own worker, and so gets no poke, notices an interrupt. */
#define GUEST_PAUSE (10 * MILLISECOND)

static THREAD_LOCAL char last_error[ERROR_TEXT_LIMIT];

/* Where Lua has an error kind for it, the same word. */
static const char *const STATUS_NAMES[] = {
    "ok",          "pending",   "running",     "failed",   "timeout",  "cancelled", "rejected",
    "interrupted", "timeLimit", "memoryLimit", "transfer", "noMemory", "invalid",   "deadlock"};

const char *executors_status_name(executors_status status) {
  return (unsigned)status <= EXECUTORS_DEADLOCK ? STATUS_NAMES[status] : "unknown";
}

const char *executors_last_error(void) { return last_error; }

executors_status api_fail_with(executors_status status, const char *text, size_t length) {
  if (length >= ERROR_TEXT_LIMIT) length = ERROR_TEXT_LIMIT - 1;
  memmove(last_error, text, length);
  last_error[length] = '\0';
  return status;
}

executors_status api_fail(executors_status status, const char *text) {
  return api_fail_with(status, text, strlen(text));
}

bool api_refuse_handle(const void *object) {
  api_fail(EXECUTORS_INVALID, !object ? "the handle is NULL"
                              : object_is_stale(object)
                                  ? "the handle was made before a fork"
                                  : "the handle was made across the edge of a simulation");
  return false;
}

bool api_read_options(void *options, size_t size, const void *given) {
  memset(options, 0, size);
  if (!given) return true;
  size_t given_size = *(const size_t *)given;
  const char *problem = given_size < sizeof given_size ? "set the struct's `size` field" : NULL;
  for (size_t i = size; !problem && i < given_size; i++)
    if (((const char *)given)[i]) problem = "an option is set that this release does not have";
  if (problem) api_fail(EXECUTORS_INVALID, problem);
  memcpy(options, given, given_size < size ? given_size : size);
  return !problem;
}

/* Takes the error and the status so far. */
static int explain_status(lua_State *L) {
  executors_status *status = lua_touserdata(L, 2);
  const Context *context = context_find(L);
  for (int i = EXECUTORS_FAILED; context && *status != EXECUTORS_FAILED && i <= EXECUTORS_TRANSFER;
       i++)
    if (error_is(L, context, 1, STATUS_NAMES[i])) *status = (executors_status)i;
  api_fail(*status, luaL_tolstring(L, 1, NULL));
  return 0;
}

executors_status api_call(lua_State *L, lua_CFunction function, void *argument, int nargs,
                          executors_status otherwise) {
  int base = lua_gettop(L) - nargs;
  int result = LUA_ERRMEM;
  bool has_room = lua_checkstack(L, 6);
  if (has_room && !context_find(L) && is_foreign_lua(L)) {
    lua_settop(L, base);
    return api_fail(EXECUTORS_INVALID,
                    "this state belongs to another copy of Lua than the library calls; link the "
                    "static library into each plugin that has a Lua of its own");
  }
  if (has_room) {
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, argument);
    lua_rotate(L, base + 1, 2);
    result = compat_pcall(L, nargs + 1, LUA_MULTRET, 0);
  }
  if (result == LUA_OK) return EXECUTORS_OK;
  executors_status status = result == LUA_ERRMEM ? EXECUTORS_NO_MEMORY : otherwise;
  api_fail(status, result == LUA_ERRMEM ? "not enough memory" : "an error that has no text");
  if (result != LUA_ERRMEM) {
    lua_pushcfunction(L, explain_status);
    lua_insert(L, -2);
    lua_pushlightuserdata(L, &status);
    lua_pcall(L, 2, 0, 0);
  }
  lua_settop(L, base);
  return status;
}

void api_push_function(lua_State *L, const char *name) {
  luaL_requiref(L, MODULE_NAME, module_open, false);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

bool api_read_timeout(double timeout, Nanos *deadline) {
  *deadline = isnan(timeout) ? 0 : clock_after(nanos_from_seconds(timeout));
  if (isnan(timeout)) api_fail(EXECUTORS_INVALID, "a timeout cannot be NaN");
  return !isnan(timeout);
}

static bool is_interrupted(void *unused, bool has_changed) {
  (void)unused, (void)has_changed;
  return interrupt_notice();
}

/* A C task of a manual pool cannot give the thread back to `poll`, so it runs the host's tasks. */
executors_status api_wait_as(WaitPlan *plan) {
  const Run *run = run_current();
  const Worker *worker = worker_current();
  Mailbox *polled = plan->goal.need.kind == NEED_FUTURE ? host_polling_mailbox() : NULL;
  if (!plan->must_stop) plan->must_stop = is_interrupted;
  if (!plan->change_pause && run && run->kind != RUN_ON_WORKER) plan->change_pause = GUEST_PAUSE;
  if (polled) plan->mailbox = polled;
  plan->has_time_limit = worker && worker->active && task_is_timed(worker->active->task);
  plan->runs_in_place = run && (run->native || !interrupt_is_in_hook());
  WaitVerdict verdict = wait_for(plan);
  while (polled && verdict == WAIT_DEADLOCK && plan->deadlock == DEADLOCK_HOST &&
         host_serve_waiter())
    verdict = wait_for(plan);
  if (verdict == WAIT_DONE) return EXECUTORS_OK;
  if (verdict == WAIT_TIMED_OUT) return api_fail(EXECUTORS_TIMEOUT, "timed out");
  if (verdict == WAIT_DEADLOCK)
    return api_fail(EXECUTORS_DEADLOCK, deadlock_message(plan->deadlock));
  return interrupt_notice() ? api_fail(EXECUTORS_INTERRUPTED, "the waiter was interrupted")
                            : EXECUTORS_PENDING;
}

executors_status api_wait(Goal goal, Nanos deadline) {
  return api_wait_as(&(WaitPlan){.goal = goal, .deadline = deadline});
}

#include "runtime/state.h"

#include "context/error.h"
#include "context/lifetime.h"
#include "runtime/commands.h"
#include "runtime/debug_hook.h"
#include "runtime/failure.h"
#include "runtime/interrupt.h"
#include "runtime/libraries.h"
#include "runtime/task.h"
#include "runtime/warnings.h"
#include "transfer/decode.h"
#include "transfer/name.h"

bool state_push_hook(lua_State *L, const State *state, Hook hook) {
  if (state->hooks[hook]) lua_rawgeti(L, LUA_REGISTRYINDEX, state->hooks[hook]);
  return state->hooks[hook] != 0;
}

Outcome state_protect(State *state, lua_CFunction function, void *argument) {
  Job job = {.context = state->context, .state = state, .outcome.status = STATUS_OK};
  lua_State *L = state->context->job ? state->context->job->running : state->L;
  if (!lua_checkstack(L, 3)) return (Outcome){.status = STATUS_NO_MEMORY};
  STACK_MARK(L);
  ASSERT_UNLOCKED();
  if (state->runtime) state->runtime->worker->halted = false;
  if (state->is_initialised) debug_hook_save(&job, L);
  job_enter(&job, L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handler);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, argument);
  int status = lua_pcall(L, 1, 0, -3);
  if (status != LUA_OK) failure_record(L, &job, status);
  lua_pop(L, 1);
  if (state->is_initialised) debug_hook_restore(&job);
  job_leave(&job);
  ASSERT_PUSHED(L, 0);
  commands_after_job(&job);
  object_release(job.traceback);
  return job.outcome;
}

typedef struct {
  State *state;
  Status status;
  const Message *result;
  const char *check; /* if set, the text of a "check" error, in place of those two */
} Report;

static void push_error(lua_State *L, const Report *report) {
  if (!report->check) {
    decode_error(L, report->state->context, report->status, report->result);
    return;
  }
  lua_pushstring(L, report->check);
  error_make(L, report->state->context, "check");
}

static int call_on_error(lua_State *L) {
  const Report *report = lua_touserdata(L, 1);
  state_push_hook(L, report->state, HOOK_ERROR);
  push_error(L, report);
  lua_call(L, 1, 0);
  return 0;
}

static int print_error(lua_State *L) {
  const Report *report = lua_touserdata(L, 1);
  const State *state = report->state;
  push_error(L, report);
  const char *text = luaL_tolstring(L, -1, NULL);
  embedding_report(
      state->blueprint->embedding,
      lua_pushfstring(L, "%s in %s: %s", report->check ? "check" : "error", state->name, text));
  return 0;
}

static void print_report(Report report) {
  Outcome outcome = state_protect(report.state, print_error, &report);
  if (outcome.status != STATUS_OK)
    embedding_report(report.state->blueprint->embedding, status_message(report.status));
  message_release(outcome.result);
}

static void deliver(Report report) {
  State *state = report.state;
  Outcome hook = {.status = STATUS_PENDING};
  if (state->hooks[HOOK_ERROR]) hook = state_protect(state, call_on_error, &report);
  if (hook.status != STATUS_OK) print_report(report);
  if (hook.status > STATUS_OK) print_report((Report){state, hook.status, hook.result, NULL});
  message_release(hook.result);
}

void state_report(State *state, Status status, const Message *result) {
  deliver((Report){state, status, result, NULL});
}

void state_report_check(State *state, const char *text) {
  deliver((Report){state, STATUS_FAILED, NULL, text});
}

void state_run_hook(State *state, lua_CFunction function, void *argument) {
  Outcome outcome = state_protect(state, function, argument);
  if (outcome.status != STATUS_OK) state_report(state, outcome.status, outcome.result);
  message_release(outcome.result);
}

/* Takes the state and the pool. Nothing here runs the user's code. */
static int furnish(lua_State *L) {
  State *state = lua_touserdata(L, 1);
  Pool *pool = lua_touserdata(L, 2);
  Context *context = state->context = context_new(L, state->blueprint->library, false);
  context->group = object_retain(pool->group);
  context->embedding = object_retain(state->blueprint->embedding);
  context->own_pool = pool;
  context->state = state;
  context->audience = name_audience(pool);
  context->layout = layout_probe(L);
  libraries_open(L, state);
  blueprint_apply(L, context, state->blueprint);
  failure_push_handler(L, &context->job);
  state->handler = luaL_ref(L, LUA_REGISTRYINDEX);
  task_prepare_state(L, state, pool->config.stealing);
  return 0;
}

/* The host's bindings come first, since the hooks may name them. */
static int receive_hooks(lua_State *L) {
  State *state = lua_touserdata(L, 1);
  const Embedding *embedding = state->blueprint->embedding;
  if (embedding && embedding->open_state) embedding->open_state(L, embedding->argument);
  job_switch(state->context->job, L); /* open_state may have set a debug hook */
  for (int hook = decode(L, state->context, state->blueprint->hooks) - 1; hook >= 0; hook--) {
    int reference = luaL_ref(L, LUA_REGISTRYINDEX);
    state->hooks[hook] = reference == LUA_REFNIL ? 0 : reference;
  }
  return 0;
}

static int call_with_name(lua_State *L, const State *state, Hook hook) {
  if (!state_push_hook(L, state, hook)) return 0;
  lua_pushstring(L, state->name);
  lua_call(L, 1, 0);
  return 0;
}

static int initialise(lua_State *L) {
  const State *state = lua_touserdata(L, 1);
  receive_hooks(L);
  return call_with_name(L, state, HOOK_INIT);
}

static int finalize(lua_State *L) { return call_with_name(L, lua_touserdata(L, 1), HOOK_FINALIZE); }

void state_close(State *state) {
  if (state->is_initialised && state->hooks[HOOK_FINALIZE]) state_run_hook(state, finalize, state);
  if (state->L) lua_close(state->L);
  commands_close(state);
  warnings_close(state);
  task_free_spares(state);
  state_memory_free(&state->memory);
  memory_free(state);
}

static State *make(Pool *pool, WorkerRuntime *runtime) {
  const Worker *worker = worker_current();
  State *state = memory_zeroed(sizeof *state);
  if (!state) return NULL;
  state->blueprint = (Blueprint *)pool->config.blueprint;
  state->runtime = runtime;
  state->name = worker && worker->name[0] ? worker->name : "main";
  state->reloads = pool->reloads;
  list_init(&state->commands);
  interrupt_prepare_state(state);
  state_memory_init(&state->memory, state->blueprint->memory_limit);
  lua_State *L = state->L = lua_newstate(state_memory_resize, &state->memory);
  if (L) {
    lua_gc(L, LUA_GCSTOP);
    warnings_open(state);
    lua_pushcfunction(L, furnish);
    lua_pushlightuserdata(L, state);
    lua_pushlightuserdata(L, pool);
  }
  if (!L || lua_pcall(L, 2, 0, 0) != LUA_OK) {
    state_close(state);
    return NULL;
  }
  lua_gc(L, LUA_GCRESTART);
  lua_gc(L, LUA_GCGEN, 0, 0); /* as the stock interpreter does */
  return state;
}

State *state_open(Pool *pool, WorkerRuntime *runtime, Outcome *failure) {
  State *state = make(pool, runtime);
  *failure =
      state ? state_protect(state, initialise, state) : (Outcome){.status = STATUS_NO_MEMORY};
  if (!state) return NULL;
  state->memory.failures = 0; /* what `init` got over, it would meet in the next state too */
  state->is_initialised = failure->status == STATUS_OK;
  if (state->is_initialised) return state;
  state_report(state, failure->status, failure->result);
  state_close(state);
  return NULL;
}

static int call_terminated(lua_State *L) {
  const State *state = lua_touserdata(L, 1);
  receive_hooks(L);
  decode(L, state->context, state->blueprint->terminated);
  lua_call(L, 0, 0);
  return 0;
}

void state_run_terminated(Pool *pool) {
  Blueprint *blueprint = (Blueprint *)pool->config.blueprint;
  State *state = blueprint->terminated ? make(pool, NULL) : NULL;
  if (state) {
    state_run_hook(state, call_terminated, state);
    state_close(state);
  } else if (blueprint->terminated) {
    embedding_report(blueprint->embedding, "not enough memory to run a pool's terminated hook");
  }
  blueprint_drop_hooks(blueprint);
}

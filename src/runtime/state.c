#include "runtime/state.h"

#include "context/lifetime.h"
#include "runtime/commands.h"
#include "runtime/confinement.h"
#include "runtime/failure.h"
#include "runtime/hooks.h"
#include "runtime/interrupt.h"
#include "runtime/libraries.h"
#include "runtime/task.h"
#include "runtime/warnings.h"
#include "transfer/early.h"
#include "transfer/modules.h"
#include "transfer/overlay.h"
#include "transfer/prelude.h"

/* Takes the state and the pool. Nothing here runs the user's code. */
static int furnish(lua_State *L) {
  State *state = lua_touserdata(L, 1);
  Pool *pool = lua_touserdata(L, 2);
  Context *context = state->context = context_new(L, state->blueprint->library, false);
  context->group = object_retain(group_of(pool));
  context->embedding = object_retain(state->blueprint->embedding);
  context->own_pool = pool;
  context->state = state;
  context->layout = layout_probe(L);
  context->pacing.used = &state->memory.used;
  context->pacing.limit = state->blueprint->memory_limit;
  libraries_open(L, state);
  if (state->blueprint->is_confined) confinement_apply(L, state);
  blueprint_apply(L, context, state->blueprint);
  failure_push_handler(L, &context->job);
  state->handler = luaL_ref(L, LUA_REGISTRYINDEX);
  task_prepare_state(L, state, pool_steals(pool) || pool->config.manual);
  return 0;
}

/* The host's bindings come first, since the hooks may name them. */
static int receive_hooks(lua_State *L) {
  State *state = lua_touserdata(L, 1);
  const Embedding *embedding = state->blueprint->embedding;
  if (embedding && embedding->open_state) {
    state->context->is_setting_up = true;
    embedding->open_state(L, embedding->argument);
    state->context->is_setting_up = false;
    modules_index(L, state->context);
    early_exempt_loaded(L, state->context);
  }
  job_switch(state->context->job, L); /* open_state may have set a debug hook */
  for (int hook = prelude_decode(L, state->context, state->blueprint->hooks) - 1; hook >= 0;
       hook--) {
    int reference = luaL_ref(L, LUA_REGISTRYINDEX);
    state->hooks[hook] = reference == LUA_REFNIL ? 0 : reference;
  }
  return 0;
}

static int call_with_name(lua_State *L, const State *state, Hook hook) {
  if (!hooks_push(L, state, hook)) return 0;
  lua_pushstring(L, state->name);
  lua_call(L, 1, 0);
  return 0;
}

static int initialise(lua_State *L) {
  const State *state = lua_touserdata(L, 1);
  receive_hooks(L);
  Context *context = state->context;
  context->is_setting_up = true;
  call_with_name(L, state, HOOK_INIT);
  context->is_setting_up = false;
  if (state->hooks[HOOK_INIT] || embedding_sets_up_workers(context->embedding))
    overlay_keep_own(L, context);
  return 0;
}

static int finalize(lua_State *L) { return call_with_name(L, lua_touserdata(L, 1), HOOK_FINALIZE); }

void state_close(State *state) {
  if (state->is_initialised && state->hooks[HOOK_FINALIZE]) hooks_run(state, finalize, state);
  if (state->L) lua_close(state->L);
  commands_close(state);
  warnings_close(state);
  task_free_spares(state);
  state_memory_free(&state->memory);
  memory_free(state);
}

static State *make(WorkerRuntime *runtime) {
  Pool *pool = runtime->worker->pool;
  State *state = memory_zeroed(sizeof *state);
  if (!state) return NULL;
  state->blueprint = blueprint_of(pool);
  state->runtime = runtime;
  state->name = runtime->worker->name;
  state->shares_thread = pool_shares_thread(pool);
  runtime->states_made++;
  state->reloads = pool->reloads;
  list_init(&state->commands);
  interrupt_prepare_state(state);
  state_memory_init(&state->memory, state->blueprint->memory_limit);
  lua_State *L = state->L = compat_new_state(state_memory_resize, &state->memory);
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
  /* As the stock interpreter does; unless garbage that is never counted could fill the limit. */
  if (LUA_COUNTS_ALL_STRINGS || !state->blueprint->memory_limit) lua_gc(L, LUA_GCGEN, 0, 0);
  return state;
}

State *state_open(WorkerRuntime *runtime, Outcome *failure) {
  State *state = make(runtime);
  *failure =
      state ? hooks_protect(state, initialise, state) : (Outcome){.status = STATUS_NO_MEMORY};
  if (!state) return NULL;
  state->memory.failures = 0; /* what `init` got over, it would meet in the next state too */
  state->is_initialised = failure->status == STATUS_OK;
  if (state->is_initialised) return state;
  hooks_report(state, NULL, failure->status, failure->result);
  state_close(state);
  return NULL;
}

static int call_terminated(lua_State *L) {
  const State *state = lua_touserdata(L, 1);
  receive_hooks(L);
  prelude_decode(L, state->context, state->blueprint->terminated);
  lua_call(L, 0, 0);
  return 0;
}

void state_run_terminated(WorkerRuntime *runtime) {
  State *state = make(runtime);
  if (!state) return;
  hooks_run(state, call_terminated, state);
  state_close(state);
  blueprint_drop_hooks(blueprint_of(runtime->worker->pool));
}

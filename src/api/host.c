/* Setting the library up in a host, and draining completions there. */
#include "api/api.h"
#include "context/lifetime.h"
#include "driver/pools.h"
#include "platform/shared_library.h"
#include "platform/signals.h"

#include <math.h>

/* Lua unloads a module with its state, but a signal handler or a daemon's thread may outlive that.
 */
int luaopen_executors(lua_State *L) {
  shared_library_keep_own();
  return module_open(L);
}

executors_status executors_configure(const executors_process_options *options) {
  executors_process_options chosen;
  if (!api_read_options(&chosen, sizeof chosen, options)) return EXECUTORS_INVALID;
  if (context_any_is_open())
    return api_fail(EXECUTORS_INVALID,
                    "executors_configure must come before any state uses the library");
  int number = chosen.interrupt_signal;
  if (!signals_choose(number == EXECUTORS_NO_SIGNAL ? SIGNAL_NONE : number))
    return api_fail(EXECUTORS_INVALID,
                    "that signal cannot be handled, or another is in use already");
  memory_use(chosen.allocator, chosen.allocator_arg);
  pools_make_all_manual(chosen.manual);
  return EXECUTORS_OK;
}

static const ObjectType EMBEDDING = {KIND_OPAQUE, true, NULL};

static int attach_to_state(lua_State *L) {
  const executors_host_options *options = lua_touserdata(L, 1);
  luaL_checkversion(L);
  Context *context = module_context(L);
  if (!context->is_host) return luaL_error(L, "a worker's state is attached already");
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, module_open);
  lua_setfield(L, -2, MODULE_NAME);
  completions_on_arrival(completions_of(L, context), options->wake, options->arg);
  Embedding *embedding = object_new(&EMBEDDING, sizeof *embedding);
  if (!embedding) return raise_no_memory(L);
  embedding->argument = options->arg;
  embedding->open_state = options->open_state;
  embedding->thread_start = options->thread_start;
  embedding->thread_stop = options->thread_stop;
  embedding->print = options->print;
  embedding->report = options->error;
  object_release(context->embedding);
  context->embedding = embedding;
  return 0;
}

executors_status executors_attach(lua_State *L, const executors_host_options *options) {
  executors_host_options chosen;
  if (!api_read_options(&chosen, sizeof chosen, options)) return EXECUTORS_INVALID;
  return api_call(L, attach_to_state, &chosen, 0, EXECUTORS_INVALID);
}

typedef struct {
  void (*callback)(lua_State *L, executors_future *future, void *arg);
  void *arg;
  executors_future *future;
} Completion;

/* The future's handle is its argument, and keeps the future alive. */
static int call_back(lua_State *L) {
  const Completion *completion = lua_touserdata(L, lua_upvalueindex(1));
  completion->callback(L, completion->future, completion->arg);
  return 0;
}

static int on_complete(lua_State *L) {
  const Completion *completion = lua_touserdata(L, 1);
  handle_push(L, module_context(L), completion->future);
  lua_getfield(L, -1, "onComplete");
  lua_insert(L, -2);
  *(Completion *)lua_newuserdatauv(L, sizeof *completion, 0) = *completion;
  lua_pushcclosure(L, call_back, 1);
  lua_call(L, 2, 0);
  return 0;
}

executors_status executors_on_complete(lua_State *L, executors_future *future,
                                       void (*callback)(lua_State *, executors_future *, void *),
                                       void *arg) {
  if (!api_is_usable(future)) return EXECUTORS_INVALID;
  if (!callback) return api_fail(EXECUTORS_INVALID, "the callback is NULL");
  return api_call(L, on_complete, &(Completion){callback, arg, future}, 0, EXECUTORS_INVALID);
}

typedef struct {
  const char *function;
  double argument;
  int result;
} HostQuery;

static int ask_module(lua_State *L) {
  HostQuery *query = lua_touserdata(L, 1);
  api_push_function(L, query->function);
  lua_pushnumber(L, query->argument);
  lua_call(L, 1, 1);
  query->result = (int)lua_tointeger(L, -1);
  return 0;
}

static executors_status answer(lua_State *L, HostQuery query, int *result) {
  executors_status status = api_call(L, ask_module, &query, 0, EXECUTORS_FAILED);
  if (result) *result = query.result;
  return status;
}

executors_status executors_poll(lua_State *L, double budget, int *ran) {
  if (ran) *ran = 0;
  if (isnan(budget)) return api_fail(EXECUTORS_INVALID, "a budget cannot be NaN");
  return answer(L, (HostQuery){"poll", budget, 0}, ran);
}

executors_status executors_pollfd(lua_State *L, int *descriptor) {
  return answer(L, (HostQuery){"pollfd", 0, -1}, descriptor);
}

executors_status executors_poll_handle(lua_State *L, void **handle) {
  int number;
  executors_status status = answer(L, (HostQuery){"pollHandle", 0, 0}, &number);
  if (handle) *handle = (void *)(intptr_t)number; /* NOLINT(performance-no-int-to-ptr) */
  return status;
}

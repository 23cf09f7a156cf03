/* Setting the library up in a host, and draining completions there. */
#include "base/object.h"
#include "c_api/api.h"
#include "driver/pools.h"
#include "platform/signals.h"
#include "state/handle.h"

#include <math.h>

int luaopen_executors(lua_State *L) { return module_open(L); }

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
  memory_keep_thresholds(chosen.keep_malloc_thresholds != 0);
  pools_make_all_manual(chosen.manual);
  return EXECUTORS_OK;
}

Embedding *api_new_embedding(const executors_host_options *options) {
  static const ObjectType EMBEDDING = {KIND_OPAQUE, .survives_fork = true, .clear = NULL};
  Embedding *embedding = object_new(&EMBEDDING, sizeof *embedding);
  if (!embedding) return NULL;
  embedding->argument = options->arg;
  embedding->new_state = options->new_state;
  embedding->open_state = options->open_state;
  embedding->thread_start = options->thread_start;
  embedding->thread_stop = options->thread_stop;
  embedding->print = options->print;
  embedding->report = options->error;
  embedding->task_event = options->task_event;
  return embedding;
}

static int attach_to_state(lua_State *L) {
  const executors_host_options *options = lua_touserdata(L, 1);
  luaL_checkversion(L);
  Context *context = module_context(L);
  if (!context->is_host) return luaL_error(L, "a worker's state is attached already");
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, module_open);
  lua_setfield(L, -2, MODULE_NAME);
  task_set_on_arrival(completions_of(L, context), options->wake, options->arg);
  Embedding *embedding = api_new_embedding(options);
  if (!embedding) return raise_no_memory(L);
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
  Object object;
  void (*callback)(lua_State *L, executors_future *future, void *arg);
  void (*release)(void *arg);
  void *arg;
  executors_future *future;
} Completion;

static void release_completion(Object *object) {
  host_call_release(((Completion *)object)->release, ((Completion *)object)->arg);
}

/* The callback has a frame of its own, so that it cannot close the handle by clearing the stack. */
static int run_callback(lua_State *L) {
  const Completion *completion = lua_touserdata(L, 2);
  lua_settop(L, 1);
  completion->callback(L, completion->future, completion->arg);
  return 0;
}

/* The future's handle is its argument, and keeps the future alive. */
static int call_back(lua_State *L) {
  const Completion *completion = handle_object(L, lua_upvalueindex(1));
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_toclose(L, -1);
  lua_pushcfunction(L, run_callback);
  lua_pushvalue(L, 1);
  lua_pushlightuserdata(L, (void *)completion);
  return compat_pcall(L, 2, 0, 0) == LUA_OK ? 0 : lua_error(L);
}

static int on_complete(lua_State *L) {
  Completion *completion = lua_touserdata(L, 1);
  Context *context = module_context(L);
  handle_push(L, context, completion->future);
  lua_getfield(L, -1, "onComplete");
  lua_insert(L, -2);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  box->object = object_retain(completion);
  lua_pushcclosure(L, call_back, 1);
  lua_call(L, 2, 0);
  return 0;
}

/* After a failure the handle may linger as garbage, so `release` is called here instead. */
executors_status executors_on_complete_with_release(lua_State *L, executors_future *future,
                                                    void (*callback)(lua_State *,
                                                                     executors_future *, void *),
                                                    void *arg, void (*release)(void *)) {
  static const ObjectType COMPLETION = {KIND_OPAQUE, .survives_fork = true,
                                        .clear = release_completion};
  Completion *completion = NULL;
  executors_status status = !api_is_usable(future) ? EXECUTORS_INVALID
                            : !callback ? api_fail(EXECUTORS_INVALID, "the callback is NULL")
                            : !(completion = object_new(&COMPLETION, sizeof *completion))
                                ? api_no_memory()
                                : EXECUTORS_OK;
  if (completion) {
    completion->callback = callback;
    completion->arg = arg;
    completion->future = future;
    status = api_call(L, on_complete, completion, 0, EXECUTORS_INVALID);
    if (status == EXECUTORS_OK) completion->release = release;
  }
  object_release(completion);
  if (status != EXECUTORS_OK && release) release(arg);
  return status;
}

executors_status executors_on_complete(lua_State *L, executors_future *future,
                                       void (*callback)(lua_State *, executors_future *, void *),
                                       void *arg) {
  return executors_on_complete_with_release(L, future, callback, arg, NULL);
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

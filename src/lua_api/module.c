/* Puts the module and the metatables together, and has the functions that belong nowhere else. */
#include "driver/pools.h"
#include "lua_api/arguments.h"
#include "lua_api/scripts_text.h"
#include "lua_api/submit.h"
#include "lua_api/view.h"
#include "platform/stream.h"
#include "platform/thread.h"
#include "state/handle.h"
#include "values/bytecode.h"
#include "values/classes.h"
#include "values/modules.h"
#include "values/prelude.h"
#include "values/search.h"
#include "worker/blocking.h"
#include "worker/ctrl_c.h"
#include "worker/reports.h"

#include <errno.h>
#include <string.h>

void bind_functions(lua_State *L, Context *context, const luaL_Reg *functions) {
  lua_pushlightuserdata(L, context);
  luaL_setfuncs(L, functions, 1);
}

/* ---- Built-in scripts ---- */

/*
 * The parts of the API that are written in Lua. They are compiled into the library, so that a host
 * needs no file, and each is loaded when first called, so that a state pays only for what it uses.
 */

static const Script *find_script(const char *name) {
  const Script *script = SCRIPTS;
  while (script->name && strcmp(script->name, name) != 0) script++;
  return script;
}

static const char *next_script_line(lua_State *L, void *argument, size_t *size) {
  const char *const **lines = argument;
  const char *line = **lines;
  (void)L;
  *lines += line != NULL;
  *size = line ? strlen(line) : 0;
  return line;
}

void script_load(lua_State *L, const char *name) {
  const char *const *lines = find_script(name)->lines;
  const char *chunk = lua_pushfstring(L, BUILTIN_CHUNK_PREFIX "%s.lua", name);
  if (lua_load(L, next_script_line, &lines, chunk, "t") != LUA_OK) lua_error(L);
  lua_remove(L, -2);
}

/* A script gets the module, the internal functions, and libraries that `libs` may have left out. */
static void run_script(lua_State *L, const Script *script) {
  script_load(L, script->name);
  /* Its functions can cross by name only once it is among the loaded modules. */
  luaL_requiref(L, MODULE_NAME, module_open, false);
  lua_pop(L, 1);
  module_open(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, INTERNAL_MODULE_NAME);
  luaopen_table(L);
  lua_pushcfunction(L, luaopen_math);
  lua_call(L, 0, 1);
  lua_call(L, 4, 1);
}

void script_push(lua_State *L, const char *name) {
  const Script *script = find_script(name);
  if (!script->name) raise_mistake(L, "no built-in script '%s'", name);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, script) != LUA_TNIL) return;
  lua_pop(L, 1);
  run_script(L, script);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, script);
}

static int return_all(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

/* Its upvalues are the script's name, and the function's, which the function then replaces. */
static int call_scripted(lua_State *L) {
  if (lua_islightuserdata(L, lua_upvalueindex(2))) {
    script_push(L, lua_touserdata(L, lua_upvalueindex(1)));
    lua_getfield(L, -1, lua_touserdata(L, lua_upvalueindex(2)));
    lua_replace(L, lua_upvalueindex(2));
    lua_pop(L, 1);
  }
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_all);
  return lua_gettop(L);
}

void bind_scripted(lua_State *L, const char *script, const char *const *names) {
  for (; *names; names++) {
    lua_pushlightuserdata(L, (void *)script);
    lua_pushlightuserdata(L, (void *)*names);
    lua_pushcclosure(L, call_scripted, 2);
    lua_setfield(L, -2, *names);
  }
}

/* ---- The module ---- */

static void add_submitting_methods(lua_State *L, Context *context) {
  bind_functions(L, context, SUBMIT_METHODS);
  bind_functions(L, context, WITH_METHODS);
  bind_scripted(L, "invoke", (const char *const[]){"invokeAll", "invokeAny", NULL});
  bind_scripted(L, "map", (const char *const[]){"map", "parallelFor", NULL});
  bind_scripted(L, "imap", (const char *const[]){"imap", NULL});
}

static void add_methods(lua_State *L, Context *context, Kind kind) {
  static const luaL_Reg *const METAMETHODS[KIND_COUNT] = {[KIND_POOL] = POOL_METAMETHODS,
                                                          [KIND_VIEW] = VIEW_METAMETHODS,
                                                          [KIND_FUTURE] = FUTURE_METAMETHODS,
                                                          [KIND_UNIT] = UNIT_METAMETHODS};
  static const luaL_Reg *const METHODS[KIND_COUNT][4] = {
      [KIND_POOL] = {POOL_METHODS, TUNING_METHODS, STATS_METHODS},
      [KIND_VIEW] = {VIEW_METHODS},
      [KIND_FUTURE] = {FUTURE_METHODS, CONTINUATION_METHODS, HANDLER_METHODS},
      [KIND_ATOMIC] = {ATOMIC_METHODS},
      [KIND_LATCH] = {LATCH_METHODS},
      [KIND_CHANNEL] = {CHANNEL_METHODS},
      [KIND_LOCAL] = {LOCAL_METHODS},
      [KIND_PROMISE] = {PROMISE_METHODS},
      [KIND_SEMAPHORE] = {SEMAPHORE_METHODS}};
  if (kind == KIND_BUFFER) buffer_add_methods(L, context);
  if (kind == KIND_FROZEN) frozen_add_methods(L, context);
  if (METAMETHODS[kind]) bind_functions(L, context, METAMETHODS[kind]);
  if (!METHODS[kind][0]) return;
  /* Roomy, so that the common methods do not collide. */
  lua_createtable(L, 0, 64);
  for (const luaL_Reg *const *set = METHODS[kind]; *set; set++) bind_functions(L, context, *set);
  if (kind == KIND_POOL || kind == KIND_VIEW) add_submitting_methods(L, context);
  if (kind == KIND_FUTURE) bind_scripted(L, "poll", (const char *const[]){"onComplete", NULL});
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, METHODS_FIELD);
  lua_setfield(L, -2, "__index");
}

static int now(lua_State *L) {
  lua_pushnumber(L, nanos_to_seconds(clock_now()));
  return 1;
}

static int available_processors(lua_State *L) {
  lua_pushinteger(L, processors_available());
  return 1;
}

static int finish_sleep(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  blocking_wait(L, context_of(L), (Goal){0}, kept_deadline(L), finish_sleep);
  return 0;
}

static int sleep_for(lua_State *L) {
  keep_deadline(L, clock_after(check_duration(L, context_of(L), 1)));
  switch_point(L, context_of(L));
  return finish_sleep(L, LUA_OK, 0);
}

static int current_thread_name(lua_State *L) {
  const Worker *worker = worker_current();
  lua_pushstring(L, worker ? worker->name : "main");
  return 1;
}

static int current_pool(lua_State *L) {
  Context *context = context_of(L);
  if (context->own_pool)
    handle_push(L, context, context->own_pool);
  else
    lua_pushnil(L);
  return 1;
}

static int current_task(lua_State *L) {
  Job *job = job_in(context_of(L));
  if (job && job->task)
    handle_push(L, job->context, job->task);
  else
    lua_pushnil(L);
  return 1;
}

static int register_class(lua_State *L) {
  size_t length;
  luaL_checktype(L, 1, LUA_TSTRING);
  const char *name = lua_tolstring(L, 1, &length);
  luaL_argcheck(L, length > 0 && strlen(name) == length, 1, "the name is empty or has a zero byte");
  luaL_checktype(L, 2, LUA_TTABLE);
  lua_settop(L, 3);
  Options codec = options_open(L, 3, "codec.", "encode, decode");
  bool has_encode = option_function(codec, "encode");
  bool has_decode = option_function(codec, "decode");
  luaL_argcheck(L, !codec.index || (has_encode && has_decode), 3,
                "a codec needs encode and decode");
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  class_register(L, context_of(L));
  class_forget_definitions(L, context_of(L));
  lua_insert(L, 4);
  lua_rawseti(L, 4, CLASS_DECODE);
  lua_rawseti(L, 4, CLASS_ENCODE);
  lua_settop(L, 2);
  return 1;
}

static int push_wake_descriptor(lua_State *L, const char *call) {
  int descriptor = task_set_descriptor(completions_of(L, context_of(L)));
  lua_pushinteger(L, descriptor);
  if (descriptor >= 0) return 1;
  errno = -descriptor;
  luaL_fileresult(L, false, NULL);
  return raise_mistake(L, "%s cannot make its descriptor: %s", call, lua_tostring(L, -2));
}

static int poll_descriptor(lua_State *L) {
  if (WAKE_DESCRIPTOR_IS_EVENT) return raise_mistake(L, "Windows has no pollfd: use pollHandle");
  return push_wake_descriptor(L, "pollfd");
}

static int poll_handle(lua_State *L) {
  if (!WAKE_DESCRIPTOR_IS_EVENT) return raise_mistake(L, "only Windows has pollHandle: use pollfd");
  return push_wake_descriptor(L, "pollHandle");
}

static const luaL_Reg FUNCTIONS[] = {{"now", now},
                                     {"availableProcessors", available_processors},
                                     {"sleep", sleep_for},
                                     {"currentThreadName", current_thread_name},
                                     {"currentPool", current_pool},
                                     {"currentTask", current_task},
                                     {"register", register_class},
                                     {"pollfd", poll_descriptor},
                                     {"pollHandle", poll_handle},
                                     {"simulate", simulate_call},
                                     {"startTrace", tracing_start},
                                     {"stopTrace", tracing_stop},
                                     {0}};

static void abandon_calls(Context *context, lua_State *waiting) {
  rejection_abandon(context, waiting);
  simulate_abandon(context, waiting);
}

/* Closing a host's state closes its pools. The layers let go from the top down. */
static int close_context(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  abandon_calls(context, NULL);
  context_release_handles(L, context);
  if (context->is_host && context->group && !object_is_stale(context->group))
    script_end_close_pools(context);
  map_clear(&execution_of(context)->harmless_calls);
  transfer_close(context);
  context_close(context);
  return 0;
}

Context *module_context(lua_State *L) {
  static const Library LIBRARY = {sizeof(Api), close_context, module_open,
                                  add_methods, script_push,   abandon_calls};
  Context *context = context_find(L);
  if (context) return context;
  reports_begin();
  bytecode_probe(L);
  layout_probe_tables(L);
  context = transfer_new_context(L, &LIBRARY, true);
  modules_watch(L, context);
  return context;
}

static void push_module_table(lua_State *L, Context *context) {
  static const luaL_Reg *const SETS[] = {FUNCTIONS,         FACTORY_FUNCTIONS, SUBMIT_FUNCTIONS,
                                         FUTURE_FUNCTIONS,  SHARED_FUNCTIONS,  BUFFER_FUNCTIONS,
                                         PROMISE_FUNCTIONS, FROZEN_FUNCTIONS,  NULL};
  lua_createtable(L, 0, 64);
  for (const luaL_Reg *const *set = SETS; *set; set++) bind_functions(L, context, *set);
  bind_scripted(L, "invoke", (const char *const[]){"asCompleted", NULL});
  bind_scripted(L, "poll", (const char *const[]){"poll", "run", "await", "setAwaiter", NULL});
  bind_scripted(L, "share", (const char *const[]){"shareModule", NULL});
  bind_scripted(L, "explain", (const char *const[]){"explain", NULL});
  bind_scripted(L, "dump", (const char *const[]){"dump", NULL});
  fork_join_push(L, context);
  lua_setfield(L, -2, "forkJoin");
  push_time_units(L, context);
  lua_setfield(L, -2, "TimeUnit");
}

static void add_internal_module(lua_State *L, Context *context) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  if (!luaL_getsubtable(L, LUA_REGISTRYINDEX, INTERNAL_MODULE_NAME)) {
    bind_functions(L, context, INTERNAL_FUNCTIONS);
    bind_functions(L, context, COMPLETION_FUNCTIONS);
    bind_functions(L, context, BULK_FUNCTIONS);
    bind_functions(L, context, INSPECTION_FUNCTIONS);
    bind_functions(L, context, SHARING_FUNCTIONS);
    bind_functions(L, context, DUMP_FUNCTIONS);
    bind_functions(L, context, FUTURE_INTERNALS);
    fork_join_add_internals(L, context);
    lua_pushcfunction(L, refuse_unit);
    lua_setfield(L, -2, "refuseUnit");
    builtin_name(L, context, INTERNAL_MODULE_NAME, strlen(INTERNAL_MODULE_NAME));
  }
  lua_setfield(L, -2, INTERNAL_MODULE_NAME);
  lua_pop(L, 1);
}

/* A state has one module table, however often it is opened. */
int module_open(lua_State *L) {
  luaL_checkversion(L);
  Context *context = module_context(L);
  add_internal_module(L, context);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, FUNCTIONS) != LUA_TNIL) return 1;
  lua_pop(L, 1);
  push_module_table(L, context);
  builtin_name(L, context, MODULE_NAME, strlen(MODULE_NAME));
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, FUNCTIONS);
  return 1;
}

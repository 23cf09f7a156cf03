#include "worker/libraries.h"

#include <stdio.h>
#include <string.h>

#include "platform/process.h"
#include "values/modules.h"
#include "values/prelude.h"
#include "worker/blocking.h"
#include "worker/commands.h"
#include "worker/failure.h"
#include "worker/files.h"
#include "worker/interrupt.h"
#include "worker/job.h"

/* ---- pcall, xpcall and load ---- */

/* A worker's pcall, xpcall and load, which do not hold an interrupt back. */

/* The stack of an xpcall that is under way. */
enum { XPCALL_JOB = 1, XPCALL_HANDLER, XPCALL_RESULTS };

static Context *context_of_guard(lua_State *L) { return state_of(L)->context; }

/* For code that has caught the error on top: if the job is being stopped, the error is not lost. */
static void keep_if_stopping(lua_State *L, const Context *context, size_t mark) {
  if (interrupt_delivered_since(context, mark)) failure_note_error(L, job_in(context));
}

static int return_error(lua_State *L, lua_KContext mark) {
  Context *context = context_of_guard(L);
  keep_if_stopping(L, context, (size_t)mark);
  interrupt_pass_on(L, context, (size_t)mark);
  loading_end_if_failed(L, context, L);
  lua_pushboolean(L, false);
  lua_insert(L, -2);
  return 2;
}

/* A wait that cannot end is given up. An interrupt of the wait is passed on all the same. */
static int return_error_after_wait(lua_State *L, int status, lua_KContext mark) {
  if (status != LUA_OK && status != LUA_YIELD) lua_pop(L, 1);
  handovers_drop_left(job_in(context_of_guard(L)));
  return return_error(L, mark);
}

/* Everything from `first` up is a result, and the first of them is already `true`. */
static int finish_call(lua_State *L, int status, lua_KContext mark, int first) {
  if (status == LUA_OK || status == LUA_YIELD) return lua_gettop(L) - first + 1;
  Context *context = context_of_guard(L);
  compat_name_exception(L, status);
  if (!job_in(context) || !handovers_unwind(L, job_in(context))) return return_error(L, mark);
  blocking_push_handovers_wait(L, context);
  return return_error_after_wait(L, lua_pcallk(L, 2, 0, 0, mark, return_error_after_wait), mark);
}

static int finish_pcall(lua_State *L, int status, lua_KContext mark) {
  return finish_call(L, status, mark, 1);
}

static int finish_xpcall(lua_State *L, int status, lua_KContext mark) {
  return finish_call(L, status, mark, XPCALL_RESULTS);
}

static int guarded_pcall(lua_State *L) {
  lua_KContext mark = (lua_KContext)interrupt_mark(context_of_guard(L));
  luaL_checkany(L, 1);
  lua_pushboolean(L, true);
  lua_insert(L, 1);
  int status = lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, mark, finish_pcall);
  return finish_pcall(L, status, mark);
}

static int guarded_xpcall(lua_State *L) {
  const Context *context = context_of_guard(L);
  lua_KContext mark = (lua_KContext)interrupt_mark(context);
  int arguments = lua_gettop(L) - 2;
  luaL_checktype(L, XPCALL_HANDLER, LUA_TFUNCTION);
  lua_pushboolean(L, true);
  lua_pushvalue(L, 1);
  lua_rotate(L, XPCALL_RESULTS, 2);
  lua_pushlightuserdata(L, job_in(context));
  lua_replace(L, XPCALL_JOB);
  int status = lua_pcallk(L, arguments, LUA_MULTRET, XPCALL_HANDLER, mark, finish_xpcall);
  return finish_xpcall(L, status, mark);
}

/* Sets the mode among the arguments of `load`. */
static void allow_only_text(lua_State *L) {
  if (lua_gettop(L) < 3) lua_settop(L, 3);
  lua_pushliteral(L, "t");
  lua_replace(L, 3);
}

/* `load` catches the errors of a reader function. */
static int guarded_load(lua_State *L) {
  size_t mark = interrupt_mark(context_of_guard(L));
  if (context_of_guard(L)->is_confined) allow_only_text(L);
  int count = stand_in_call_stock(L, STOCK_LOAD);
  interrupt_pass_on(L, context_of_guard(L), mark);
  return count;
}

/* The innermost pcall or xpcall that has called the running function, or NULL. */
static lua_CFunction find_protected_call(lua_State *L, lua_Debug *frame) {
  const Layout *layout = &context_of_guard(L)->layout;
  if (!lua_checkstack(L, 2) || !lua_getstack(L, 0, frame)) return NULL;
  for (int level = 1; layout_step_outwards(layout, L, frame, level); level++) {
    lua_getinfo(L, "f", frame);
    lua_CFunction function = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    if (function == guarded_pcall || function == guarded_xpcall) return function;
  }
  return NULL;
}

bool guard_is_protected(lua_State *L) {
  lua_Debug frame;
  return find_protected_call(L, &frame) != NULL;
}

/* The called function has the first slot that the frame does not; a __close handler lies higher. */
bool guard_is_unwinding(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "f", frame);
  lua_CFunction function = lua_tocfunction(L, -1);
  lua_pop(L, 1);
  if (function != guarded_pcall && function != guarded_xpcall) return false;
  bool has_slot = lua_getlocal(L, frame, function == guarded_pcall ? 2 : XPCALL_RESULTS + 1);
  lua_pop(L, has_slot);
  return has_slot;
}

static int keep_error(lua_State *L) {
  (void)L;
  return 1;
}

static bool runs_inside(const Job *job, const Job *other) {
  do job = job->outer;
  while (job && job != other);
  return job != NULL;
}

/*
 * The handler would change what __close is given, and could run inside the hook, where nothing
 * stops it. Lua finds a handler by its place on the stack, so another is put in that place. The
 * xpcall of a task that has run this job in place is not concerned.
 */
void guard_silence_handler(lua_State *L, const Job *job) {
  lua_Debug frame;
  if (find_protected_call(L, &frame) != guarded_xpcall || !lua_getlocal(L, &frame, XPCALL_JOB))
    return;
  bool is_concerned = lua_islightuserdata(L, -1) && !runs_inside(job, lua_touserdata(L, -1));
  lua_pop(L, 1);
  if (!is_concerned) return;
  lua_pushcfunction(L, keep_error);
  lua_setlocal(L, &frame, XPCALL_HANDLER);
}

void guard_base_library(lua_State *L, State *state) {
  static const Replacement CALLS[] = {{"pcall", guarded_pcall, STOCK_UNUSED},
                                      {"xpcall", guarded_xpcall, STOCK_UNUSED},
                                      {"load", guarded_load, STOCK_LOAD},
                                      {0}};
  stand_in_install(L, state, LUA_GNAME, CALLS);
}

/* ---- Coroutines ---- */

/*
 * A worker's coroutine functions. They tell the interrupt which coroutine runs and pass it
 * outwards, and they keep scripts away from the coroutines that carry a pool's tasks.
 */

/* Closing a coroutine begins Lua's own count of C calls anew, so that cannot stop a recursion. */
#define NESTED_RESETS_STACK ((uintptr_t)64 << 10)

static bool carries_task(lua_State *L, const lua_State *coroutine) {
  const State *state = state_of(L);
  if (!state->coroutines) return false;
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->coroutines);
  bool carries = lua_rawgetp(L, -1, coroutine) != LUA_TNIL;
  lua_pop(L, 2);
  return carries;
}

/* Running, or waiting for a coroutine that it has resumed. */
static bool is_active(lua_State *coroutine) {
  lua_Debug frame;
  return lua_status(coroutine) == LUA_OK && lua_getstack(coroutine, 0, &frame);
}

/* Lua itself refuses to resume or close an active coroutine. */
static lua_State *check_coroutine(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTHREAD);
  lua_State *coroutine = lua_tothread(L, 1);
  luaL_argcheck(L, !carries_task(L, coroutine) || is_active(coroutine), 1,
                "this coroutine belongs to the pool");
  return coroutine;
}

/* Returns the coroutine that ran before. */
static lua_State *switch_to(Job *job, lua_State *coroutine) {
  if (!job) return NULL;
  lua_State *before = job->running;
  job_switch(job, coroutine);
  return before;
}

/* Closes its variables; an error, its own or theirs, moves to L. */
static int reset(lua_State *L, lua_State *coroutine) {
  State *state = state_of(L);
  Job *job = job_in(state->context);
  uintptr_t outermost = state->outermost_reset, here = STACK_POSITION();
  if (outermost && outermost - here > NESTED_RESETS_STACK) {
    lua_pushliteral(L, "C stack overflow");
    return LUA_ERRRUN;
  }
  lua_State *before = switch_to(job, coroutine);
  if (!outermost) state->outermost_reset = here;
  layout_allow_hooks(&state->context->layout, coroutine, true); /* it may have died inside a hook */
  int status = compat_reset_coroutine(coroutine);
  state->outermost_reset = outermost;
  switch_to(job, before);
  if (status != LUA_OK) lua_xmove(coroutine, L, 1);
  return status;
}

static int raise_in_coroutine(lua_State *L) { return lua_error(lua_touserdata(L, 1)); }

/*
 * A reset would close a suspended coroutine's variables with nil, as if all were well. An error
 * raised in it closes them with that error, and Lua then passes it to the main thread.
 */
static void end_with_interrupt(lua_State *L, Job *job, lua_State *coroutine) {
  lua_State *main = job->state->L;
  interrupt_push_error(L, job);
  if (!lua_checkstack(coroutine, 1) || !lua_checkstack(main, 2)) return;
  lua_xmove(L, coroutine, 1);
  lua_pushcfunction(main, raise_in_coroutine);
  lua_pushlightuserdata(main, coroutine);
  lua_State *before = switch_to(job, coroutine);
  lua_pcall(main, 1, 0, 0);
  switch_to(job, before);
  lua_xmove(main, L, 1);
  compat_reset_coroutine(coroutine); /* from Lua 5.4.8 on, the error has become its status */
  lua_settop(coroutine, 0);
  failure_note_error(L, job);
}

static bool has_failed(lua_State *coroutine) {
  return lua_status(coroutine) != LUA_OK && lua_status(coroutine) != LUA_YIELD;
}

static void pass_interrupt_out(lua_State *L, Job *job, lua_State *coroutine, size_t mark) {
  if (!job || !interrupt_delivered_since(job->context, mark)) return;
  if (job->has_yielded_to_stop) {
    job->has_yielded_to_stop = false;
    end_with_interrupt(L, job, coroutine);
  } else if (has_failed(coroutine) && lua_checkstack(coroutine, 1)) {
    lua_pushvalue(coroutine, -1);
    lua_xmove(coroutine, L, 1);
    failure_note_error(L, job);
    if (reset(L, coroutine) != LUA_OK) failure_note_error(L, job);
  }
  interrupt_pass_on(L, job->context, mark);
}

/*
 * Resumes with the top `count` values. Returns how many came back, or -1 with the error on top. If
 * a manual pool's task waits in the coroutine, this yields too, and `again` must call it once more.
 */
static int resume(lua_State *L, lua_State *coroutine, int count, size_t mark, lua_KFunction again) {
  Job *job = job_in(state_of(L)->context);
  if (!lua_checkstack(coroutine, count)) {
    lua_pushliteral(L, "too many arguments to resume");
    return -1;
  }
  lua_xmove(L, coroutine, count);
  bool passes_waits = job && job->yieldable == L && lua_isyieldable(L);
  if (passes_waits) job->yieldable = coroutine;
  lua_State *before = switch_to(job, coroutine);
  int status = compat_resume(coroutine, L, count, &count);
  switch_to(job, before);
  if (passes_waits) job->yieldable = L;
  if (passes_waits && job->is_paused) return lua_yieldk(L, 0, (lua_KContext)mark, again);
  pass_interrupt_out(L, job, coroutine, mark);
  if (status != LUA_OK && status != LUA_YIELD) {
    lua_xmove(coroutine, L, 1);
    loading_end_if_failed(L, state_of(L)->context, coroutine);
    return -1;
  }
  if (!lua_checkstack(L, count + 1)) {
    lua_pop(coroutine, count);
    lua_pushliteral(L, "too many results to resume");
    return -1;
  }
  lua_xmove(coroutine, L, count);
  return count;
}

static lua_KContext mark_of(lua_State *L) {
  return (lua_KContext)interrupt_mark(state_of(L)->context);
}

static int go_on_resuming(lua_State *L, int unused, lua_KContext mark) {
  int count = resume(L, lua_tothread(L, 1), lua_gettop(L) - 1, (size_t)mark, go_on_resuming);
  (void)unused;
  lua_pushboolean(L, count >= 0);
  lua_replace(L, 1);
  return lua_gettop(L);
}

static int guarded_resume(lua_State *L) {
  check_coroutine(L);
  return go_on_resuming(L, LUA_OK, mark_of(L));
}

static int go_on_wrapped(lua_State *L, int unused, lua_KContext mark) {
  lua_State *coroutine = lua_tothread(L, lua_upvalueindex(1));
  int count = resume(L, coroutine, lua_gettop(L), (size_t)mark, go_on_wrapped);
  (void)unused;
  if (count >= 0) return count;
  int status = has_failed(coroutine) ? reset(L, coroutine) : LUA_ERRRUN;
  if (status != LUA_ERRMEM && lua_type(L, -1) == LUA_TSTRING) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int resume_wrapped(lua_State *L) { return go_on_wrapped(L, LUA_OK, mark_of(L)); }

static int guarded_wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_State *coroutine = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_xmove(L, coroutine, 1);
  lua_pushcclosure(L, resume_wrapped, 1);
  return 1;
}

static int guarded_close(lua_State *L) {
  const Context *context = state_of(L)->context;
  if (LUA_CLOSES_RUNNING && (lua_isnone(L, 1) || lua_tothread(L, 1) == L))
    return carries_task(L, L) ? luaL_error(L, "cannot close main thread")
                              : stand_in_call_stock(L, STOCK_CLOSE);
  lua_State *coroutine = check_coroutine(L);
  size_t mark = interrupt_mark(context);
  if (is_active(coroutine))
    return luaL_error(L, "cannot close a %s coroutine", coroutine == L ? "running" : "normal");
  lua_settop(L, 1);
  bool is_closed = reset(L, coroutine) == LUA_OK;
  if (!is_closed) keep_if_stopping(L, context, mark);
  lua_pushboolean(L, is_closed);
  interrupt_pass_on(L, context, mark);
  lua_insert(L, 2);
  return lua_gettop(L) - 1;
}

static int guarded_yield(lua_State *L) {
  const Job *job = job_in(state_of(L)->context);
  if (!job || job->coroutine != L) return lua_yield(L, lua_gettop(L));
  lua_pushliteral(L, "attempt to yield from outside a coroutine");
  return lua_error(L);
}

/* To a script, the coroutine that carries its task is the main one. */
static int guarded_running(lua_State *L) {
  bool is_main = lua_pushthread(L);
  lua_pushboolean(L, is_main || carries_task(L, L));
  return 2;
}

static int guarded_isyieldable(lua_State *L) {
  lua_State *coroutine = lua_isnone(L, 1) ? L : lua_tothread(L, 1);
  luaL_argexpected(L, coroutine, 1, "thread");
  lua_pushboolean(L, lua_isyieldable(coroutine) && !carries_task(L, coroutine));
  return 1;
}

void guard_coroutine_library(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {{"resume", guarded_resume, STOCK_UNUSED},
                                          {"wrap", guarded_wrap, STOCK_UNUSED},
                                          {"close", guarded_close, STOCK_CLOSE},
                                          {"yield", guarded_yield, STOCK_UNUSED},
                                          {"running", guarded_running, STOCK_UNUSED},
                                          {"isyieldable", guarded_isyieldable, STOCK_UNUSED},
                                          {0}};
  stand_in_install(L, state, LUA_COLIBNAME, FUNCTIONS);
}

/* ---- The debug library ---- */

/*
 * A worker's debug.sethook and debug.gethook, which neither remove nor show the interrupt's hook.
 */

static const struct {
  char letter;
  int mask;
} EVENTS[] = {{'c', LUA_MASKCALL}, {'r', LUA_MASKRET}, {'l', LUA_MASKLINE}};

#define EVENT_COUNT (sizeof EVENTS / sizeof *EVENTS)

/* The first argument if it is a coroutine, else the running one. */
static void push_coroutine(lua_State *L) {
  if (lua_isthread(L, 1))
    lua_pushvalue(L, 1);
  else
    lua_pushthread(L);
}

static int guarded_sethook(lua_State *L) {
  int function = 1 + lua_isthread(L, 1), mask = 0, count = 0;
  if (!lua_isnoneornil(L, function)) {
    const char *letters = luaL_checkstring(L, function + 1);
    luaL_checktype(L, function, LUA_TFUNCTION);
    count = (int)luaL_optinteger(L, function + 2, 0);
    mask = count > 0 ? LUA_MASKCOUNT : 0;
    for (size_t i = 0; i < EVENT_COUNT; i++)
      if (strchr(letters, EVENTS[i].letter)) mask |= EVENTS[i].mask;
  }
  lua_settop(L, function);
  push_coroutine(L);
  lua_insert(L, -2);
  debug_hook_set(L, mask, count);
  Job *job = job_in(state_of(L)->context);
  if (job) job_switch(job, job->running); /* asks again for an interrupt that is on its way */
  return 0;
}

static int guarded_gethook(lua_State *L) {
  push_coroutine(L);
  DebugHook hook = debug_hook_get(L);
  if (!hook.function) return 1;
  if (lua_isnil(L, -1)) lua_pushliteral(L, "external hook");
  char letters[EVENT_COUNT];
  size_t length = 0;
  for (size_t i = 0; i < EVENT_COUNT; i++)
    if (hook.mask & EVENTS[i].mask) letters[length++] = EVENTS[i].letter;
  lua_pushlstring(L, letters, length);
  lua_pushinteger(L, hook.count);
  return 3;
}

void guard_debug_library(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {
      {"sethook", guarded_sethook, STOCK_UNUSED}, {"gethook", guarded_gethook, STOCK_UNUSED}, {0}};
  stand_in_install(L, state, LUA_DBLIBNAME, FUNCTIONS);
}

/* ---- Opening the libraries ---- */

INTERNAL_VARIABLE const char *const LIBRARY_NAMES[] = {
    "base", "package", "coroutine", "table", "io", "os", "string", "math", "utf8", "debug", NULL};

static int print_whole_line(lua_State *L) {
  const Embedding *embedding = state_of(L)->blueprint->embedding;
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, NULL);
    luaL_addvalue(&line);
  }
  bool is_redirected = embedding && embedding->print;
  if (!is_redirected) luaL_addchar(&line, '\n');
  luaL_pushresult(&line);
  size_t length;
  const char *text = lua_tolstring(L, -1, &length);
  if (is_redirected)
    embedding->print(text, length, embedding->argument);
  else if (fwrite(text, 1, length, stdout) == length)
    fflush(stdout);
  return 0;
}

/* Modules read a global with `rawget` in order to get past a strict guard. */
static int rawget_with_prelude(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checkany(L, 2);
  lua_settop(L, 2);
  lua_pushvalue(L, 2);
  if (lua_rawget(L, 1) != LUA_TNIL) return 1;
  lua_pushglobaltable(L);
  lua_rawequal(L, 1, -1) ? prelude_push_for_load(L, state_of(L)->context) : lua_pop(L, 1);
  return 1;
}

static void adjust_base(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {{"print", print_whole_line, STOCK_UNUSED},
                                          {"rawget", rawget_with_prelude, STOCK_UNUSED},
                                          {0}};
  stand_in_install(L, state, LUA_GNAME, FUNCTIONS);
  guard_base_library(L, state);
}

/* The __newindex of the registry's table from each C module's path to its handle. */
static int keep_module_loaded(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) shared_library_keep(lua_tostring(L, 2), lua_touserdata(L, 3));
  lua_rawset(L, 1);
  return 0;
}

/* Whether this call of `require` has to load a module, and no other call is loading one. */
static bool starts_outermost_load(lua_State *L, const Context *context) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_getfield(L, -1, lua_tostring(L, 1));
  bool is_loaded = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return !is_loaded && !modules_task_is_loading(L, context);
}

static int require_with_settings(lua_State *L) {
  Context *context = state_of(L)->context;
  luaL_checkstring(L, 1);
  if (context->is_closed || !starts_outermost_load(L, context))
    return stand_in_call_stock(L, STOCK_REQUIRE);
  loading_begin(L, context, 1);
  int count = stand_in_call_stock(L, STOCK_REQUIRE);
  lua_pushnil(L); /* so that this call no longer looks like one that is loading */
  lua_replace(L, 2);
  loading_end(L, context);
  return count;
}

/* The standard `require` finds the package library, which is on top, in its upvalue. */
static void replace_require(lua_State *L, State *state) {
  static const Replacement REQUIRE[] = {{"require", require_with_settings, STOCK_REQUIRE}, {0}};
  lua_pushglobaltable(L);
  stand_in_install(L, state, LUA_GNAME, REQUIRE);
  lua_pushvalue(L, -2);
  lua_pushcclosure(L, require_with_settings, 1);
  lua_setfield(L, -2, "require");
  lua_pop(L, 1);
}

/* A C module may have left threads or destructors behind, so its code is never unloaded. */
static void adjust_package(lua_State *L, State *state) {
  replace_require(L, state);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, "_CLIBS");
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, keep_module_loaded);
  lua_setfield(L, -2, "__newindex");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

static int refuse_exit(lua_State *L) {
  return luaL_error(L, "os.exit is not allowed in a task: it would end the whole process");
}

/* Asking for the locale that is set already changes nothing, and is allowed. */
static int query_locale(lua_State *L) {
  const char *wanted = luaL_optstring(L, 1, NULL);
  lua_settop(L, 2);
  lua_pushvalue(L, 1);
  lua_pushnil(L);
  lua_replace(L, 1);
  stand_in_call_stock(L, STOCK_SETLOCALE);
  if (!wanted || lua_rawequal(L, -1, -2)) return 1;
  return luaL_error(L, "os.setlocale may only query in a task: all threads share the locale");
}

static void push_date_table(lua_State *L, const struct tm *date) {
  const struct {
    const char *key;
    lua_Integer value;
  } fields[] = {{"year", (lua_Integer)date->tm_year + 1900},
                {"month", date->tm_mon + 1},
                {"day", date->tm_mday},
                {"hour", date->tm_hour},
                {"min", date->tm_min},
                {"sec", date->tm_sec},
                {"yday", date->tm_yday + 1},
                {"wday", date->tm_wday + 1}};
  lua_createtable(L, 0, 9);
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    field_set_integer(L, fields[i].key, fields[i].value);
  if (date->tm_isdst >= 0) field_set_flag(L, "isdst", date->tm_isdst);
}

/* The length of the C99 conversion that follows a '%', or 0. */
static size_t conversion_length(const char *text) {
  const char *letters = text[0] == 'E'   ? "cCxXyY"
                        : text[0] == 'O' ? "deHImMSuUVwWy"
                                         : "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%";
  size_t length = text[0] == 'E' || text[0] == 'O' ? 2 : 1;
  return text[length - 1] && strchr(letters, text[length - 1]) ? length : 0;
}

static void push_date_text(lua_State *L, const char *at, const char *end, const struct tm *date) {
  enum { LONGEST_CONVERTED = 250 };
  luaL_Buffer text;
  for (luaL_buffinit(L, &text); at < end; at++) {
    if (*at != '%') {
      luaL_addchar(&text, *at);
      continue;
    }
    char conversion[sizeof "%Ec"] = {0};
    size_t length = conversion_length(at + 1);
    if (!length) luaL_argerror(L, 1, lua_pushfstring(L, "invalid conversion specifier '%s'", at));
    memcpy(conversion, at, 1 + length);
    char *room = luaL_prepbuffsize(&text, LONGEST_CONVERTED);
    luaL_addsize(&text, strftime(room, LONGEST_CONVERTED, conversion, date));
    at += length;
  }
  luaL_pushresult(&text);
}

/* Unless Lua was built with LUA_USE_POSIX, its os.date has one buffer for all threads. */
static int format_date(lua_State *L) {
  size_t length;
  const char *format = luaL_optlstring(L, 1, "%c", &length), *end = format + length;
  lua_Integer seconds = luaL_opt(L, luaL_checkinteger, 2, (lua_Integer)time(NULL));
  bool is_utc = *format == '!';
  struct tm date;
  luaL_argcheck(L, (time_t)seconds == seconds, 2, "time out-of-bounds");
  if (!clock_split_time((time_t)seconds, is_utc, &date))
    return luaL_error(L, "date result cannot be represented in this installation");
  format += is_utc;
  strcmp(format, "*t") == 0 ? push_date_table(L, &date) : push_date_text(L, format, end, &date);
  return 1;
}

static void adjust_os(lua_State *L, State *state) {
  static const Replacement DATE[] = {{"date", format_date, STOCK_UNUSED}, {0}};
  static const Replacement FUNCTIONS[] = {{"exit", refuse_exit, STOCK_UNUSED},
                                          {"setlocale", query_locale, STOCK_SETLOCALE},
                                          {"execute", commands_execute, STOCK_UNUSED},
                                          {0}};
  stand_in_install(L, state, LUA_OSLIBNAME, FUNCTIONS);
  if (GMTIME_IS_SHARED) stand_in_install(L, state, LUA_OSLIBNAME, DATE);
}

/*
 * Lua's own seed is the time and an address, which states made in turn often share. In a simulation
 * it depends only on the simulation's seed, and on which pool, worker and state this is.
 */
static void adjust_math(lua_State *L, State *state) {
  static _Atomic uint64_t states_made;
  const Worker *worker = state->runtime->worker;
  const Simulation *simulation = group_of(worker->pool)->simulation;
  uint64_t which = member_of(worker->pool)->number << 44 ^ (uint64_t)worker->number << 22 ^
                   state->runtime->states_made;
  lua_getfield(L, -1, "randomseed");
  lua_pushinteger(L, (lua_Integer)(simulation ? simulation_seed(simulation)
                                              : (uint64_t)clock_real() ^ (uintptr_t)L << 20));
  lua_pushinteger(L, (lua_Integer)(simulation ? which : ++states_made));
  lua_call(L, 2, 0);
}

static const struct {
  lua_CFunction open;
  void (*adjust)(lua_State *L, State *state);
} LIBRARIES[] = {{luaopen_base, adjust_base},
                 {luaopen_package, adjust_package},
                 {luaopen_coroutine, guard_coroutine_library},
                 {luaopen_table, NULL},
                 {luaopen_io, files_adjust_library},
                 {luaopen_os, adjust_os},
                 {luaopen_string, NULL},
                 {luaopen_math, adjust_math},
                 {luaopen_utf8, NULL},
                 {luaopen_debug, guard_debug_library}};

void libraries_open(lua_State *L, State *state) {
  for (unsigned i = 0; LIBRARY_NAMES[i]; i++) {
    if (i > 0 && !(state->blueprint->libraries >> i & 1)) continue;
    luaL_requiref(L, i == 0 ? LUA_GNAME : LIBRARY_NAMES[i], LIBRARIES[i].open, true);
    if (LIBRARIES[i].adjust) LIBRARIES[i].adjust(L, state);
    lua_pop(L, 1);
  }
}

/* ---- Confinement ---- */

/* package.searchers begins with those for package.preload and for Lua files. */
#define SEARCHERS_WITHOUT_C 2

static void remove_field(lua_State *L, const char *name) {
  lua_pushnil(L);
  lua_setfield(L, -2, name);
}

static void remove_c_loaders(lua_State *L) {
  remove_field(L, "loadlib");
  lua_getfield(L, -1, "searchers");
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > SEARCHERS_WITHOUT_C; i--) {
    lua_pushnil(L);
    lua_rawseti(L, -2, i);
  }
}

void confinement_apply(lua_State *L, State *state) {
  Context *context = state->context;
  int top = lua_gettop(L);
  context->is_confined = true;
  if (lua_getglobal(L, LUA_LOADLIBNAME) == LUA_TTABLE) remove_c_loaders(L);
  if (lua_getglobal(L, LUA_IOLIBNAME) == LUA_TNIL) {
    lua_pushglobaltable(L);
    remove_field(L, "dofile");
    remove_field(L, "loadfile");
  }
  lua_settop(L, top);
  if (!state->blueprint->memory_limit) return;
  if (!(state->memory.account = account_new(state->blueprint->account))) raise_no_memory(L);
  context->pacing.account = state->memory.account;
}

/* ---- Warnings ---- */

/* A piece for which there is no memory is left out. */
static void append_to_warning(Warnings *warnings, const char *piece) {
  size_t length = strlen(piece);
  char *text = memory_resize(warnings->text, warnings->length + length + 1);
  if (!text) return;
  memcpy(text + warnings->length, piece, length + 1);
  warnings->text = text;
  warnings->length += length;
}

static void obey(Warnings *warnings, const char *control) {
  if (strcmp(control, "@on") == 0) warnings->are_on = true;
  if (strcmp(control, "@off") == 0) warnings->are_on = false;
}

static void on_warning(void *argument, const char *piece, int is_continued) {
  State *state = argument;
  Warnings *warnings = &state->warnings;
  bool is_first = !warnings->is_continued;
  warnings->is_continued = is_continued;
  if (is_first && !is_continued && piece[0] == '@') {
    obey(warnings, piece);
  } else if (warnings->are_on) {
    if (is_first) append_to_warning(warnings, "Lua warning: ");
    append_to_warning(warnings, piece);
    if (is_continued) return;
    embedding_report(state->blueprint->embedding, warnings->text ? warnings->text : piece);
    warnings_close(state);
  }
}

void warnings_open(State *state) {
  state->warnings.are_on = state->blueprint->warns;
  lua_setwarnf(state->L, on_warning, state);
}

void warnings_close(State *state) {
  memory_free(state->warnings.text);
  state->warnings.text = NULL;
  state->warnings.length = 0;
}

bool warnings_are_on(const Context *context) {
  return execution_of(context)->state ? execution_of(context)->state->warnings.are_on
                                      : layout_shows_warnings(context->main_thread);
}

/* A worker's pcall, xpcall and load, which do not hold an interrupt back. */
#include "runtime/handovers.h"
#include "runtime/interrupt.h"
#include "runtime/stand_in.h"
#include "transfer/loading.h"

/* The stack of an xpcall that is under way. */
enum { XPCALL_JOB = 1, XPCALL_HANDLER, XPCALL_RESULTS };

static Context *context_of_guard(lua_State *L) { return state_of(L)->context; }

/* Everything from `first` up is a result, and the first of them is already `true`. */
static int finish_call(lua_State *L, int status, lua_KContext mark, int first) {
  if (status == LUA_OK || status == LUA_YIELD) return lua_gettop(L) - first + 1;
  Context *context = context_of_guard(L);
  if (context->job) handovers_unwind(L, context->job);
  interrupt_pass_on(L, context, (size_t)mark);
  compat_name_exception(L, status);
  loading_end_if_failed(L, context, L);
  lua_pushboolean(L, false);
  lua_insert(L, -2);
  return 2;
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

int guard_pcall(lua_State *L) { return guarded_pcall(L); }

static int guarded_xpcall(lua_State *L) {
  const Context *context = context_of_guard(L);
  lua_KContext mark = (lua_KContext)interrupt_mark(context);
  int arguments = lua_gettop(L) - 2;
  luaL_checktype(L, XPCALL_HANDLER, LUA_TFUNCTION);
  lua_pushboolean(L, true);
  lua_pushvalue(L, 1);
  lua_rotate(L, XPCALL_RESULTS, 2);
  lua_pushlightuserdata(L, context->job);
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

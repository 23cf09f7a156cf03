/*
 * A worker's coroutine functions. They tell the interrupt which coroutine runs and pass it
 * outwards, and they keep scripts away from the coroutines that carry a pool's tasks.
 */
#include "runtime/interrupt.h"
#include "runtime/stand_in.h"
#include "transfer/loading.h"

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
  Job *job = state->context->job;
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
  lua_pop(main, 1);
  lua_settop(coroutine, 0);
}

static bool has_failed(lua_State *coroutine) {
  return lua_status(coroutine) != LUA_OK && lua_status(coroutine) != LUA_YIELD;
}

static void pass_interrupt_out(lua_State *L, Job *job, lua_State *coroutine, size_t mark) {
  if (!job || !interrupt_delivered_since(job->context, mark)) return;
  if (job->has_yielded_to_stop) {
    job->has_yielded_to_stop = false;
    end_with_interrupt(L, job, coroutine);
  } else if (has_failed(coroutine)) {
    reset(L, coroutine);
  }
  interrupt_pass_on(L, job->context, mark);
}

/*
 * Resumes with the top `count` values. Returns how many came back, or -1 with the error on top. If
 * a manual pool's task waits in the coroutine, this yields too, and `again` must call it once more.
 */
static int resume(lua_State *L, lua_State *coroutine, int count, size_t mark, lua_KFunction again) {
  Job *job = state_of(L)->context->job;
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
  if (passes_waits && job->pause) return lua_yieldk(L, 0, (lua_KContext)mark, again);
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
  lua_pushboolean(L, reset(L, coroutine) == LUA_OK);
  interrupt_pass_on(L, context, mark);
  lua_insert(L, 2);
  return lua_gettop(L) - 1;
}

static int guarded_yield(lua_State *L) {
  const Job *job = state_of(L)->context->job;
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

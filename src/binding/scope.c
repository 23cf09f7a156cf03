/* What builtin/scope.lua needs of a scope. Each function takes the scope's view. */
#include "binding/view.h"
#include "transfer/decode.h"

static Scope *check_scope(lua_State *L) {
  const View *view = handle_check(L, context_of(L), 1, KIND_VIEW);
  if (!view->is_scope) luaL_error(L, "this view is no scope, and so has no end: use pool:scope");
  return view->options.scope;
}

/* -> the next future to wait for, or nothing when none of its tasks runs any more */
static int next_in_scope(lua_State *L) {
  Scope *scope = check_scope(L);
  Handle *box = handle_new(L, context_of(L), KIND_OPAQUE);
  Future *awaited;
  lua_toclose(L, -1);
  if (!scope_next_awaited(scope, &awaited)) return raise_no_memory(L);
  if (!(box->object = awaited)) return 0;
  handle_push(L, context_of(L), awaited);
  return 1;
}

static int stop_scope(lua_State *L) {
  scope_stop(check_scope(L));
  return 0;
}

static int close_scope(lua_State *L) {
  scope_close(check_scope(L));
  return 0;
}

/* (view, whether only an error that has not been raised before) */
static int raise_scopes_error(lua_State *L) {
  ScopeOutcome outcome = scope_report(check_scope(L));
  if (outcome.was_reported && lua_toboolean(L, 2)) return 0;
  if (outcome.has_timed_out) return error_raise(L, context_of(L), "timeout", "the scope timed out");
  if (outcome.status == STATUS_OK) return 0;
  decode_error(L, context_of(L), outcome.status, outcome.result);
  if (outcome.status != STATUS_FAILED) error_locate(L);
  return lua_error(L);
}

/* In these, the stack has the view and then the error that goes on, if any. */
static int raise_again(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_error(L);
}

static void push_scripted_close(lua_State *L) {
  lua_settop(L, 2);
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
}

/* An interrupt may come at the script's first instruction, before its cleanup is in place. */
static int finish_scopes_close(lua_State *L, int status, lua_KContext unused) {
  if (status == LUA_OK || status == LUA_YIELD) return 0;
  lua_replace(L, 2);
  const View *view = handle_test(L, context_of(L), 1, KIND_VIEW);
  if (view && view->is_scope && !scope_is_closed(view->options.scope)) {
    push_scripted_close(L);
    lua_callk(L, 2, 0, unused, raise_again);
  }
  return lua_error(L);
}

static int close_guarded(lua_State *L) {
  push_scripted_close(L);
  return finish_scopes_close(L, lua_pcallk(L, 2, 0, 0, 0, finish_scopes_close), 0);
}

void guard_scopes_close(lua_State *L, Context *context) {
  lua_pushlightuserdata(L, context);
  lua_getfield(L, -2, "__close");
  lua_pushcclosure(L, close_guarded, 2);
  lua_setfield(L, -2, "__close");
}

INTERNAL_VARIABLE const luaL_Reg SCOPE_FUNCTIONS[] = {{"nextInScope", next_in_scope},
                                                      {"stopScope", stop_scope},
                                                      {"closeScope", close_scope},
                                                      {"raiseScopesError", raise_scopes_error},
                                                      {0}};

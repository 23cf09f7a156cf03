/*
 * Completion queues for the built-in scripts: a state's own, which `poll` takes from, and passing
 * ones.
 */
#include "binding/arguments.h"

CompletionQueue *completions_of(lua_State *L, Context *context) {
  context_check_open(L, context);
  if (context->completions && !object_is_stale(context->completions)) return context->completions;
  context_reset(L, context, TABLE_WATCHES);
  context->completions = completions_new();
  if (!context->completions) raise_no_memory(L);
  return context->completions;
}

static bool is_the_states_own(lua_State *L) { return lua_isnoneornil(L, 1); }

static CompletionQueue *check_completions(lua_State *L) {
  Context *context = context_of(L);
  return is_the_states_own(L) ? completions_of(L, context)
                              : handle_check(L, context, 1, KIND_COMPLETIONS);
}

static int new_completions(lua_State *L) {
  static const char *const RULES[] = {"never", "success", "failure", NULL};
  StopRule rule = (StopRule)luaL_checkoption(L, 1, "never", RULES);
  Handle *handle = handle_new(L, context_of(L), KIND_COMPLETIONS);
  completions_set_rule(handle_fill(L, handle, completions_new()), rule);
  return 1;
}

/*
 * TABLE_WATCHES leads from each tag that the state's own completion queue is yet to deliver to its
 * Watch.
 */
static int watch_future(lua_State *L) {
  Future *future = handle_check(L, context_of(L), 2, KIND_FUTURE);
  lua_Integer tag = luaL_checkinteger(L, 3);
  luaL_argcheck(L, tag != TAG_NONE, 3, "a tag cannot be 0");
  CompletionQueue *queue = check_completions(L);
  if (is_the_states_own(L))
    context_push_writable(L, context_of(L), TABLE_WATCHES); /* may collect */
  Watch *entry = completions_watch(queue, future, tag);
  if (!entry) return raise_no_memory(L);
  if (!is_the_states_own(L)) return 0;
  lua_pushlightuserdata(L, entry);
  lua_rawseti(L, -2, tag);
  return 0;
}

/* Takes the tag's entry out of TABLE_WATCHES, or returns NULL. Allocates nothing. */
static Watch *forget_watch(lua_State *L, lua_Integer tag) {
  context_push(L, context_of(L), TABLE_WATCHES);
  lua_rawgeti(L, -1, tag);
  Watch *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (entry) {
    lua_pushnil(L);
    lua_rawseti(L, -2, tag);
  }
  lua_pop(L, 1);
  return entry;
}

/* (tag): the state's own completion queue will not deliver it. */
static int withdraw_watch(lua_State *L) {
  Context *context = context_of(L);
  if (context->is_closed) return 0;
  CompletionQueue *queue = completions_of(L, context);
  Watch *entry = forget_watch(L, luaL_checkinteger(L, 1));
  if (entry) completions_withdraw(queue, entry);
  return 0;
}

static int take(lua_State *L) {
  int64_t tag = completions_take(check_completions(L));
  if (tag == TAG_NONE) return 0;
  if (is_the_states_own(L)) forget_watch(L, tag);
  lua_pushinteger(L, tag);
  return 1;
}

static int gate(lua_State *L) {
  CompletionQueue *queue = check_completions(L);
  Handle *handle = handle_new(L, context_of(L), KIND_FUTURE);
  handle_fill(L, handle, completions_gate(queue));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg COMPLETION_FUNCTIONS[] = {{"newCompletionQueue", new_completions},
                                                           {"watch", watch_future},
                                                           {"withdraw", withdraw_watch},
                                                           {"take", take},
                                                           {"gate", gate},
                                                           {0}};

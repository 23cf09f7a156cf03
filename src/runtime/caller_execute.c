#include "runtime/caller_execute.h"

#include "platform/child_tree.h"
#include "platform/signals.h"
#include "runtime/commands.h"
#include "runtime/ctrl_c.h"

static int execute_in_caller(lua_State *L) {
  Context *context = context_find(L);
  const char *text = luaL_optstring(L, 1, NULL);
  if (!text) return context->ctrl_c.standard_execute(L);
  Child child;
  unsigned signals = signals_ctrl_c_count();
  ctrl_c_check(L, context);
  int error = child_start(&child, text, NO_PIPE, NULL);
  if (error) return command_push_ending(L, &(Child){.error = error});
  while (!child_wait(&child, CTRL_C_LATENCY) && signals_ctrl_c_count() == signals) continue;
  if (!child.has_ended) child_tree_end(&child, COMMAND_PATIENCE);
  child_abandon(&child);
  ctrl_c_check(L, context);
  return command_push_ending(L, &child);
}

static void find_standard_execute(lua_State *L, Context *context) {
  lua_pushcfunction(L, luaopen_os);
  lua_call(L, 0, 1);
  lua_getfield(L, -1, "execute");
  context->ctrl_c.standard_execute = lua_tocfunction(L, -1);
  context->stand_ins[0] = (StandIn){execute_in_caller, LUA_OSLIBNAME, "execute"};
  lua_pop(L, 2);
}

/* With the os library, the key and any value on top: stores the function if `expected` is there. */
static bool exchange(lua_State *L, lua_CFunction expected, lua_CFunction function) {
  if (!lua_istable(L, -3)) return false;
  lua_pushvalue(L, -2);
  lua_rawget(L, -4);
  bool is_expected = lua_tocfunction(L, -1) == expected;
  lua_pop(L, 1);
  if (!is_expected) return false;
  lua_pushvalue(L, -2);
  lua_pushcfunction(L, function);
  lua_rawset(L, -5);
  return true;
}

/* The third value is the function to put back, or nil. */
void caller_execute_install(lua_State *L, Context *context) {
  CtrlC *ctrl_c = &context->ctrl_c;
  if (ctrl_c->is_watched && !ctrl_c->standard_execute) find_standard_execute(L, context);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_pushliteral(L, LUA_OSLIBNAME);
  lua_rawget(L, -2);
  lua_remove(L, -2);
  lua_pushliteral(L, "execute");
  lua_pushnil(L);
  if (!ctrl_c->is_watched || !exchange(L, ctrl_c->standard_execute, execute_in_caller)) return;
  lua_pushcfunction(L, ctrl_c->standard_execute);
  lua_replace(L, -2);
}

void caller_execute_remove(lua_State *L) {
  if (!lua_isnil(L, -1)) exchange(L, execute_in_caller, lua_tocfunction(L, -1));
  lua_pop(L, CALLER_EXECUTE_SLOTS);
}

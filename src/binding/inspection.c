/* What the built-in scripts `explain`, `checks` and `lostwork` need to see of values. Private. */
#include "binding/arguments.h"
#include "runtime/checks.h"
#include "runtime/lost_work.h"
#include "transfer/chunk.h"
#include "transfer/code.h"
#include "transfer/explain.h"
#include "transfer/graph.h"
#include "transfer/origin.h"
#include "transfer/overlay.h"
#include "transfer/owners.h"

#include <string.h>

static int explain(lua_State *L) {
  explain_push(L, context_of(L), 1);
  return 1;
}

/* (function, number) -> the upvalue's name, its value, and what identifies its variable */
static int upvalue(lua_State *L) {
  int number = (int)luaL_checkinteger(L, 2);
  const char *name = shape_is_lua_function(L, 1) ? lua_getupvalue(L, 1, number) : NULL;
  if (!name) return 0;
  lua_pushstring(L, name);
  lua_insert(L, -2);
  lua_pushlightuserdata(L, lua_upvalueid(L, 1, number));
  return 3;
}

/* (function, number) -> the parameter's name, or nil */
static int parameter(lua_State *L) {
  int number = (int)luaL_checkinteger(L, 2);
  lua_settop(L, 1);
  lua_pushstring(L, lua_isfunction(L, 1) ? lua_getlocal(L, NULL, number) : NULL);
  return 1;
}

static int where(lua_State *L) {
  lua_Debug info;
  if (!shape_is_lua_function(L, 1)) return 0;
  lua_settop(L, 1);
  lua_getinfo(L, ">S", &info);
  lua_pushfstring(L, "%s:%d", info.short_src, info.linedefined);
  return 1;
}

static int prototype_of(lua_State *L) {
  luaL_argcheck(L, shape_is_lua_function(L, 1), 1, "not a Lua function");
  lua_settop(L, 1);
  const char *code = code_push_dump(L, context_of(L));
  chunk_push_prototype(L, code, lua_rawlen(L, -1) - 1);
  return 1;
}

static bool is_copy_on_top(lua_State *L, const Context *context) {
  return (lua_istable(L, -1) || shape_is_lua_function(L, -1)) && !shape_weakness(L, -1) &&
         !owners_has(L, context, -1) && origin_is_part_of_copy(L, context);
}

static int is_copy(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, is_copy_on_top(L, context_of(L)));
  return 1;
}

static int metatable_of(lua_State *L) { return lua_getmetatable(L, 1); }

/* (table) -> a digest of its entries, and its metatable */
static int contents(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushinteger(L, (lua_Integer)digest_contents(L, 1));
  return 1 + lua_getmetatable(L, 1);
}

static int digest(lua_State *L) {
  lua_settop(L, 1);
  lua_pushinteger(L, (lua_Integer)digest_value(L, 1));
  return 1;
}

typedef struct {
  const Context *context;
  uint64_t digest;
} CopiesWalk;

static WalkStep digest_copied_table(lua_State *L, void *argument) {
  CopiesWalk *walk = argument;
  if (!lua_istable(L, -1) || !is_copy_on_top(L, walk->context)) return WALK_PAST;
  walk->digest += digest_contents(L, -1) * (digest_value(L, -1) | 1);
  return WALK_INTO;
}

/* (value) -> a digest of the value, and of the copied tables that it leads to through tables */
static int digest_copies(lua_State *L) {
  lua_settop(L, 1);
  CopiesWalk walk = {context_of(L), digest_value(L, 1)};
  if (lua_istable(L, 1)) graph_walk(L, digest_copied_table, &walk);
  lua_pushinteger(L, (lua_Integer)walk.digest);
  return 1;
}

static WalkStep stop_at_shared(lua_State *L, void *context) {
  if (lua_isfunction(L, -1)) return WALK_PAST;
  bool is_proxy = luaL_getmetafield(L, -1, "__newindex") != LUA_TNIL;
  lua_pop(L, (int)is_proxy);
  if (is_copy_on_top(L, context)) return is_proxy ? WALK_STOP : WALK_INTO;
  return lua_istable(L, -1) && shape_is_class(L, -1) ? WALK_PAST : WALK_STOP;
}

/* (table) -> whether a write into it, or into a table inside it, may have an effect elsewhere */
static int holds_shared(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, !graph_walk(L, stop_at_shared, context_of(L)));
  return 1;
}

/* The set is at index 1. */
static WalkStep add_to_reached(lua_State *L, void *context) {
  int value = lua_gettop(L);
  place_push(L, 1, value);
  bool is_known = lua_toboolean(L, -1);
  lua_pop(L, 1);
  if (is_known || !is_copy_on_top(L, context)) return WALK_PAST;
  lua_pushboolean(L, true);
  place_set(L, 1, value);
  for (int i = 1; lua_isfunction(L, value) && lua_upvalueid(L, value, i); i++) {
    lua_pushboolean(L, true);
    lua_rawsetp(L, 1, lua_upvalueid(L, value, i));
  }
  return WALK_INTO;
}

/* (set, value): adds the copies and the upvalues that the value leads to */
static int add_reached(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  graph_walk(L, add_to_reached, context_of(L));
  return 0;
}

static WalkStep stop_at_reached(lua_State *L, void *context) {
  if (!lua_istable(L, -1) || !is_copy_on_top(L, context) || shape_is_class(L, -1)) return WALK_PAST;
  place_push(L, 1, lua_gettop(L));
  bool is_reached = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return is_reached ? WALK_STOP : WALK_INTO;
}

/* (set, value) -> whether the value, or a table inside it, is in the set */
static int meets_reached(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  lua_pushboolean(L, !graph_walk(L, stop_at_reached, context_of(L)));
  return 1;
}

/* (name) -> the functions that the library had in a fresh state, or nil */
static int standard_library(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  Standard standard = strcmp(name, LUA_GNAME) == 0 ? STANDARD_GLOBALS : standard_named(name);
  luaL_argcheck(L, standard, 1, "not a standard library");
  standard_push_shadow(L, context_of(L), standard);
  return 1;
}

/* () -> a table that leads to the globals and settings of the running task, or nothing */
static int get_changes(lua_State *L) {
  const Context *context = context_of(L);
  return context->overlay ? (lua_rawgeti(L, LUA_REGISTRYINDEX, context->overlay), 1) : 0;
}

/* (name) -> whether the global holds the copy that has come with the running task */
static int has_brought(lua_State *L) {
  const Context *context = context_of(L);
  lua_settop(L, 1);
  bool has_change = context->overlay && overlay_push_change(L, context, 1) != LUA_TNIL;
  int place = has_change ? change_push_place(L, 2, 0) : 0;
  lua_pushglobaltable(L);
  place_push(L, lua_gettop(L), 1);
  lua_pushboolean(L, has_change && lua_rawequal(L, -1, place + PLACE_VALUE));
  return 1;
}

/* (is discarded, function, ...) -> a watch for such calls in the running task, or nothing */
static int watch_calls(lua_State *L) {
  Context *context = context_of(L);
  const Arriving *task = context->arriving;
  return task && lost_work_is_possible(task) &&
         lost_work_push_watch(L, context, task, lua_gettop(L) - 1, lua_toboolean(L, 1));
}

static int stop_watching_calls(lua_State *L) {
  lost_work_stop_watching(L, context_of(L), (uint64_t)luaL_checkinteger(L, 1));
  return 0;
}

/* (path): ends the running task with a "transfer" error */
static int raise_lost_work(lua_State *L) {
  Job *job = context_of(L)->job;
  if (job) job->phase = PHASE_CROSSING;
  return lost_work_raise(L, context_of(L), luaL_checkstring(L, 1));
}

static int report_check(lua_State *L) {
  checks_report(L, context_of(L), luaL_checkstring(L, 1), luaL_checkstring(L, 2));
  return 0;
}

INTERNAL_VARIABLE const luaL_Reg INSPECTION_FUNCTIONS[] = {{"explain", explain},
                                                           {"upvalue", upvalue},
                                                           {"parameter", parameter},
                                                           {"where", where},
                                                           {"prototype", prototype_of},
                                                           {"isCopy", is_copy},
                                                           {"metatable", metatable_of},
                                                           {"contents", contents},
                                                           {"digest", digest},
                                                           {"digestCopies", digest_copies},
                                                           {"holdsShared", holds_shared},
                                                           {"addReached", add_reached},
                                                           {"meetsReached", meets_reached},
                                                           {"standardLibrary", standard_library},
                                                           {"changes", get_changes},
                                                           {"hasBrought", has_brought},
                                                           {"watchCalls", watch_calls},
                                                           {"stopWatching", stop_watching_calls},
                                                           {"raiseLostWork", raise_lost_work},
                                                           {"reportCheck", report_check},
                                                           {0}};

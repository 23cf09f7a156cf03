#include "transfer/environment.h"

#include "transfer/builtin.h"
#include "transfer/chunk.h"
#include "transfer/code.h"

typedef struct {
  lua_State *L;
  int upvalue;
  int list, places; /* stack indices; the latter is from a name to the place of its flags */
  bool is_dynamic;
} Collector;

static void collect_name(void *argument, const UpvalueUse *use) {
  Collector *collector = argument;
  lua_State *L = collector->L;
  if (use->upvalue != collector->upvalue) return;
  collector->is_dynamic |= !use->key.bytes;
  if (collector->is_dynamic) return;
  const char *name = lua_pushlstring(L, use->key.bytes, use->key.length);
  lua_pushvalue(L, -1);
  lua_rawget(L, collector->places);
  lua_Integer place = lua_tointeger(L, -1);
  if (!place) {
    place = (lua_Integer)lua_rawlen(L, collector->list) + 2;
    lua_pushvalue(L, -2);
    lua_rawseti(L, collector->list, place - 1);
    lua_pushvalue(L, -2);
    lua_pushinteger(L, place);
    lua_rawset(L, collector->places);
  }
  lua_rawgeti(L, collector->list, place);
  lua_pushinteger(L, lua_tointeger(L, -1) | (use->kind == USE_WRITE ? NAME_IS_WRITTEN : 0) |
                         (builtin_is_global(name) ? NAME_IS_STANDARD : 0));
  lua_rawseti(L, collector->list, place);
  lua_pop(L, 3);
}

int environment_push_names(lua_State *L, Context *context, const Blob *code, int upvalue,
                           bool may_raise) {
  CodeEntry *entry = code_entry_of(context, code);
  if (entry && entry->global_names) return lua_rawgeti(L, LUA_REGISTRYINDEX, entry->global_names);
  if (!may_raise) {
    lua_pushnil(L);
    return LUA_TNIL;
  }
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  lua_newtable(L);
  Collector collector = {L, upvalue, lua_gettop(L) - 1, lua_gettop(L), false};
  chunk_visit_uses(L, code->bytes, code->size, collect_name, &collector);
  lua_pop(L, 1 + collector.is_dynamic);
  if (collector.is_dynamic) lua_pushboolean(L, false);
  entry = code_entry_of(context, code);
  if (entry && !entry->global_names) {
    lua_pushvalue(L, -1);
    entry->global_names = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  return lua_type(L, -1);
}

/* A projection's metamethods have its rules and the globals as their upvalues. */
static int read_by_rule(lua_State *L) {
  lua_settop(L, 2);
  lua_pushvalue(L, 2);
  int rule = lua_rawget(L, lua_upvalueindex(1));
  if (rule == LUA_TSTRING) return lua_error(L);
  if (rule == LUA_TNIL) return 1;
  lua_pop(L, 1);
  lua_gettable(L, lua_upvalueindex(2));
  return 1;
}

static int write_by_rule(lua_State *L) {
  lua_settop(L, 3);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushvalue(L, 2);
  bool falls_back = lua_rawget(L, lua_upvalueindex(1)) == LUA_TBOOLEAN &&
                    lua_rawgeti(L, lua_upvalueindex(1), RULE_FOR_WRITES) != LUA_TNIL;
  lua_settop(L, 3);
  if (falls_back)
    lua_settable(L, lua_upvalueindex(2));
  else
    lua_rawset(L, 1);
  return 0;
}

void environment_push_projection(lua_State *L) {
  static const luaL_Reg METAMETHODS[] = {
      {"__index", read_by_rule}, {"__newindex", write_by_rule}, {0}};
  lua_newtable(L);
  lua_createtable(L, 0, 2);
  lua_newtable(L);
  lua_pushglobaltable(L);
  luaL_setfuncs(L, METAMETHODS, 2);
  lua_setmetatable(L, -2);
}

bool environment_push_rules(lua_State *L, int index) {
  if (luaL_getmetafield(L, index, "__index") == LUA_TNIL) return false;
  bool is_projection = lua_tocfunction(L, -1) == read_by_rule;
  if (is_projection) {
    lua_getupvalue(L, -1, 1);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
  return is_projection;
}

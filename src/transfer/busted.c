#include "transfer/busted.h"

#include "transfer/owners_walk.h"
#include "transfer/shape.h"

#include <string.h>

/*
 * TABLE_SCOPES has a list for busted's environment. The scopes start with the environment itself.
 */
enum { GETTER = 1, GETTER_UPVALUE, ELEMENT, FIRST_SCOPE };

bool busted_is_environment(lua_State *L, int table) {
  int type = luaL_getmetafield(L, table, "__newindex");
  if (type != LUA_TFUNCTION) {
    lua_pop(L, type != LUA_TNIL);
    return false;
  }
  bool is_busteds = walk_is_defined_by(L, lua_gettop(L), "busted.environment");
  lua_pop(L, 1);
  return is_busteds;
}

/* Pushes that upvalue of the function on top. Returns its number if it is a table, or else 0. */
static int push_busted_upvalue(lua_State *L, const char *name) {
  const char *found;
  for (int i = 1; lua_isfunction(L, -1) && (found = lua_getupvalue(L, -1, i)); i++, lua_pop(L, 1))
    if (strcmp(found, name) == 0) return lua_istable(L, -1) ? i : 0;
  return 0;
}

/*
 * Busted calls a file, a `describe` or an `it` an element, and gives each its table when it runs.
 */
static bool make_scopes(lua_State *L, Context *context, int environment) {
  if (!busted_is_environment(L, environment) ||
      luaL_getmetafield(L, environment, "__index") == LUA_TNIL ||
      !push_busted_upvalue(L, "context"))
    return false;
  int parents = lua_gettop(L) + 2;
  int element = parents + 2;
  int list = element + 1;
  if (!shape_push_field(L, -1, "parent") || !push_busted_upvalue(L, "parents") ||
      !shape_push_field(L, parents - 2, "get"))
    return false;
  int upvalue = push_busted_upvalue(L, "ctx");
  if (!upvalue) return false;
  lua_newtable(L);
  lua_pushvalue(L, element - 1);
  lua_pushinteger(L, upvalue);
  lua_pushvalue(L, element);
  lua_pushvalue(L, environment);
  for (int field = FIRST_SCOPE; field >= GETTER; field--) lua_rawseti(L, list, field);
  for (lua_Integer place = FIRST_SCOPE + 1; lua_istable(L, element); place++) {
    if (shape_push_field(L, element, "env") != LUA_TTABLE) return false;
    lua_rawseti(L, list, place);
    lua_pushvalue(L, element);
    lua_rawget(L, parents);
    lua_replace(L, element);
  }
  lua_pushvalue(L, list);
  context_set(L, context, TABLE_SCOPES, environment);
  return true;
}

/* With the list on top, which stays there. */
static bool are_still_open(lua_State *L) {
  int list = lua_gettop(L);
  lua_rawgeti(L, list, GETTER_UPVALUE);
  lua_rawgeti(L, list, GETTER);
  lua_getupvalue(L, -1, (int)lua_tointeger(L, -2));
  lua_rawgeti(L, list, ELEMENT);
  bool are_open = lua_rawequal(L, -1, -2);
  lua_settop(L, list);
  return are_open;
}

bool busted_lacks_names(lua_State *L, Context *context, int table, int names, bool may_raise) {
  int top = lua_gettop(L);
  bool lacks = (context_get(L, context, TABLE_SCOPES, table) != LUA_TNIL && are_still_open(L)) ||
               (may_raise && make_scopes(L, context, table));
  int list = lua_gettop(L);
  lua_Integer length = (lua_Integer)lua_rawlen(L, names);
  for (lua_Integer scope = FIRST_SCOPE; lacks && lua_rawgeti(L, list, scope); scope++) {
    for (lua_Integer place = 1; lacks && place < length; place += 2, lua_settop(L, list + 1)) {
      lua_rawgeti(L, names, place);
      lacks = lua_rawget(L, list + 1) == LUA_TNIL;
    }
    lua_settop(L, list);
  }
  lua_settop(L, top);
  return lacks;
}

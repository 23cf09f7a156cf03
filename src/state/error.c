#include "state/error.h"

#include <string.h>

static _Atomic lua_Integer last_identity;

#define MOST_SUPPRESSED_SHOWN 10

/* Appends to the text on top those of the errors that the error at index 1 has suppressed. */
static int append_suppressed(lua_State *L) {
  int text = lua_gettop(L);
  lua_Integer count =
      lua_getfield(L, 1, "suppressed") == LUA_TTABLE ? (lua_Integer)lua_rawlen(L, -1) : 0;
  for (lua_Integer i = 1; i <= count && i <= MOST_SUPPRESSED_SHOWN; i++) {
    lua_rawgeti(L, text + 1, i);
    const char *other = luaL_gsub(L, luaL_tolstring(L, -1, NULL), "\n", "\n\t");
    lua_pushvalue(L, text);
    lua_pushfstring(L, "\nsuppressed: %s", other);
    lua_concat(L, 2);
    lua_replace(L, text);
    lua_settop(L, text + 1);
  }
  lua_settop(L, text);
  if (count <= MOST_SUPPRESSED_SHOWN) return 1;
  lua_pushfstring(L, "\nand %I more in `suppressed`", count - MOST_SUPPRESSED_SHOWN);
  lua_concat(L, 2);
  return 1;
}

static int describe_error_object(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_getfield(L, 1, "message");
  luaL_tolstring(L, -1, NULL);
  if (lua_getfield(L, 1, "location") == LUA_TSTRING) {
    lua_pushliteral(L, ": ");
    lua_pushvalue(L, -3);
    lua_concat(L, 3);
  } else {
    lua_pop(L, 1);
  }
  if (lua_getfield(L, 1, "traceback") != LUA_TSTRING) {
    lua_pop(L, 1);
    return append_suppressed(L);
  }
  lua_pushliteral(L, "\nworker ");
  lua_insert(L, -2);
  lua_concat(L, 3);
  return append_suppressed(L);
}

static int concatenate(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  luaL_tolstring(L, 2, NULL);
  lua_concat(L, 2);
  return 1;
}

void error_push_metatable(lua_State *L, Context *context) {
  static const luaL_Reg METAMETHODS[] = {
      {"__tostring", describe_error_object}, {"__concat", concatenate}, {0}};
  if (!context->error_metatable) {
    lua_createtable(L, 0, 3);
    luaL_setfuncs(L, METAMETHODS, 0);
    lua_pushliteral(L, "executors.Error");
    lua_setfield(L, -2, "__name");
    const void *address = lua_topointer(L, -1);
    context->error_metatable = luaL_ref(L, LUA_REGISTRYINDEX);
    context->error_metatable_address = address;
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->error_metatable);
}

void error_make(lua_State *L, Context *context, const char *kind) {
  luaL_checkstack(L, 4, NULL);
  lua_createtable(L, 0, 4);
  lua_insert(L, -2);
  lua_setfield(L, -2, "message");
  lua_pushstring(L, kind);
  lua_setfield(L, -2, "kind");
  error_push_metatable(L, context);
  lua_setmetatable(L, -2);
}

void error_locate(lua_State *L) {
  if (push_callers_place(L)) lua_setfield(L, -2, "location");
}

void error_suppress(lua_State *L, int error) {
  error = lua_absindex(L, error);
  luaL_getsubtable(L, error, "suppressed");
  lua_insert(L, -2);
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  lua_pop(L, 1);
}

int error_raise(lua_State *L, Context *context, const char *kind, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  error_make(L, context, kind);
  error_locate(L);
  return lua_error(L);
}

void error_push_transfer_text(lua_State *L, int path, int reason) {
  lua_pushfstring(L, "%s cannot cross states: %s", lua_tostring(L, path), lua_tostring(L, reason));
}

void error_push_transfer(lua_State *L, Context *context) {
  error_push_transfer_text(L, -2, -1);
  error_make(L, context, "transfer");
  lua_pushvalue(L, -3);
  lua_setfield(L, -2, "path");
  error_locate(L);
}

int error_raise_transfer(lua_State *L, Context *context) {
  error_push_transfer(L, context);
  return lua_error(L);
}

bool error_is(lua_State *L, const Context *context, int index, const char *kind) {
  if (!lua_istable(L, index) || !lua_getmetatable(L, index)) return false;
  bool matches = lua_topointer(L, -1) == context->error_metatable_address;
  lua_pop(L, 1);
  if (!matches || !kind) return matches;
  matches = lua_getfield(L, index, "kind") == LUA_TSTRING && strcmp(lua_tostring(L, -1), kind) == 0;
  lua_pop(L, 1);
  return matches;
}

/* With the error below the table of errors, which is popped. */
static void remember_error(lua_State *L, lua_Integer identity) {
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, identity);
  lua_pushvalue(L, -2);
  lua_pushinteger(L, identity);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

void error_push_identity(lua_State *L, Context *context) {
  context_push(L, context, TABLE_ERRORS);
  lua_pushvalue(L, -2);
  lua_Integer identity = lua_rawget(L, -2) == LUA_TNIL ? ++last_identity : lua_tointeger(L, -1);
  lua_pop(L, 1);
  remember_error(L, identity);
  lua_pushinteger(L, identity);
}

/* A copy whose decoding failed never got its metatable, and does not count. */
void error_adopt(lua_State *L, Context *context, lua_Integer identity) {
  context_push(L, context, TABLE_ERRORS);
  lua_rawgeti(L, -1, identity);
  if (!error_is(L, context, -1, NULL)) {
    lua_pop(L, 1);
    remember_error(L, identity);
  } else {
    lua_replace(L, -3);
    lua_pop(L, 1);
  }
}

#include "transfer/search_paths.h"

#include "transfer/owners.h"
#include "transfer/shape.h"

#include <string.h>

/* What the history has for one path, beside `true` for each template that is this state's own. */
enum { RECEIVED = 1, MERGED };

/* With a key and its value on top. */
static bool is_path(lua_State *L, bool is_in_package) {
  if (lua_type(L, -2) != LUA_TSTRING || lua_type(L, -1) != LUA_TSTRING) return false;
  size_t length;
  const char *key = lua_tolstring(L, -2, &length);
  const char *value = lua_tostring(L, -1);
  return length >= strlen("path") && strcmp(key + length - strlen("path"), "path") == 0 &&
         (is_in_package || strstr(value, "?.") || strstr(value, "?/") || strstr(value, "?\\"));
}

/* With a module's name and the module on top. */
static void add_paths(lua_State *L, int list) {
  int module = lua_gettop(L);
  bool is_package = strcmp(lua_tostring(L, module - 1), LUA_LOADLIBNAME) == 0;
  for (lua_pushnil(L); lua_next(L, module); lua_pop(L, 1)) {
    if (!is_path(L, is_package)) continue;
    const int texts[] = {module - 1, module + 1, module + 2};
    for (int i = 0; i < 3; i++) {
      lua_pushvalue(L, texts[i]);
      lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
    }
  }
}

void search_paths_push(lua_State *L, const Context *context, bool all_modules) {
  STACK_MARK(L);
  lua_createtable(L, 6, 0);
  int list = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, list + 1); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING || !lua_istable(L, -1)) continue;
    if (strcmp(lua_tostring(L, -2), LUA_LOADLIBNAME) == 0 ||
        (all_modules && owners_is_module(L, context, -1) && owners_is_module_sized(L, -1)))
      add_paths(L, list);
  }
  lua_settop(L, list);
  ASSERT_PUSHED(L, 1);
}

/* Pushes the next template of a path, and steps past it. False at the end. */
static bool push_template(lua_State *L, const char **path) {
  *path += strspn(*path, LUA_PATH_SEP);
  size_t length = strcspn(*path, LUA_PATH_SEP);
  if (length) lua_pushlstring(L, *path, length);
  *path += length;
  return length > 0;
}

static bool has_template(lua_State *L, const char *path, int template) {
  bool found = false;
  for (; !found && push_template(L, &path); lua_pop(L, 1)) found = lua_rawequal(L, -1, template);
  return found;
}

/* Whether this state added the template on top itself, now or earlier. */
static bool is_own(lua_State *L, int record) {
  int template = lua_gettop(L);
  lua_pushvalue(L, template);
  bool own = lua_rawget(L, record) != LUA_TNIL;
  lua_rawgeti(L, record, MERGED);
  if (!own && !has_template(L, lua_tostring(L, -1), template)) {
    lua_pushvalue(L, template);
    lua_pushboolean(L, true);
    lua_rawset(L, record);
    own = true;
  }
  lua_settop(L, template);
  return own;
}

/* Pushes the received path, with this state's own templates before it or after it, as they were. */
static void push_merged(lua_State *L, int record, const char *present, const char *received) {
  lua_pushliteral(L, "");
  int before = lua_gettop(L);
  int after = before + 1;
  int side = before;
  lua_pushliteral(L, "");
  for (; push_template(L, &present); lua_settop(L, after)) {
    if (!is_own(L, record)) {
      side = after;
    } else if (!has_template(L, received, after + 1)) {
      lua_pushfstring(L, side == before ? "%s%s" LUA_PATH_SEP : "%s" LUA_PATH_SEP "%s",
                      lua_tostring(L, side), lua_tostring(L, after + 1));
      lua_replace(L, side);
    }
  }
  lua_pushstring(L, received);
  lua_insert(L, after);
  lua_concat(L, 3);
}

/* Pushes a key and the history's record, which is made if need be. False if it was made. */
static bool push_record(lua_State *L, int history, int received) {
  return luaL_getsubtable(
      L, history,
      lua_pushfstring(L, "%s %s", lua_tostring(L, received - 2), lua_tostring(L, received - 1)));
}

/* Pops the merged path, which lies above the record. */
static void keep_in_record(lua_State *L, int record, int received) {
  lua_rawseti(L, record, MERGED);
  lua_pushvalue(L, received);
  lua_rawseti(L, record, RECEIVED);
}

/* With a module's name, a field and the received path on top. */
static void adopt_path(lua_State *L, const Context *context, int history) {
  int received = lua_gettop(L);
  int module = received + 2;
  int record = received + 4;
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (shape_push_field(L, -1, lua_tostring(L, received - 2)) != LUA_TTABLE) return;
  bool is_known = history && push_record(L, history, received);
  if (is_known && lua_rawgeti(L, record, RECEIVED) && lua_rawequal(L, -1, received)) return;
  if (is_known && shape_push_field(L, module, lua_tostring(L, received - 1)) == LUA_TSTRING)
    push_merged(L, record, lua_tostring(L, -1), lua_tostring(L, received));
  else
    lua_pushvalue(L, received);
  lua_pushvalue(L, received - 1);
  lua_pushvalue(L, -2);
  lua_rawset(L, module);
  if (history) keep_in_record(L, record, received);
}

/* Pushes the three strings of the path at that place in the list. False past the end. */
static bool push_path(lua_State *L, int list, lua_Integer place) {
  lua_settop(L, list);
  for (int i = 0; i < 3; i++) lua_rawgeti(L, list, place + i);
  return !lua_isnil(L, -1);
}

void search_paths_adopt(lua_State *L, const Context *context, int history) {
  int list = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (lua_Integer place = 1; push_path(L, list, place); place += 3)
    adopt_path(L, context, history);
  lua_settop(L, list - 1);
}

/* A new state had loaded no module but the package library. */
void search_paths_start_history(lua_State *L, int history) {
  int list = lua_gettop(L);
  int received = list + 3;
  for (lua_Integer place = 1; push_path(L, list, place); place += 3) {
    if (strcmp(lua_tostring(L, list + 1), LUA_LOADLIBNAME) != 0) continue;
    push_record(L, history, received);
    lua_pushvalue(L, received);
    keep_in_record(L, received + 2, received);
  }
  lua_settop(L, list - 1);
}

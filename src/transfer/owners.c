/* Reads the index. owners_walk.c fills it. */
#include "transfer/owners.h"

#include "transfer/shape.h"

#include <stdlib.h>
#include <string.h>

bool owners_is_standard(const char *module) {
  static const char *const NAMES[] = {"string", "table", "math",  "coroutine", "io",
                                      "os",     "utf8",  "debug", "package",   NULL};
  const char *const *name = NAMES;
  while (*name && strcmp(*name, module) != 0) name++;
  return *name != NULL;
}

/* A path is out of date once its module has been loaded anew, and has another value there. */
bool owners_push_path(lua_State *L, const Context *context, int index) {
  STACK_MARK(L);
  if (!context_may_name(context, lua_topointer(L, index))) return false;
  index = lua_absindex(L, index);
  bool is_owned = context_get(L, context, TABLE_OWNERS, index) == LUA_TSTRING;
  if (is_owned) {
    context_get(L, context, TABLE_MEMBERS, -1);
    is_owned = lua_rawequal(L, -1, index);
    lua_pop(L, 1);
  }
  if (!is_owned) lua_pop(L, 1);
  ASSERT_PUSHED(L, is_owned);
  return is_owned;
}

bool owners_has(lua_State *L, const Context *context, int index) {
  bool is_owned = owners_push_path(L, context, index);
  lua_pop(L, (int)is_owned);
  return is_owned;
}

bool owners_is_module(lua_State *L, const Context *context, int index) {
  if (!owners_push_path(L, context, index)) return false;
  bool has_no_step = strlen(lua_tostring(L, -1)) == lua_rawlen(L, -1);
  lua_pop(L, 1);
  return has_no_step;
}

bool owners_is_hidden(lua_State *L, const Context *context, int index) {
  if (!owners_push_path(L, context, index)) return false;
  const char *end = lua_tostring(L, -1) + lua_rawlen(L, -1);
  const char *step = lua_tostring(L, -1) + strlen(lua_tostring(L, -1)) + 1;
  bool is_hidden =
      step < end && ((*step != BY_FIELD && *step != BY_GLOBAL) || step + strlen(step) < end);
  lua_pop(L, 1);
  return is_hidden;
}

bool owners_crosses_by_name(lua_State *L, const Context *context, int index) {
  const void *address = lua_topointer(L, index);
  if (address == context->globals || address == context->error_metatable_address) return true;
  if (!context_may_name(context, address)) return false;
  bool is_builtin = context_get(L, context, TABLE_KNOWN, index) == LUA_TSTRING;
  lua_pop(L, 1);
  if (is_builtin || owners_is_module(L, context, index)) return true;
  return owners_has(L, context, index) && !(lua_istable(L, index) && shape_is_plain_data(L, index));
}

int owners_push_original(lua_State *L, const Context *context, int holder, PathStep kind,
                         const char *key) {
  STACK_MARK(L);
  if (!owners_push_path(L, context, holder)) {
    lua_pushnil(L);
    ASSERT_PUSHED(L, 1);
    return LUA_TNIL;
  }
  lua_pushfstring(L, "%c%c%s", '\0', kind, key);
  lua_concat(L, 2);
  int type = context_get(L, context, TABLE_MEMBERS, -1);
  lua_replace(L, -2);
  ASSERT_PUSHED(L, 1);
  return type;
}

static void push_upvalue(lua_State *L, int function, const char *key) {
  long number = strtol(key, NULL, 10);
  const char *name;
  for (int i = 1; (name = lua_getupvalue(L, function, i)); i++, lua_pop(L, 1))
    if (i == number || strcmp(name, key) == 0) return;
}

/* May push nothing. */
static void push_present(lua_State *L, int holder, PathStep kind, const char *key) {
  if (kind == BY_METATABLE) {
    lua_getmetatable(L, holder);
  } else if (kind == BY_REGISTRY) {
    shape_push_field(L, LUA_REGISTRYINDEX, key);
  } else if (kind == BY_GLOBAL) {
    lua_pushglobaltable(L);
    shape_push_field(L, -1, key);
  } else if (kind == BY_UPVALUE && lua_isfunction(L, holder)) {
    push_upvalue(L, holder, key);
  } else if (kind == BY_ITEM && lua_istable(L, holder)) {
    lua_rawgeti(L, holder, (lua_Integer)strtoll(key, NULL, 10));
  } else if (kind == BY_FIELD && lua_istable(L, holder)) {
    shape_push_field(L, holder, key);
  }
}

void owners_follow(lua_State *L, const Context *context, const char *step) {
  int holder = lua_gettop(L);
  if (owners_push_original(L, context, holder, (PathStep)step[0], step + 1) == LUA_TNIL)
    push_present(L, holder, (PathStep)step[0], step + 1);
  lua_copy(L, -1, holder);
  lua_settop(L, holder);
}

static const char *step_format(PathStep kind) {
  switch (kind) {
  case BY_FIELD: return ".%s";
  case BY_ITEM: return "[%s]";
  case BY_OTHER: return "[<key>]";
  case BY_KEY: return ".<key>";
  case BY_UPVALUE: return " upvalue '%s'";
  case BY_REGISTRY: return " metatable '%s'";
  case BY_GLOBAL: return " global '%s'";
  default: return ".<metatable>";
  }
}

const char *owners_push_text(lua_State *L, const char *path, size_t length) {
  STACK_MARK(L);
  lua_pushstring(L, path);
  for (const char *step = path + strlen(path) + 1; step < path + length; step += strlen(step) + 1) {
    lua_pushfstring(L, step_format((PathStep)step[0]), step + 1);
    lua_concat(L, 2);
  }
  ASSERT_PUSHED(L, 1);
  return lua_tostring(L, -1);
}

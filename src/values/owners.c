#include "values/owners.h"

#include <stdlib.h>
#include <string.h>

/* ---- Owners ---- */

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
  if (!transfer_may_name(context, lua_topointer(L, index))) return false;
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
  if (!transfer_may_name(context, address)) return false;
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

/* ---- Graph ---- */

#define BYTES_PER_ENTRY 64

typedef struct {
  lua_State *L;
  int parents, queue; /* stack indices; the value that is being entered lies above the queue */
  lua_Integer length;
} GraphWalk;

static void discover(GraphWalk *walk, int index) {
  lua_State *L = walk->L;
  if (!shape_is_reference(lua_type(L, index)) || lua_iscfunction(L, index)) return;
  index = lua_absindex(L, index);
  lua_pushvalue(L, index);
  bool is_new = lua_rawget(L, walk->parents) == LUA_TNIL;
  lua_pop(L, 1);
  if (!is_new) return;
  lua_pushvalue(L, index);
  lua_pushvalue(L, walk->queue + 1);
  lua_rawset(L, walk->parents);
  lua_pushvalue(L, index);
  lua_rawseti(L, walk->queue, ++walk->length);
}

static void discover_children(GraphWalk *walk, int parent) {
  lua_State *L = walk->L;
  if (lua_isfunction(L, parent))
    for (int i = 1; lua_getupvalue(L, parent, i); i++, lua_pop(L, 1)) discover(walk, -1);
  if (!lua_istable(L, parent)) return;
  for (lua_pushnil(L); lua_next(L, parent); lua_pop(L, 1)) {
    discover(walk, -2);
    discover(walk, -1);
  }
  if (lua_getmetatable(L, parent)) discover(walk, -1);
}

bool graph_walk(lua_State *L, WalkVisitor visit, void *argument) {
  int root = lua_gettop(L);
  GraphWalk walk = {L, root + 1, root + 2, 0};
  WalkStep step = WALK_PAST;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_createtable(L, 0, 16);
  lua_createtable(L, 16, 0);
  lua_pushboolean(L, true);
  discover(&walk, root);
  for (lua_Integer i = 1; i <= walk.length && step != WALK_STOP; i++) {
    lua_settop(L, walk.queue);
    lua_rawgeti(L, walk.queue, i);
    step = visit(L, argument);
    if (step == WALK_INTO) discover_children(&walk, walk.queue + 1);
  }
  lua_copy(L, walk.parents, root);
  lua_copy(L, walk.queue + 1, root + 1);
  lua_settop(L, root + (step == WALK_STOP));
  return step != WALK_STOP;
}

typedef struct {
  const Context *context;
  size_t entries, most;
} EntryCount;

static size_t weight_of(lua_State *L, int index) {
  return 1 + (lua_type(L, index) == LUA_TSTRING ? lua_rawlen(L, index) / BYTES_PER_ENTRY : 0);
}

static WalkStep count_entries(lua_State *L, void *argument) {
  EntryCount *count = argument;
  int value = lua_gettop(L);
  if (lua_isfunction(L, value)) return owners_has(L, count->context, value) ? WALK_PAST : WALK_INTO;
  if (!lua_istable(L, value) || lua_topointer(L, value) == count->context->globals ||
      owners_is_module(L, count->context, value) || shape_weakness(L, value))
    return WALK_PAST;
  for (lua_pushnil(L); count->entries <= count->most && lua_next(L, value); lua_pop(L, 1))
    count->entries += weight_of(L, -1);
  lua_settop(L, value);
  return count->entries > count->most ? WALK_STOP : WALK_INTO;
}

size_t graph_count(lua_State *L, const Context *context, int index, size_t most) {
  if (!lua_istable(L, index) && !lua_isfunction(L, index)) return weight_of(L, index);
  int top = lua_gettop(L);
  EntryCount count = {context, 0, most};
  lua_pushvalue(L, index);
  graph_walk(L, count_entries, &count);
  lua_settop(L, top);
  return count.entries;
}

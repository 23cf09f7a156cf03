#include "transfer/graph.h"

#include "transfer/owners.h"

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

#include "transfer/path.h"

#include "transfer/place.h"

#include <string.h>

/* A longer path keeps this many steps at each end. */
#define STEPS_SHOWN 16

static void push_table_step(lua_State *L, int table, int child) {
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (lua_rawequal(L, -1, child)) {
      shape_push_step(L, lua_gettop(L) - 1);
      return;
    }
    if (lua_rawequal(L, -2, child)) {
      lua_pushliteral(L, ".<key>");
      return;
    }
  }
  lua_pushliteral(L, ".<metatable>");
}

static void push_upvalue_step(lua_State *L, int function, int child) {
  const char *name = NULL;
  for (int i = 1; (name = lua_getupvalue(L, function, i)) && !lua_rawequal(L, -1, child); i++)
    lua_pop(L, 1);
  lua_pushfstring(L, " upvalue '%s'", name ? name : "?");
}

/* Pushes the name of the first place that holds the value, among the changes that have been sent.
 */
static bool push_change_step(const Encoder *encoder, int value) {
  lua_State *L = encoder->L;
  int changes = work_push(L, encoder->slots.base + STACK_SLOTS + 1, WORK_CHANGES);
  for (lua_Integer i = 1; lua_rawgeti(L, changes, i) != LUA_TNIL; i++, lua_settop(L, changes)) {
    for (int number = 0; number < change_integer(L, changes + 1, CHANGE_COUNT); number++) {
      int place = change_push_place(L, changes + 1, number);
      if (lua_rawequal(L, place + PLACE_VALUE, value) || lua_rawequal(L, place + PLACE_KEY, value))
        return change_push_text(L, changes + 1, number) != NULL;
      lua_pop(L, PLACE_FIELDS);
    }
  }
  return false;
}

static void push_root_step(const Encoder *encoder, int child) {
  lua_State *L = encoder->L;
  const Roots *roots = encoder->roots;
  int root = 0;
  while (root < encoder->count - 1 && !lua_rawequal(L, encoder->first + root, child)) root++;
  if (encoder->sent_changes && !lua_rawequal(L, encoder->first + root, child) &&
      push_change_step(encoder, child))
    return;
  if (roots->names)
    lua_pushstring(L, roots->names[root]);
  else if (roots->after_function && root == 0)
    lua_pushliteral(L, "task");
  else
    lua_pushfstring(L, "%s #%d", roots->noun, root + !roots->after_function);
}

/* With a path above the value it starts from: prepends the text on top, and drops the rest. */
static void prepend(lua_State *L, int path) {
  lua_pushvalue(L, path);
  lua_concat(L, 2);
  lua_replace(L, path);
  lua_settop(L, path);
}

void path_push_steps(lua_State *L, const Ancestry *ancestry, uint32_t parent) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int child = lua_gettop(L);
  int path = child + 1;
  size_t depth = 0;
  for (uint32_t node = parent; node != NO_PARENT; node = ancestry->parent_of(ancestry->graph, node))
    depth++;
  lua_pushliteral(L, "");
  for (size_t step = 0; step < depth; step++) {
    ancestry->push(ancestry->graph, parent);
    if (step < STEPS_SHOWN || depth - step <= STEPS_SHOWN)
      (lua_istable(L, -1) ? push_table_step : push_upvalue_step)(L, path + 1, child);
    else
      lua_pushstring(L, step == STEPS_SHOWN ? " ... " : "");
    lua_copy(L, path + 1, child);
    prepend(L, path);
    parent = ancestry->parent_of(ancestry->graph, parent);
  }
}

static uint32_t parent_of_slot(const void *encoder, uint32_t slot) {
  return ((const Encoder *)encoder)->nodes[slot].parent;
}

static void push_slot(const void *graph, uint32_t slot) {
  const Encoder *encoder = graph;
  slots_push(encoder->L, &encoder->slots, slot);
}

void encoder_push_path(const Encoder *encoder, uint32_t parent) {
  static const char OWN_UPVALUE[] = "task upvalue";
  lua_State *L = encoder->L;
  int value = lua_gettop(L);
  path_push_steps(L, &(Ancestry){encoder, parent_of_slot, push_slot}, parent);
  push_root_step(encoder, value);
  prepend(L, value + 1);
  const char *path = lua_tostring(L, -1);
  lua_pushstring(L, strncmp(path, OWN_UPVALUE, sizeof OWN_UPVALUE - 1) == 0 ? path + sizeof "task"
                                                                            : path);
  lua_replace(L, -3);
  lua_pop(L, 1);
}

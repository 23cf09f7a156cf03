/* The registrations. encode_classes.c sends classes, and decode_classes.c receives classes. */
#include "transfer/class.h"

static void index_by(lua_State *L, int field) {
  if (lua_rawgeti(L, -2, field) == LUA_TNIL) {
    lua_pop(L, 1);
    return;
  }
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
}

void class_register(lua_State *L, Context *context) {
  STACK_MARK(L);
  lua_createtable(L, CLASS_FIELDS, 0);
  lua_insert(L, -3);
  lua_rawseti(L, -3, CLASS_METATABLE);
  lua_rawseti(L, -2, CLASS_NAME);
  context_push(L, context, TABLE_CLASSES);
  index_by(L, CLASS_METATABLE);
  index_by(L, CLASS_NAME);
  lua_pop(L, 1);
  context->has_classes = true;
  ASSERT_PUSHED(L, -1);
}

void class_forget_definitions(lua_State *L, Context *context) {
  STACK_MARK(L);
  context_push(L, context, TABLE_DEFINITIONS);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    for (int field = CLASS_DEFINITION; field <= CLASS_REACH; field++) {
      lua_pushnil(L);
      lua_rawseti(L, -3, field);
    }
  }
  lua_pop(L, 1);
  context_reset(L, context, TABLE_DEFINITIONS);
  ASSERT_PUSHED(L, 0);
}

bool class_find(lua_State *L, const Context *context) {
  STACK_MARK(L);
  context_push(L, context, TABLE_CLASSES);
  lua_insert(L, -2);
  bool found = lua_rawget(L, -2) != LUA_TNIL;
  lua_remove(L, -2);
  ASSERT_PUSHED(L, 0);
  return found;
}

bool class_push_field(lua_State *L, const Context *context, const char *name, int field) {
  STACK_MARK(L);
  lua_pushstring(L, name);
  if (class_find(L, context)) {
    lua_rawgeti(L, -1, field);
    lua_remove(L, -2);
  }
  bool found = !lua_isnil(L, -1);
  if (!found) lua_pop(L, 1);
  ASSERT_PUSHED(L, found);
  return found;
}

bool class_push_own(lua_State *L, const Context *context, const char *name) {
  return class_push_field(L, context, name, CLASS_METATABLE);
}

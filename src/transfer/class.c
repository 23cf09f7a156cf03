/* The registrations, and the receiving side. encode_classes.c has the sending side. */
#include "transfer/class.h"

#include "context/error.h"
#include "transfer/decode.h"

#include <string.h>

static void index_by(lua_State *L, int field) {
  if (lua_rawgeti(L, -2, field) == LUA_TNIL) {
    lua_pop(L, 1);
    return;
  }
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
}

void class_register(lua_State *L, Context *context) {
  lua_createtable(L, CLASS_FIELDS, 0);
  lua_insert(L, -3);
  lua_rawseti(L, -3, CLASS_METATABLE);
  lua_rawseti(L, -2, CLASS_NAME);
  context_push(L, context, TABLE_CLASSES);
  index_by(L, CLASS_METATABLE);
  index_by(L, CLASS_NAME);
  lua_pop(L, 1);
  context->has_classes = true;
}

void class_forget_definitions(lua_State *L, Context *context) {
  context_push(L, context, TABLE_DEFINITIONS);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    for (int field = CLASS_DEFINITION; field <= CLASS_CODEC_DEFINITION; field++) {
      lua_pushnil(L);
      lua_rawseti(L, -3, field);
    }
  }
  lua_pop(L, 1);
  context_reset(L, context, TABLE_DEFINITIONS);
}

bool class_find(lua_State *L, const Context *context) {
  context_push(L, context, TABLE_CLASSES);
  lua_insert(L, -2);
  bool found = lua_rawget(L, -2) != LUA_TNIL;
  lua_remove(L, -2);
  return found;
}

/* Pushes that field of the named class and returns true, or pushes nothing. */
static bool push_field(lua_State *L, const Context *context, const char *name, int field) {
  lua_pushstring(L, name);
  if (class_find(L, context)) {
    lua_rawgeti(L, -1, field);
    lua_remove(L, -2);
  }
  if (!lua_isnil(L, -1)) return true;
  lua_pop(L, 1);
  return false;
}

static void refuse(lua_State *L, Context *context, const char *name, const char *reason) {
  lua_pushfstring(L, "class '%s'", name);
  lua_pushstring(L, reason);
  error_raise_transfer(L, context);
}

/* Pushes a definition's values. One that could not be encoded holds nil, and then why. */
static void push_definition(lua_State *L, Context *context, const char *name,
                            const Object *definition) {
  int count = decode_nested(L, context, message_in((BoxedMessage *)definition));
  if (lua_isnil(L, -count))
    refuse(L, context, name,
           lua_pushfstring(L, "the receiving state has not registered it, and %s",
                           lua_tostring(L, -1)));
}

bool class_push_own(lua_State *L, const Context *context, const char *name) {
  return push_field(L, context, name, CLASS_METATABLE);
}

void class_push(lua_State *L, Context *context, const char *name, const Object *definition) {
  if (class_push_own(L, context, name)) return;
  push_definition(L, context, name, definition);
  if (class_push_own(L, context, name)) lua_replace(L, -2);
}

/* With the codec's two functions below the object that it has just made. */
static void adopt_codec(lua_State *L, Context *context, const char *name) {
  lua_pushstring(L, name);
  if (!lua_getmetatable(L, -2)) lua_pushnil(L);
  class_register(L, context);
  lua_rotate(L, -4, 2);
  lua_rawseti(L, -3, CLASS_DECODE);
  lua_rawseti(L, -2, CLASS_ENCODE);
  lua_pop(L, 1);
}

void class_push_decoded(lua_State *L, Context *context, const char *name, const Object *codec,
                        BoxedMessage *payload) {
  bool is_new = !push_field(L, context, name, CLASS_DECODE);
  if (is_new) {
    push_definition(L, context, name, codec);
    lua_pushvalue(L, -1);
  }
  if (!context_try(L, context, decode_nested(L, context, message_in(payload)), 1))
    refuse(L, context, name,
           lua_pushfstring(L, "its decode raised: %s", luaL_tolstring(L, -1, NULL)));
  if (lua_isnil(L, -1)) refuse(L, context, name, "its decode returned nil");
  if (is_new) adopt_codec(L, context, name);
}

void class_push_foreign(lua_State *L, Context *context, const char *name, const Foreign *foreign) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (luaL_getmetatable(L, name) != LUA_TTABLE)
    refuse(L, context, name,
           "the receiving state has no metatable of that name; make it in the host's open_state");
  if (foreign->bytes) {
    memcpy(lua_newuserdatauv(L, foreign->bytes->size, 0), foreign->bytes->bytes,
           foreign->bytes->size);
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
  } else {
    lua_pop(L, 1);
    foreign->type.unpack(L, foreign->packed);
  }
}

/* Decodes registered classes, and the userdata that cross by a codec or as a host's type. */
#include "context/error.h"
#include "transfer/class.h"
#include "transfer/decode.h"
#include "transfer/decoder.h"

static void refuse_class(lua_State *L, Context *context, const char *name, const char *reason) {
  lua_pushfstring(L, "class '%s'", name);
  lua_pushstring(L, reason);
  error_raise_transfer(L, context);
}

/* Pushes a definition's values. A definition that could not be encoded holds nil and the reason. */
static void push_definition(lua_State *L, Context *context, const char *name,
                            const Object *definition) {
  int count = decode_nested(L, context, message_in((BoxedMessage *)definition));
  if (lua_isnil(L, -count))
    refuse_class(L, context, name,
                 lua_pushfstring(L, "the receiving state has not registered it, and %s",
                                 lua_tostring(L, -1)));
}

void push_class(lua_State *L, Context *context, const char *name, const Object *definition) {
  STACK_MARK(L);
  if (!class_push_own(L, context, name)) {
    push_definition(L, context, name, definition);
    if (class_push_own(L, context, name)) lua_replace(L, -2);
  }
  ASSERT_PUSHED(L, 1);
}

/* With the codec's two functions below the object that the codec has just made. */
static void adopt_codec(lua_State *L, Context *context, const char *name) {
  lua_pushstring(L, name);
  if (!lua_getmetatable(L, -2)) lua_pushnil(L);
  class_register(L, context);
  lua_rotate(L, -4, 2);
  lua_rawseti(L, -3, CLASS_DECODE);
  lua_rawseti(L, -2, CLASS_ENCODE);
  lua_pop(L, 1);
}

void push_by_codec(lua_State *L, Context *context, const char *name, const Object *codec,
                   BoxedMessage *payload) {
  STACK_MARK(L);
  bool is_new = !class_push_field(L, context, name, CLASS_DECODE);
  if (is_new) {
    push_definition(L, context, name, codec);
    lua_pushvalue(L, -1);
  }
  if (!context_try(L, context, decode_nested(L, context, message_in(payload)), 1))
    refuse_class(L, context, name,
                 lua_pushfstring(L, "its decode raised: %s", luaL_tolstring(L, -1, NULL)));
  if (lua_isnil(L, -1)) refuse_class(L, context, name, "its decode returned nil");
  if (is_new) adopt_codec(L, context, name);
  ASSERT_PUSHED(L, 1);
}

void push_foreign(lua_State *L, Context *context, const char *name, const Foreign *foreign) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (luaL_getmetatable(L, name) != LUA_TTABLE)
    refuse_class(
        L, context, name,
        "the receiving state has no metatable of that name; make it in the host's open_state");
  if (foreign->bytes) {
    memcpy(lua_newuserdatauv(L, foreign->bytes->size, 0), foreign->bytes->bytes,
           foreign->bytes->size);
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
    ASSERT_PUSHED(L, 1);
  } else {
    lua_pop(L, 1);
    foreign->type.unpack(L, foreign->packed);
  }
}

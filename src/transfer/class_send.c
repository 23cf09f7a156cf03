/* Encodes classes and userdata. */
#include "transfer/class.h"
#include "transfer/encoder.h"
#include "transfer/error.h"
#include "transfer/handle.h"

static const char *const METATABLE[] = {"its metatable"};
static const char *const CODEC[] = {"its encode", "its decode"};

static void put_class_name(Encoder *encoder) {
  lua_rawgeti(encoder->L, -1, CLASS_NAME);
  put_name(encoder);
  lua_pop(encoder->L, 1);
}

/* A class that cannot be copied is no error yet: the receiver may have registered its own. */
static void make_definition(Encoder *encoder, int first_field, int count) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  for (int i = 0; i < count; i++) lua_rawgeti(L, registration, first_field + i);
  Roots roots = {.names = count == 1 ? METATABLE : CODEC,
                 .defined = lua_topointer(L, registration),
                 .outer = encoder->roots};
  encoder->context->has_definitions = true;
  encode_or_excuse(L, encoder->context, count, &roots);
}

/* With the registration on top. */
static void put_definition(Encoder *encoder, int box_field, int first_field, int count) {
  lua_State *L = encoder->L;
  /* A closing state may have finalized the box already. */
  if (lua_rawgeti(L, -1, box_field) == LUA_TNIL || !((Handle *)lua_touserdata(L, -1))->object) {
    lua_pop(L, 1);
    if (!encoder_may_raise(encoder)) return;
    make_definition(encoder, first_field, count);
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, box_field);
  }
  put_object(encoder, object_retain(((Handle *)lua_touserdata(L, -1))->object));
  lua_pop(L, 1);
}

/* With a registration on top: whether no later one has taken its name. */
static bool is_current(lua_State *L, const Context *context) {
  lua_rawgeti(L, -1, CLASS_NAME);
  bool current = class_find(L, context) && lua_rawequal(L, -1, -2);
  lua_pop(L, 1);
  return current;
}

bool put_class(Encoder *encoder) {
  lua_State *L = encoder->L;
  bool is_inline = encoder->roots->defined != NULL;
  /* The decoder needs slots for an inline class, and a name takes one only at the second attempt.
   */
  if (is_inline && !encoder_may_raise(encoder)) return true;
  if (!is_inline && map_get(&encoder->seen, (uintptr_t)lua_topointer(L, -1))) return false;
  lua_pushvalue(L, -1);
  bool found = class_find(L, encoder->context);
  if (found && is_inline && is_current(L, encoder->context)) {
    put_byte(encoder, TAG_INLINE_CLASS);
    put_class_name(encoder);
  } else if (found && !is_inline) {
    put_byte(encoder, TAG_KEEP);
    put_byte(encoder, TAG_CLASS);
    put_class_name(encoder);
    put_definition(encoder, CLASS_DEFINITION, CLASS_METATABLE, 1);
  }
  lua_pop(L, 1);
  if (found && !is_inline) encoder_add_slot(encoder, NO_BODY);
  return found && !is_inline;
}

static bool has_metamethod(lua_State *L, const char *name) {
  lua_pushstring(L, name);
  bool has = lua_rawget(L, -2) != LUA_TNIL;
  lua_pop(L, 1);
  return has;
}

void check_metatable(Encoder *encoder) {
  lua_State *L = encoder->L;
  const void *address = lua_topointer(L, -1);
  if (address == encoder->harmless_metatable || !encoder_may_raise(encoder)) return;
  encoder->harmless_metatable = address;
  if (!has_metamethod(L, "__gc") && !has_metamethod(L, "__close")) return;
  lua_pushvalue(L, -1);
  if (!class_find(L, encoder->context)) {
    encoder->parent = encoder->nodes[encoder->parent].parent;
    encoder_refuse(encoder, -3,
                   "its metatable has __gc or __close, so each copy would release the same thing "
                   "(if that is meant, name the metatable with Executors.register)");
  }
  lua_pop(L, 1);
}

static void put_handle(Encoder *encoder, Kind kind) {
  Object *object = ((Handle *)lua_touserdata(encoder->L, -1))->object;
  if (kind == KIND_OPAQUE || kind == KIND_MAILBOX) {
    encoder_refuse(encoder, -1, "it is private to its state");
  } else if (!object || object_is_stale(object)) {
    if (encoder_may_raise(encoder)) handle_object(encoder->L, -1);
  } else if (kind == KIND_POOL) {
    put_byte(encoder, TAG_POOL);
    put_object(encoder, lease_new((Pool *)object));
  } else {
    put_byte(encoder, TAG_HANDLE);
    put_object(encoder, object_retain(object));
  }
}

/* Takes the context, the encode function and the userdata; returns the box. */
static int box_encoded(lua_State *L) {
  static const Roots ENCODED = {.noun = "encoded value"};
  lua_call(L, 1, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  encode_boxed(L, lua_touserdata(L, 1), 2, lua_gettop(L) - 1, &ENCODED);
  return 1;
}

/* With the registration above the userdata. */
static void put_by_codec(Encoder *encoder) {
  lua_State *L = encoder->L;
  for (const Roots *roots = encoder->roots; roots; roots = roots->outer)
    if (roots->defined == lua_topointer(L, -1) && roots->names == CODEC)
      encoder_refuse(encoder, -2, "a codec cannot carry a value of its own type");
  put_byte(encoder, TAG_CODEC);
  put_class_name(encoder);
  put_definition(encoder, CLASS_CODEC_DEFINITION, CLASS_ENCODE, 2);
  lua_pushcfunction(L, box_encoded);
  lua_pushlightuserdata(L, encoder->context);
  lua_rawgeti(L, -3, CLASS_ENCODE);
  lua_pushvalue(L, -5);
  int status = lua_pcall(L, 3, 1, 0);
  if (status == LUA_ERRMEM) lua_error(L);
  if (status != LUA_OK)
    encoder_refuse(encoder, -5,
                   lua_pushfstring(L, "its codec failed: %s", luaL_tolstring(L, -1, NULL)));
  Handle *box = lua_touserdata(L, -1);
  Parcel *payload = box->object;
  box->object = NULL;
  encoder->weight += payload->weight;
  put_object(encoder, payload);
  lua_pop(L, 1);
}

static void foreign_clear(Object *object) {
  Foreign *foreign = (Foreign *)object;
  if (foreign->packed && foreign->type.release) foreign->type.release(foreign->packed);
  object_release(foreign->bytes);
}

static const ObjectType FOREIGN = {KIND_OPAQUE, true, foreign_clear};

/* With the registration above the userdata. */
static void put_foreign(Encoder *encoder, const ForeignType *type) {
  lua_State *L = encoder->L;
  put_byte(encoder, TAG_FOREIGN);
  put_class_name(encoder);
  Foreign *foreign = object_new(&FOREIGN, sizeof *foreign);
  put_object(encoder, foreign);
  if (!foreign) return;
  foreign->type = *type;
  int top = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (type->pack)
    foreign->packed = type->pack(L, top - 1);
  else if (!(foreign->bytes = blob_new(lua_touserdata(L, -2), lua_rawlen(L, -2))))
    raise_no_memory(L);
  lua_settop(L, top);
  if (type->pack && !foreign->packed) encoder_refuse(encoder, -2, "the host refused to pack it");
}

static void refuse_userdata(Encoder *encoder) {
  lua_State *L = encoder->L;
  int userdata = lua_gettop(L);
  const char *name = luaL_getmetafield(L, -1, "__name") == LUA_TSTRING ? lua_tostring(L, -1) : "?";
  encoder_refuse(
      encoder, userdata,
      lua_pushfstring(L, "it is a userdata (%s) with no codec from Executors.register", name));
}

void put_userdata(Encoder *encoder) {
  lua_State *L = encoder->L;
  Kind kind = handle_kind(L, encoder->context, -1);
  if (kind != KIND_COUNT) {
    put_handle(encoder, kind);
    return;
  }
  if (!encoder_may_raise(encoder)) return;
  int userdata = lua_gettop(L);
  bool is_registered = lua_getmetatable(L, -1) && class_find(L, encoder->context);
  bool has_codec = is_registered && lua_rawgeti(L, userdata + 1, CLASS_ENCODE) != LUA_TNIL;
  bool is_foreign = is_registered && lua_rawgeti(L, userdata + 1, CLASS_FOREIGN) != LUA_TNIL;
  const ForeignType *type = lua_touserdata(L, -1);
  lua_settop(L, userdata + (has_codec || is_foreign));
  put_byte(encoder, TAG_KEEP);
  if (has_codec)
    put_by_codec(encoder);
  else if (is_foreign)
    put_foreign(encoder, type);
  else
    refuse_userdata(encoder);
  lua_pop(L, 1);
  encoder_add_slot(encoder, NO_BODY);
}

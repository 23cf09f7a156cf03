#include "transfer/encode_userdata.h"

#include "base/host_call.h"
#include "context/handle.h"
#include "context/proxy.h"
#include "transfer/class.h"
#include "transfer/decode.h"
#include "transfer/encode_classes.h"
#include "transfer/encode_names.h"
#include "transfer/local.h"
#include "transfer/refusal.h"

/* A supplier is copied when its thread local first crosses, and may hold that thread local. */
static bool copy_supplier(Encoder *encoder, ThreadLocal *local) {
  static const char *const NAME[] = {"its supplier"};
  lua_State *L = encoder->L;
  const Roots *roots = encoder->roots;
  while (roots && roots->supplied != local) roots = roots->outer;
  if (roots) return true;
  int handle = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_getiuservalue(L, handle, LOCAL_SUPPLIER);
  Roots supplier = {.names = NAME,
                    .outer = encoder->roots,
                    .supplied = local,
                    .changes = CHANGES_LAST,
                    .called = 1,
                    .is_charged = true};
  BoxedMessage *copy = encode_or_excuse(L, encoder->context, 1, &supplier);
  size_t length;
  const char *excuse = decode_excuse(message_in(copy), &length);
  if (!excuse && !local->supplier) local->supplier = object_retain(copy);
  if (excuse) {
    lua_pushlstring(L, excuse, length);
    encoder_refuse(encoder, handle, lua_tostring(L, -1));
  }
  lua_settop(L, handle);
  return !excuse;
}

/* These end, or end something else, when the last state lets go of them. */
static bool must_be_released(Kind kind) {
  return kind == KIND_POOL || kind == KIND_VIEW || kind == KIND_FUTURE || kind == KIND_PROMISE ||
         kind == KIND_LOCAL || kind == KIND_BUFFER;
}

/* In a small message a slot costs more than it saves. */
static void put_handle(Encoder *encoder, Kind kind) {
  Object *object = ((Handle *)lua_touserdata(encoder->L, -1))->object;
  if ((kind == KIND_OPAQUE && !encoder->roots->has_boxes) || kind == KIND_COMPLETIONS ||
      (encoder->roots->is_kept_for_loads && must_be_released(kind))) {
    encoder_refuse(encoder, -1, "it is private to its state; make it inside the task");
    return;
  }
  if (!object || object_is_stale(object)) {
    if (encoder->is_in_spares || encoder->sent_changes)
      encoder_refuse(encoder, -1, "it has been finalized, or was made before a fork");
    else if (encoder_may_raise(encoder))
      handle_object(encoder->L, -1);
    return;
  }
  if (object == encoder->roots->supplied) { /* a reference would keep the local alive */
    put_tagged(encoder, TAG_OWN_LOCAL, &object, sizeof object);
    return;
  }
  if (kind == KIND_LOCAL && !((ThreadLocal *)object)->supplier &&
      !(encoder_may_raise(encoder) && copy_supplier(encoder, (ThreadLocal *)object)))
    return;
  encoder->may_require |= kind == KIND_LOCAL || kind == KIND_FUTURE;
  if (encoder->is_protected) put_byte(encoder, TAG_KEEP);
  put_byte(encoder, kind == KIND_POOL ? TAG_POOL : TAG_HANDLE);
  put_object(encoder, kind == KIND_POOL ? lease_new((Pool *)object) : object_retain(object));
  if (encoder->is_protected) encoder_add_slot(encoder, NODE_LEAF);
}

/* As a handle, it takes a slot only in a message that may have weak tables. */
static void put_frozen(Encoder *encoder) {
  const FrozenTable *table = proxy_peek(encoder->L, -1);
  if (!table) {
    encoder_refuse(encoder, -1, "it has been finalized");
    return;
  }
  if (encoder->is_protected) put_byte(encoder, TAG_KEEP);
  put_tagged(encoder, TAG_FROZEN, (const void *)&table, sizeof(FrozenTable *));
  put_object(encoder, object_retain(table->snapshot));
  if (encoder->is_protected) encoder_add_slot(encoder, NODE_LEAF);
}

/* Takes the context, the encode function and the userdata; returns the box. */
static int box_encoded(lua_State *L) {
  static const Roots ENCODED = {.noun = "encoded value"};
  lua_call(L, 1, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  encode_boxed(L, lua_touserdata(L, 1), 2, lua_gettop(L) - 1, &ENCODED);
  return 1;
}

static bool is_in_own_codec(const Encoder *encoder) {
  for (const Roots *roots = encoder->roots; roots; roots = roots->outer)
    if (roots->defined == lua_topointer(encoder->L, -1) && roots->names == CODEC_NAMES) return true;
  return false;
}

/* With the registration above the userdata. False if the userdata has been refused. */
static bool put_by_codec(Encoder *encoder) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  if (is_in_own_codec(encoder)) {
    encoder_refuse(encoder, -2,
                   "a codec cannot carry a value of its own type; register the codec in the "
                   "receiving state too, as in threadFactory.init");
    return false;
  }
  lua_pushcfunction(L, box_encoded);
  lua_pushlightuserdata(L, encoder->context);
  lua_rawgeti(L, registration, CLASS_ENCODE);
  lua_pushvalue(L, registration - 1);
  if (!context_try(L, encoder->context, 3, 1)) {
    encoder_refuse(encoder, registration - 1,
                   lua_pushfstring(L, "its codec failed: %s", luaL_tolstring(L, -1, NULL)));
    return false;
  }
  Handle *box = lua_touserdata(L, -1);
  lua_pushvalue(L, registration);
  put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_CODEC);
  put_class_name(encoder);
  put_definition(encoder, CLASS_CODEC_DEFINITION, CLASS_ENCODE, 2);
  BoxedMessage *payload = box->object;
  box->object = NULL;
  encoder->weight += payload->weight;
  put_object(encoder, payload);
  return true;
}

static void foreign_clear(Object *object) {
  Foreign *foreign = (Foreign *)object;
  if (foreign->packed) host_call_release(foreign->type.release, foreign->packed);
  object_release(foreign->bytes);
}

static const ObjectType FOREIGN = {KIND_OPAQUE, true, .clear = foreign_clear};

/* With the registration above the userdata. False if the userdata has been refused. */
static bool put_foreign(Encoder *encoder, const ForeignType *type) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  int userdata = registration - 1;
  Handle *box = handle_new(L, encoder->context, KIND_OPAQUE);
  Foreign *foreign = handle_fill(L, box, object_new(&FOREIGN, sizeof *foreign));
  foreign->type = *type;
  if (type->pack)
    foreign->packed = type->pack(L, userdata);
  else if (!(foreign->bytes = blob_new(lua_touserdata(L, userdata), lua_rawlen(L, userdata))))
    raise_no_memory(L);
  if (type->pack && !foreign->packed) {
    encoder_refuse(encoder, userdata,
                   "the host refused to pack it (see `pack` in executors_share_userdata)");
    return false;
  }
  lua_settop(L, registration + 1);
  lua_pushvalue(L, registration);
  put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_FOREIGN);
  put_class_name(encoder);
  box->object = NULL;
  put_object(encoder, foreign);
  return true;
}

static void refuse_userdata(Encoder *encoder) {
  lua_State *L = encoder->L;
  int userdata = lua_gettop(L);
  const char *name = luaL_getmetafield(L, -1, "__name") == LUA_TSTRING ? lua_tostring(L, -1) : "?";
  encoder_refuse(encoder, userdata,
                 lua_pushfstring(L,
                                 "it is a userdata (%s); make one for each worker with "
                                 "Executors.newThreadLocal, or carry its data with a codec from "
                                 "Executors.register%s",
                                 name,
                                 luaL_testudata(L, userdata, LUA_FILEHANDLE)
                                     ? ""
                                     : " (or from C, with executors_share_userdata)"));
}

void put_userdata(Encoder *encoder) {
  lua_State *L = encoder->L;
  Kind kind = handle_kind(L, encoder->context, -1);
  if (kind != KIND_COUNT) {
    kind == KIND_FROZEN ? put_frozen(encoder) : put_handle(encoder, kind);
    return;
  }
  if (!encoder_may_raise(encoder)) return;
  int userdata = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  bool is_registered = !encoder->roots->is_kept_for_loads && lua_getmetatable(L, -1) &&
                       class_find(L, encoder->context);
  bool has_codec = is_registered && lua_rawgeti(L, userdata + 1, CLASS_ENCODE) != LUA_TNIL;
  bool is_foreign = is_registered && lua_rawgeti(L, userdata + 1, CLASS_FOREIGN) != LUA_TNIL;
  const ForeignType *type = lua_touserdata(L, -1);
  lua_settop(L, userdata + (has_codec || is_foreign));
  bool is_copied = has_codec ? put_by_codec(encoder) : is_foreign && put_foreign(encoder, type);
  if (!has_codec && !is_foreign && encoder_update_names(encoder) && !put_if_named(encoder))
    refuse_userdata(encoder);
  lua_settop(L, userdata);
  encoder->may_require |= is_copied;
  if (is_copied) encoder_add_slot(encoder, NODE_LEAF);
}

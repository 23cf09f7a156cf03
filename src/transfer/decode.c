#include "transfer/decode.h"

#include "transfer/class.h"
#include "transfer/code.h"
#include "transfer/error.h"
#include "transfer/format.h"
#include "transfer/handle.h"
#include "transfer/names.h"

#include <limits.h>
#include <string.h>

/* A slot table beyond this size starts smaller, and grows. */
#define LARGEST_MAGNITUDE 22

typedef struct {
  lua_State *L;
  Context *context;
  const Message *message;
  const unsigned char *at;
  Object *const *object;
  Slots slots;
  PinnedClosure *pin; /* for the value that comes next */
  bool has_new_classes;
} Decoder;

static void get_bytes(Decoder *decoder, void *bytes, size_t size) {
  memcpy(bytes, decoder->at, size);
  decoder->at += size;
}

static uint32_t get_number(Decoder *decoder) {
  uint32_t number = *decoder->at++;
  if (number == WIDE_NUMBER) get_bytes(decoder, &number, sizeof number);
  return number;
}

static const char *get_string(Decoder *decoder, size_t *length) {
  *length = get_number(decoder);
  decoder->at += *length;
  return (const char *)decoder->at - *length;
}

static const char *get_name(Decoder *decoder, size_t *length) {
  const char *name = get_string(decoder, length);
  decoder->at++;
  return name;
}

static void *get_object(Decoder *decoder) { return *decoder->object++; }

static void push_any_value(Decoder *decoder, Tag tag);

/* The commonest values, apart from the rest so that they cost no call of ours. */
static inline void push_value(Decoder *decoder) {
  Tag tag = *decoder->at++;
  int32_t narrow;
  lua_Number number;
  if (tag == TAG_INT32) {
    get_bytes(decoder, &narrow, sizeof narrow);
    lua_pushinteger(decoder->L, narrow);
  } else if (tag == TAG_SLOT) {
    slots_push(decoder->L, &decoder->slots, get_number(decoder));
  } else if (tag == TAG_FLOAT) {
    get_bytes(decoder, &number, sizeof number);
    lua_pushnumber(decoder->L, number);
  } else {
    push_any_value(decoder, tag);
  }
}

static void push_table(Decoder *decoder) {
  uint32_t sizes[2];
  get_bytes(decoder, sizes, sizeof sizes);
  lua_createtable(decoder->L, (int)(sizes[0] & INT_MAX), (int)(sizes[1] & INT_MAX));
  slots_add(decoder->L, &decoder->slots);
}

static void push_first_results(Decoder *decoder) {
  lua_State *L = decoder->L;
  int count = (int)decoder->message->object_count;
  lua_createtable(L, count, 0);
  int list = lua_gettop(L);
  for (int i = 1; i <= count; i++) {
    decode_nested(L, decoder->context, future_result(get_object(decoder)));
    lua_settop(L, list + 1);
    lua_rawseti(L, list, i);
  }
}

/*
 * The copy is used only if this state lacks the class. It is registered once it is whole, so until
 * then it waits in a table below the slots.
 */
static void push_inline_class(Decoder *decoder) {
  lua_State *L = decoder->L;
  size_t length;
  const char *name = get_name(decoder, &length);
  push_value(decoder);
  if (class_push_own(L, decoder->context, name)) {
    lua_replace(L, -2);
    return;
  }
  if (!decoder->has_new_classes) {
    lua_newtable(L);
    lua_insert(L, decoder->slots.base++);
    decoder->has_new_classes = true;
  }
  lua_pushvalue(L, -1);
  lua_setfield(L, decoder->slots.base - 1, name);
}

static void register_new_classes(Decoder *decoder) {
  lua_State *L = decoder->L;
  for (lua_pushnil(L); lua_next(L, decoder->slots.base - 1); lua_pop(L, 1)) {
    /* A module that the definition has required may have registered the real one. */
    if (class_push_own(L, decoder->context, lua_tostring(L, -2))) {
      lua_pop(L, 1);
      continue;
    }
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    class_register(L, decoder->context);
  }
  lua_remove(L, --decoder->slots.base);
}

static void push_by_name(Decoder *decoder, Tag tag) {
  size_t length;
  const char *name = get_name(decoder, &length);
  if (tag == TAG_NAMED) {
    names_resolve(decoder->L, decoder->context, name, length);
    return;
  }
  void *object = get_object(decoder);
  if (tag == TAG_CLASS)
    class_push(decoder->L, decoder->context, name, object);
  else if (tag == TAG_FOREIGN)
    class_push_foreign(decoder->L, decoder->context, name, object);
  else
    class_push_decoded(decoder->L, decoder->context, name, object, get_object(decoder));
}

static void push_rare_value(Decoder *decoder, Tag tag) {
  lua_State *L = decoder->L;
  Context *context = decoder->context;
  lua_Integer identity;
  const Blob *blob;
  void *pointer;
  switch (tag) {
  case TAG_POINTER:
    get_bytes(decoder, &pointer, sizeof pointer);
    lua_pushlightuserdata(L, pointer);
    break;
  case TAG_BLOB:
    blob = get_object(decoder);
    lua_pushlstring(L, blob->bytes, blob->size);
    break;
  case TAG_KEEP:
    push_value(decoder);
    slots_add(L, &decoder->slots);
    break;
  case TAG_ERROR:
    get_bytes(decoder, &identity, sizeof identity);
    push_value(decoder);
    error_adopt(L, context, identity);
    break;
  case TAG_ERROR_METATABLE: error_push_metatable(L, context); break;
  case TAG_HANDLE: handle_push(L, context, get_object(decoder)); break;
  case TAG_POOL: handle_push(L, context, ((Lease *)get_object(decoder))->pool); break;
  case TAG_INLINE_CLASS: push_inline_class(decoder); break;
  case TAG_FIRST_RESULTS: push_first_results(decoder); break;
  default: push_by_name(decoder, tag);
  }
}

static void push_any_value(Decoder *decoder, Tag tag) {
  lua_State *L = decoder->L;
  lua_Integer integer;
  size_t length;
  const char *bytes;
  switch (tag) {
  case TAG_NIL: lua_pushnil(L); break;
  case TAG_FALSE:
  case TAG_TRUE: lua_pushboolean(L, tag == TAG_TRUE); break;
  case TAG_INTEGER:
    get_bytes(decoder, &integer, sizeof integer);
    lua_pushinteger(L, integer);
    break;
  case TAG_STRING:
    bytes = get_string(decoder, &length);
    lua_pushlstring(L, bytes, length);
    break;
  case TAG_TABLE: push_table(decoder); break;
  case TAG_GLOBALS: lua_pushglobaltable(L); break;
  case TAG_FUNCTION:
    code_push_closure(L, decoder->context, get_object(decoder), decoder->pin);
    slots_add(L, &decoder->slots);
    break;
  case TAG_BARE_FUNCTION: code_push_bare_closure(L, decoder->context, get_object(decoder)); break;
  default: push_rare_value(decoder, tag);
  }
}

static bool skip(Decoder *decoder, Tag tag) {
  bool found = *decoder->at == tag;
  decoder->at += found;
  return found;
}

static void fill_table(Decoder *decoder) {
  lua_State *L = decoder->L;
  for (lua_Integer index = 1; !skip(decoder, TAG_END); index++) {
    push_value(decoder);
    lua_rawseti(L, -2, index);
  }
  while (!skip(decoder, TAG_END)) {
    push_value(decoder);
    push_value(decoder);
    lua_rawset(L, -3);
  }
  if (skip(decoder, TAG_NIL)) return;
  push_value(decoder);
  if (!lua_istable(L, -1)) {
    lua_pushliteral(L, "a metatable");
    lua_pushliteral(L, "in the receiving state, its name stands for something that is no table");
    error_raise_transfer(L, decoder->context);
  }
  lua_setmetatable(L, -2);
}

static void fill_function(Decoder *decoder, int upvalues) {
  lua_State *L = decoder->L;
  for (int i = 1; i <= upvalues; i++) {
    if (skip(decoder, TAG_SHARED_UPVALUE)) {
      slots_push(L, &decoder->slots, get_number(decoder));
      lua_upvaluejoin(L, -2, i, -1, *decoder->at++);
      lua_pop(L, 1);
    } else {
      push_value(decoder);
      lua_setupvalue(L, -2, i);
    }
  }
}

static Decoder decoder_of(const Message *message) {
  return (Decoder){.message = message, .at = message_bytes(message), .object = message->objects};
}

/* Returns how many places on the stack it took. */
static int make_slot_room(Decoder *decoder, int room) {
  lua_State *L = decoder->L;
  int direct = room < STACK_SLOTS ? room : STACK_SLOTS;
  decoder->slots.base = lua_gettop(L) + 1;
  lua_settop(L, decoder->slots.base + direct - 1);
  if (room == direct) return direct;
  int magnitude = room - direct < LARGEST_MAGNITUDE ? room - direct : LARGEST_MAGNITUDE;
  lua_createtable(L, STACK_SLOTS << magnitude, 0);
  return direct + 1;
}

static void fill_bodies(Decoder *decoder) {
  const unsigned char *end = message_bytes(decoder->message) + decoder->message->size;
  while (decoder->at < end) {
    slots_push(decoder->L, &decoder->slots, get_number(decoder));
    int upvalues = *decoder->at++;
    if (upvalues)
      fill_function(decoder, upvalues);
    else
      fill_table(decoder);
    lua_pop(decoder->L, 1);
  }
  if (decoder->has_new_classes) register_new_classes(decoder);
}

int decode_task(lua_State *L, Context *context, const Message *message, PinnedClosure *pin) {
  Decoder decoder = decoder_of(message);
  int room = *decoder.at++;
  int count = (int)get_number(&decoder);
  context_check_open(L, context);
  if (!lua_checkstack(L, count + WORKING_ROOM)) luaL_error(L, "too many values to receive");
  decoder.L = L;
  decoder.context = context;
  decoder.pin = pin;
  int height = room ? make_slot_room(&decoder, room) : 0;
  for (int i = 0; i < count; i++, decoder.pin = NULL) push_value(&decoder);
  if (height == 0) return count;
  fill_bodies(&decoder);
  for (int i = -count; i < 0; i++) lua_copy(L, i, i - height);
  lua_pop(L, height);
  return count;
}

int decode(lua_State *L, Context *context, const Message *message) {
  return message ? decode_task(L, context, message, NULL) : 0;
}

static int decode_call(lua_State *L) {
  return decode(L, lua_touserdata(L, 1), lua_touserdata(L, 2));
}

int decode_nested(lua_State *L, Context *context, const Message *message) {
  int top = lua_gettop(L);
  lua_pushcfunction(L, decode_call);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)message);
  lua_call(L, 2, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  return lua_gettop(L) - top;
}

void decode_error(lua_State *L, Context *context, Status status, const Message *result) {
  static const char *const FIELDS[FAILURE_FIELDS] = {"message", "traceback", "cause", "path"};
  int base = lua_gettop(L) + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int count = status_is_cancelled(status) ? 0 : decode(L, context, result);
  if (count == 0) lua_pushstring(L, status_message(status));
  lua_settop(L, base + FAILURE_FIELDS - 1);
  if (count <= FAILURE_CAUSE && strcmp(status_kind(status), "failed") == 0)
    lua_copy(L, base, base + FAILURE_CAUSE);
  lua_pushvalue(L, base);
  error_make(L, context, status_kind(status));
  lua_replace(L, base);
  for (int field = FAILURE_FIELDS - 1; field > FAILURE_MESSAGE; field--)
    lua_setfield(L, base, FIELDS[field]);
}

int decode_outcome(lua_State *L, Context *context, const Future *future) {
  Status status = future_status(future);
  if (status == STATUS_OK) return decode(L, context, future_result(future));
  decode_error(L, context, status, future_result(future));
  return 1;
}

const char *decode_text(const Message *message, size_t *length) {
  if (!message) return NULL;
  Decoder decoder = decoder_of(message);
  decoder.at++;
  if (get_number(&decoder) == 0) return NULL;
  skip(&decoder, TAG_KEEP);
  if (skip(&decoder, TAG_STRING)) return get_string(&decoder, length);
  if (!skip(&decoder, TAG_BLOB)) return NULL;
  const Blob *blob = get_object(&decoder);
  *length = blob->size;
  return blob->bytes;
}

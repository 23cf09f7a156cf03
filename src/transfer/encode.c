/* Walks the values. Each put_ function writes the value on top, and leaves it there. */
#include "transfer/code.h"
#include "transfer/encoder.h"
#include "transfer/error.h"
#include "transfer/names.h"

/* Past this many, keys are more likely a dictionary's than fields that repeat. */
#define MOST_KEPT_KEYS 256
/* A string this long is sent once however often it occurs; one of BLOB_LENGTH, apart. */
#define KEPT_LENGTH 128
#define BLOB_LENGTH 4096

static bool put_if_seen(Encoder *encoder) {
  uint64_t number = map_get(&encoder->seen, (uintptr_t)lua_topointer(encoder->L, -1));
  if (!number) return false;
  put_byte(encoder, TAG_SLOT);
  put_number(encoder, (uint32_t)number - 1);
  return true;
}

static void put_number_value(Encoder *encoder) {
  if (!lua_isinteger(encoder->L, -1)) {
    lua_Number number = lua_tonumber(encoder->L, -1);
    put_byte(encoder, TAG_FLOAT);
    put_bytes(encoder, &number, sizeof number);
    return;
  }
  lua_Integer integer = lua_tointeger(encoder->L, -1);
  int32_t narrow = (int32_t)integer;
  put_byte(encoder, narrow == integer ? TAG_INT32 : TAG_INTEGER);
  if (narrow == integer)
    put_bytes(encoder, &narrow, sizeof narrow);
  else
    put_bytes(encoder, &integer, sizeof integer);
}

static void put_string(Encoder *encoder, bool is_key) {
  size_t length;
  const char *bytes = lua_tolstring(encoder->L, -1, &length);
  if (is_key || length >= KEPT_LENGTH) {
    if (put_if_seen(encoder)) return;
    /* In a small message a slot for each key costs more than it saves. */
    if (length >= KEPT_LENGTH || (encoder->is_protected && encoder->kept_keys++ < MOST_KEPT_KEYS)) {
      put_byte(encoder, TAG_KEEP);
      encoder_add_slot(encoder, NO_BODY);
    }
  }
  if (length < BLOB_LENGTH) {
    put_byte(encoder, TAG_STRING);
    put_number(encoder, (uint32_t)length);
    put_bytes(encoder, bytes, length);
  } else {
    put_byte(encoder, TAG_BLOB);
    put_object(encoder, blob_new(bytes, length));
    encoder->weight += length;
  }
}

/* Pushes what TABLE_KNOWN has for the value, and returns its type. */
static int push_known(Encoder *encoder) {
  lua_State *L = encoder->L;
  context_push(L, encoder->context, TABLE_KNOWN);
  lua_pushvalue(L, -2);
  int type = lua_rawget(L, -2);
  lua_replace(L, -2);
  return type;
}

/* The same, after making sure, once for each message, that no module has come or gone. */
static int push_known_fresh(Encoder *encoder) {
  int type = push_known(encoder);
  if (type != LUA_TNIL || encoder->names_are_fresh) return type;
  encoder->names_are_fresh = true;
  if (names_are_fresh(encoder->L, encoder->context) || !encoder_may_raise(encoder)) return type;
  lua_pop(encoder->L, 1);
  names_gather(encoder->L, encoder->context);
  return push_known(encoder);
}

/* With the name above the value; pops the name. */
static void put_named(Encoder *encoder) {
  put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_NAMED);
  put_name(encoder);
  lua_pop(encoder->L, 1);
  encoder_add_slot(encoder, NO_BODY);
}

static void put_error_identity(Encoder *encoder) {
  if (!encoder_may_raise(encoder)) return;
  error_push_identity(encoder->L, encoder->context);
  lua_Integer identity = lua_tointeger(encoder->L, -1);
  lua_pop(encoder->L, 1);
  put_byte(encoder, TAG_ERROR);
  put_bytes(encoder, &identity, sizeof identity);
}

static void put_table(Encoder *encoder) {
  static const uint32_t UNKNOWN_SIZES[2] = {0};
  Context *context = encoder->context;
  const void *address = lua_topointer(encoder->L, -1);
  if (address == context->globals || address == context->error_metatable_address) {
    put_byte(encoder, address == context->globals ? TAG_GLOBALS : TAG_ERROR_METATABLE);
    return;
  }
  if (context->error_metatable && error_is(encoder->L, context, -1, NULL))
    put_error_identity(encoder);
  if ((context->has_classes && put_class(encoder)) || put_if_seen(encoder)) return;
  if (push_known_fresh(encoder) == LUA_TSTRING) {
    put_named(encoder);
    return;
  }
  lua_pop(encoder->L, 1);
  put_byte(encoder, TAG_TABLE);
  encoder_add_slot(encoder, (uint32_t)(encoder->at - encoder->bytes));
  put_bytes(encoder, UNKNOWN_SIZES, sizeof UNKNOWN_SIZES);
}

static void put_closure(Encoder *encoder, CodeEntry *entry) {
  put_byte(encoder, TAG_FUNCTION);
  put_object(encoder, code_take(entry));
  encoder_add_slot(encoder, FUNCTION_BODY);
}

/* A host may have added a binding to a module, or to the globals, since the names were gathered. */
static void put_unknown_c_function(Encoder *encoder) {
  if (!encoder_may_raise(encoder)) return;
  names_gather(encoder->L, encoder->context);
  if (push_known(encoder) != LUA_TSTRING)
    encoder_refuse(encoder, -2, "it is a C function that is neither a global nor in a module");
  put_named(encoder);
}

/* A closure is remembered only when it is sent twice running, since most are sent just once. */
static void put_unknown_closure(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!encoder->is_protected) {
    CodeEntry *entry = code_find(L, encoder->context);
    encoder->gave_up |= !entry || entry->last_closure == lua_topointer(L, -1);
    if (!entry || encoder->gave_up) return;
    entry->last_closure = lua_topointer(L, -1);
    encoder->context->sends_code = !encoder->context->is_host;
    put_closure(encoder, entry);
  } else if (push_known_fresh(encoder) == LUA_TSTRING) {
    put_named(encoder);
  } else {
    lua_pop(L, 1);
    put_closure(encoder, code_intern(L, encoder->context));
  }
}

static void put_function(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (put_if_seen(encoder)) return;
  int type = push_known(encoder);
  if (type == LUA_TSTRING) {
    put_named(encoder);
    return;
  }
  lua_Integer entry = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (type == LUA_TNUMBER)
    put_closure(encoder, &encoder->context->codes.entries[entry]);
  else if (lua_iscfunction(L, -1))
    put_unknown_c_function(encoder);
  else
    put_unknown_closure(encoder);
}

static void put_pointer(Encoder *encoder) {
  void *pointer = lua_touserdata(encoder->L, -1);
  put_byte(encoder, TAG_POINTER);
  put_bytes(encoder, &pointer, sizeof pointer);
}

static void put_value(Encoder *encoder, bool is_key) {
  switch (lua_type(encoder->L, -1)) {
  case LUA_TNIL: put_byte(encoder, TAG_NIL); break;
  case LUA_TBOOLEAN: put_byte(encoder, TAG_FALSE + lua_toboolean(encoder->L, -1)); break;
  case LUA_TNUMBER: put_number_value(encoder); break;
  case LUA_TSTRING: put_string(encoder, is_key); break;
  case LUA_TTABLE: put_table(encoder); break;
  case LUA_TFUNCTION: put_function(encoder); break;
  case LUA_TLIGHTUSERDATA: put_pointer(encoder); break;
  case LUA_TUSERDATA:
    if (!put_if_seen(encoder)) put_userdata(encoder);
    break;
  default: encoder_refuse(encoder, -1, "it is a coroutine");
  }
}

static void put_and_pop(Encoder *encoder, bool is_key) {
  put_value(encoder, is_key);
  lua_pop(encoder->L, 1);
}

static bool key_is(lua_State *L, lua_Integer index) {
  return lua_isinteger(L, -2) && lua_tointeger(L, -2) == index;
}

static void put_metatable(Encoder *encoder) {
  if (!lua_getmetatable(encoder->L, -1)) {
    put_byte(encoder, TAG_NIL);
    return;
  }
  check_metatable(encoder);
  put_and_pop(encoder, false);
}

/* Relies on `next` alone, since the length of a table with holes can be anything. */
static void put_table_body(Encoder *encoder, uint32_t header) {
  lua_State *L = encoder->L;
  uint32_t sizes[2] = {0, 0};
  lua_pushnil(L);
  bool more = lua_next(L, -2);
  for (; more && !encoder->gave_up && key_is(L, sizes[0] + 1); more = lua_next(L, -2), sizes[0]++)
    put_and_pop(encoder, false);
  put_byte(encoder, TAG_END);
  for (; more && !encoder->gave_up; more = lua_next(L, -2), sizes[1]++) {
    lua_pushvalue(L, -2);
    put_and_pop(encoder, true);
    put_and_pop(encoder, false);
  }
  if (encoder->gave_up) return;
  put_byte(encoder, TAG_END);
  memcpy(encoder->bytes + header, sizes, sizeof sizes);
  put_metatable(encoder);
}

static void put_upvalues(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  for (int i = 1; !encoder->gave_up && lua_getupvalue(L, -1, i); i++) {
    uintptr_t cell = (uintptr_t)lua_upvalueid(L, -2, i);
    uint64_t holder = map_get(&encoder->seen, cell);
    if (holder) {
      put_byte(encoder, TAG_SHARED_UPVALUE);
      put_number(encoder, (uint32_t)(holder >> 8));
      put_byte(encoder, holder & 0xff);
      lua_pop(L, 1);
    } else {
      if (!map_add(&encoder->seen, cell, (uint64_t)slot << 8 | (unsigned)i))
        encoder_out_of_memory(encoder);
      put_and_pop(encoder, false);
    }
  }
}

static bool has_upvalues(lua_State *L) { return lua_upvalueid(L, -1, 1) != NULL; }

static void put_body(Encoder *encoder, uint32_t slot) {
  uint32_t header = encoder->nodes[slot].header;
  if (header == NO_BODY) return;
  slots_push(encoder->L, &encoder->slots, slot);
  if (header != FUNCTION_BODY || has_upvalues(encoder->L)) {
    encoder->parent = slot;
    put_number(encoder, slot);
    if (header == FUNCTION_BODY)
      put_upvalues(encoder, slot);
    else
      put_table_body(encoder, header);
  }
  lua_pop(encoder->L, 1);
}

void put_all(Encoder *encoder) {
  lua_State *L = encoder->L;
  encoder->slots = (Slots){lua_gettop(L) + 1, 0};
  put_number(encoder, (uint32_t)encoder->count);
  for (int i = 0; i < encoder->count && !encoder->gave_up; i++) {
    lua_pushvalue(L, encoder->first + i);
    put_and_pop(encoder, false);
  }
  for (uint32_t slot = 0; slot < encoder->slots.count && !encoder->gave_up; slot++)
    put_body(encoder, slot);
  lua_settop(L, encoder->slots.base - 1);
}

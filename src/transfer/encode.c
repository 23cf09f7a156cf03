/* Walks the values. A put_ function that takes no index writes the value on top, and leaves it. */
#include "transfer/code.h"
#include "transfer/encoder.h"
#include "transfer/error.h"
#include "transfer/names.h"

/* Past this many, keys are more likely a dictionary's than fields that repeat. */
#define MOST_KEPT_KEYS 256
/* A string this long is sent once however often it occurs; one of BLOB_LENGTH, apart. */
#define KEPT_LENGTH 128
#define BLOB_LENGTH 4096

static inline bool put_if_seen(Encoder *encoder, const void *address) {
  uint64_t number = map_get(&encoder->seen, (uintptr_t)address);
  if (!number) return false;
  put_byte(encoder, TAG_SLOT);
  put_number(encoder, (uint32_t)number - 1);
  return true;
}

static inline void put_number_value(Encoder *encoder, int index) {
  if (!lua_isinteger(encoder->L, index)) {
    lua_Number number = lua_tonumber(encoder->L, index);
    put_tagged(encoder, TAG_FLOAT, &number, sizeof number);
    return;
  }
  lua_Integer integer = lua_tointeger(encoder->L, index);
  int32_t narrow = (int32_t)integer;
  if (narrow == integer)
    put_tagged(encoder, TAG_INT32, &narrow, sizeof narrow);
  else
    put_tagged(encoder, TAG_INTEGER, &integer, sizeof integer);
}

static void put_text(Encoder *encoder, const char *bytes, size_t length) {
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

static void put_kept_string(Encoder *encoder) {
  size_t length;
  const char *bytes = lua_tolstring(encoder->L, -1, &length);
  put_byte(encoder, TAG_KEEP);
  encoder_add_slot(encoder, NO_BODY);
  put_text(encoder, bytes, length);
}

/* Pushes TABLE_KNOWN and what it has for the value, and returns the type of that. */
static int push_known(Encoder *encoder, int index) {
  context_push(encoder->L, encoder->context, TABLE_KNOWN);
  lua_pushvalue(encoder->L, index < 0 ? index - 1 : index);
  int type = lua_rawget(encoder->L, -2);
  const char *loaded = type == LUA_TSTRING ? encoder->roots->loaded : NULL;
  return loaded && strcmp(lua_tostring(encoder->L, -1), loaded) == 0 ? LUA_TNIL : type;
}

/* Makes sure, once for each message, that no module has come or gone. True if one had. */
static bool refresh_names(Encoder *encoder) {
  if (encoder->names_are_fresh) return false;
  encoder->names_are_fresh = true;
  if (names_are_fresh(encoder->L, encoder->context) || !encoder_may_raise(encoder)) return false;
  names_gather(encoder->L, encoder->context);
  return true;
}

/* After push_known, which it undoes. In a small message a slot costs more than it saves. */
static void put_named(Encoder *encoder) {
  if (encoder->is_protected) put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_NAMED);
  put_name(encoder);
  lua_pop(encoder->L, 2);
  if (encoder->is_protected) encoder_add_slot(encoder, NO_BODY);
}

static bool put_if_named(Encoder *encoder) {
  bool is_named = push_known(encoder, -1) == LUA_TSTRING;
  if (is_named)
    put_named(encoder);
  else
    lua_pop(encoder->L, 2);
  return is_named;
}

static void put_error_identity(Encoder *encoder) {
  if (!encoder_may_raise(encoder)) return;
  error_push_identity(encoder->L, encoder->context);
  lua_Integer identity = lua_tointeger(encoder->L, -1);
  lua_pop(encoder->L, 1);
  put_tagged(encoder, TAG_ERROR, &identity, sizeof identity);
}

static void put_table(Encoder *encoder, const void *address) {
  static const uint32_t UNKNOWN_SIZES[2] = {0};
  Context *context = encoder->context;
  if (address == context->globals || address == context->error_metatable_address) {
    put_byte(encoder, address == context->globals ? TAG_GLOBALS : TAG_ERROR_METATABLE);
    return;
  }
  if (context->error_metatable && error_is(encoder->L, context, -1, NULL))
    put_error_identity(encoder);
  if ((context->has_classes && put_class(encoder)) || put_if_seen(encoder, address)) return;
  if (names_may_have_table(context, address) && put_if_named(encoder)) return;
  if (refresh_names(encoder) && put_if_named(encoder)) return;
  encoder_add_slot(encoder, (uint32_t)(encoder->at - encoder->bytes) + 1);
  put_tagged(encoder, TAG_TABLE, UNKNOWN_SIZES, sizeof UNKNOWN_SIZES);
}

static void put_closure(Encoder *encoder, CodeEntry *entry) {
  uint32_t header = entry->upvalues ? FUNCTION_BODY : NO_BODY;
  put_byte(encoder, TAG_FUNCTION);
  put_object(encoder, code_take(entry));
  encoder_add_slot(encoder, header);
}

/* A host may have added a binding to a module, or to the globals, since the names were gathered. */
static void put_unknown_c_function(Encoder *encoder) {
  if (!encoder_may_raise(encoder)) return;
  encoder->context->names_methods = true;
  names_gather(encoder->L, encoder->context);
  if (!put_if_named(encoder))
    encoder_refuse(encoder, -1, "it is a C function that is neither a global nor in a module");
}

/* A closure is remembered only when it is sent twice running, since most are sent just once. */
static void put_unknown_closure(Encoder *encoder, const void *address) {
  if (!encoder->is_protected) {
    CodeEntry *entry = code_find(encoder->L, encoder->context);
    encoder->gave_up |= !entry || entry->last_closure == address;
    if (!entry || encoder->gave_up) return;
    entry->last_closure = address;
    encoder->context->sends_code = !encoder->context->is_host;
    put_closure(encoder, entry);
  } else if (!refresh_names(encoder) || !put_if_named(encoder)) {
    put_closure(encoder, code_intern(encoder->L, encoder->context, !encoder->roots->loaded));
  }
}

/* After push_known has found a number; undoes it. */
static CodeEntry *known_entry(Encoder *encoder) {
  CodeEntry *entry = &encoder->context->codes.entries[lua_tointeger(encoder->L, -1)];
  lua_pop(encoder->L, 2);
  return entry;
}

static void put_looked_up_function(Encoder *encoder, const void *address) {
  int type = push_known(encoder, -1);
  if (type == LUA_TSTRING) {
    put_named(encoder);
  } else if (type == LUA_TNUMBER) {
    put_closure(encoder, known_entry(encoder));
  } else {
    lua_pop(encoder->L, 2);
    if (lua_iscfunction(encoder->L, -1))
      put_unknown_c_function(encoder);
    else
      put_unknown_closure(encoder, address);
  }
}

static void put_function(Encoder *encoder, const void *address) {
  encoder->gave_up |= address == encoder->bare_function; /* it needs a slot after all */
  if (put_if_seen(encoder, address)) return;
  CodeEntry *own = code_of_task(encoder->context, address);
  if (own)
    put_closure(encoder, own);
  else
    put_looked_up_function(encoder, address);
}

/* For the values that may take a slot. */
static void put_reference(Encoder *encoder, int type) {
  const void *address = lua_topointer(encoder->L, -1);
  if (type == LUA_TTABLE)
    put_table(encoder, address);
  else if (type == LUA_TFUNCTION)
    put_function(encoder, address);
  else if (type == LUA_TTHREAD)
    encoder_refuse(encoder, -1, "it is a coroutine");
  else if (!put_if_seen(encoder, encoder_identity(encoder->L)))
    (type == LUA_TSTRING ? put_kept_string : put_userdata)(encoder);
}

static bool put_if_short(Encoder *encoder, int index) {
  size_t length;
  const char *bytes = lua_tolstring(encoder->L, index, &length);
  if (length < KEPT_LENGTH) put_text(encoder, bytes, length);
  return length < KEPT_LENGTH;
}

static void put_pointer(Encoder *encoder, int index) {
  void *pointer = lua_touserdata(encoder->L, index);
  put_tagged(encoder, TAG_POINTER, &pointer, sizeof pointer);
}

/* False for a value that is put_reference's. */
static inline bool put_if_plain(Encoder *encoder, int index, int type) {
  if (type == LUA_TNUMBER)
    put_number_value(encoder, index);
  else if (type == LUA_TSTRING)
    return put_if_short(encoder, index);
  else if (type == LUA_TNIL)
    put_byte(encoder, TAG_NIL);
  else if (type == LUA_TBOOLEAN)
    put_byte(encoder, TAG_FALSE + lua_toboolean(encoder->L, index));
  else if (type == LUA_TLIGHTUSERDATA)
    put_pointer(encoder, index);
  else
    return false;
  return true;
}

static inline void put_and_pop(Encoder *encoder) {
  int type = lua_type(encoder->L, -1);
  if (!put_if_plain(encoder, -1, type)) put_reference(encoder, type);
  lua_pop(encoder->L, 1);
}

static void put_reference_at(Encoder *encoder, int index, int type) {
  lua_pushvalue(encoder->L, index);
  put_reference(encoder, type);
  lua_pop(encoder->L, 1);
}

/* The key lies below its value. In a small message a slot for it costs more than it saves. */
static void put_key(Encoder *encoder) {
  int type = lua_type(encoder->L, -2);
  bool is_kept = type == LUA_TSTRING && encoder->is_protected;
  if (is_kept && put_if_seen(encoder, lua_topointer(encoder->L, -2))) return;
  if ((is_kept && encoder->kept_keys++ < MOST_KEPT_KEYS) || !put_if_plain(encoder, -2, type))
    put_reference_at(encoder, -2, type);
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
  put_and_pop(encoder);
}

/* Relies on `next` alone, since the length of a table with holes can be anything. */
static void put_table_body(Encoder *encoder, uint32_t header) {
  lua_State *L = encoder->L;
  uint32_t sizes[2] = {0, 0};
  put_byte(encoder, 0);
  lua_pushnil(L);
  bool more = lua_next(L, -2);
  for (; more && !encoder->gave_up && key_is(L, sizes[0] + 1); more = lua_next(L, -2), sizes[0]++)
    put_and_pop(encoder);
  put_byte(encoder, TAG_END);
  for (; more && !encoder->gave_up; more = lua_next(L, -2), sizes[1]++) {
    put_key(encoder);
    put_and_pop(encoder);
  }
  if (encoder->gave_up) return;
  put_byte(encoder, TAG_END);
  memcpy(encoder->bytes + header, sizes, sizeof sizes);
  put_metatable(encoder);
}

static void put_upvalue(Encoder *encoder, uint32_t slot, int number, uintptr_t cell) {
  uint64_t holder = map_get(&encoder->seen, cell);
  if (holder) {
    put_byte(encoder, TAG_SHARED_UPVALUE);
    put_number(encoder, (uint32_t)(holder >> 8));
    put_byte(encoder, holder & 0xff);
    return;
  }
  if (!map_add(&encoder->seen, cell, (uint64_t)slot << 8 | (unsigned)number))
    encoder_out_of_memory(encoder);
  lua_getupvalue(encoder->L, -1, number);
  put_and_pop(encoder);
}

static void put_function_body(Encoder *encoder, uint32_t slot) {
  size_t header = (size_t)(encoder->at - encoder->bytes);
  int count = 0;
  put_byte(encoder, 0);
  for (void *cell; !encoder->gave_up && (cell = lua_upvalueid(encoder->L, -1, count + 1));)
    put_upvalue(encoder, slot, ++count, (uintptr_t)cell);
  if (!encoder->gave_up) encoder->bytes[header] = (unsigned char)count;
}

static void put_body(Encoder *encoder, uint32_t slot) {
  uint32_t header = encoder->nodes[slot].header;
  if (header == NO_BODY) return;
  slots_push(encoder->L, &encoder->slots, slot);
  encoder->parent = slot;
  put_number(encoder, slot);
  if (header == FUNCTION_BODY)
    put_function_body(encoder, slot);
  else
    put_table_body(encoder, header);
  lua_pop(encoder->L, 1);
}

/* Only a message that may need slots pays for their room. */
static void make_slot_room(Encoder *encoder) {
  if (encoder->has_slot_room) return;
  encoder->has_slot_room = true;
  encoder->slots.base = lua_gettop(encoder->L) + 1;
  lua_settop(encoder->L, encoder->slots.base + STACK_SLOTS);
}

/* The code of the task's function, if it has been sent before. */
static CodeEntry *find_task_code(Encoder *encoder, const void *address) {
  CodeEntry *own = code_of_task(encoder->context, address);
  if (own) return own;
  if (push_known(encoder, encoder->first) == LUA_TNUMBER) return known_entry(encoder);
  lua_pop(encoder->L, 2);
  return NULL;
}

/* A short cut for the first attempt. */
static bool put_if_familiar_task(Encoder *encoder) {
  const void *address = lua_topointer(encoder->L, encoder->first);
  CodeEntry *entry = find_task_code(encoder, address);
  if (!entry) return false;
  if (entry->upvalues) {
    make_slot_room(encoder);
    lua_pushvalue(encoder->L, encoder->first);
    put_closure(encoder, entry);
    lua_pop(encoder->L, 1);
  } else {
    encoder->bare_function = address;
    put_byte(encoder, TAG_BARE_FUNCTION);
    put_object(encoder, code_take(entry));
  }
  return true;
}

static void put_root(Encoder *encoder, int index) {
  int type = lua_type(encoder->L, index);
  if (put_if_plain(encoder, index, type)) return;
  bool is_task = type == LUA_TFUNCTION && index == encoder->first && encoder->roots->after_function;
  if (is_task && !encoder->is_protected && put_if_familiar_task(encoder)) return;
  make_slot_room(encoder);
  put_reference_at(encoder, index, type);
}

void put_all(Encoder *encoder) {
  encoder->slots.count = 0;
  put_byte(encoder, 0);
  put_number(encoder, (uint32_t)encoder->count);
  for (int i = 0; i < encoder->count && !encoder->gave_up; i++)
    put_root(encoder, encoder->first + i);
  if (!encoder->has_slot_room) return;
  for (uint32_t slot = 0; slot < encoder->slots.count && !encoder->gave_up; slot++)
    put_body(encoder, slot);
  encoder->bytes[0] = slots_room(encoder->slots.count);
  lua_settop(encoder->L, encoder->slots.base - 1);
}

#include "transfer/encode_walk.h"

#include "context/error.h"
#include "context/texts.h"
#include "transfer/chunk.h"
#include "transfer/claim.h"
#include "transfer/code.h"
#include "transfer/encode_changes.h"
#include "transfer/encode_classes.h"
#include "transfer/encode_names.h"
#include "transfer/encode_origins.h"
#include "transfer/encode_userdata.h"
#include "transfer/owners.h"
#include "transfer/place.h"
#include "transfer/refusal.h"
#include "transfer/shape.h"

/* Past this many keys, a key is more likely a dictionary's than a field that repeats. */
#define MOST_KEPT_KEYS 256
/* A string of this length is sent once however often used. */
#define KEPT_LENGTH 128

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

static void put_short_text(Encoder *encoder, const char *bytes, size_t length) {
  put_byte(encoder, TAG_STRING);
  put_number(encoder, (uint32_t)length);
  put_bytes(encoder, bytes, length);
}

/* For the string on top. */
static void put_blob(Encoder *encoder, const char *bytes, size_t length) {
  Context *context = encoder->context;
  put_byte(encoder, TAG_BLOB);
  bool is_remembered = text_is_remembered(context, length);
  Blob *blob = is_remembered ? text_find(encoder->L, context, bytes) : blob_new(bytes, length);
  if (is_remembered && !blob && encoder_may_raise(encoder)) blob = text_share(encoder->L, context);
  put_object(encoder, blob);
  encoder->weight += length;
}

static void put_kept_string(Encoder *encoder, NodeKind kind) {
  size_t length;
  const char *bytes = lua_tolstring(encoder->L, -1, &length);
  put_byte(encoder, TAG_KEEP);
  encoder_add_slot(encoder, kind);
  (length < BLOB_LENGTH ? put_short_text : put_blob)(encoder, bytes, length);
}

static void put_error_identity(Encoder *encoder) {
  if (!encoder_may_raise(encoder)) return;
  error_push_identity(encoder->L, encoder->context);
  lua_Integer identity = lua_tointeger(encoder->L, -1);
  lua_pop(encoder->L, 1);
  put_tagged(encoder, TAG_ERROR, &identity, sizeof identity);
}

static inline void put_table_copy(Encoder *encoder, const void *address) {
  uint32_t sizes = (uint32_t)(encoder->at - encoder->bytes) + 1;
  encoder_add_node(encoder, (uintptr_t)address, NODE_TABLE, sizes);
  put_empty_table(encoder);
}

static inline void put_unseen_table(Encoder *encoder, const void *address) {
  const Context *context = encoder->context;
  if (!encoder->names_are_current && !encoder_update_names(encoder)) return;
  if (context_may_name(context, address) && put_if_named(encoder)) return;
  if (context->has_copies && put_if_returning(encoder)) return;
  put_table_copy(encoder, address);
}

static void put_table(Encoder *encoder, const void *address) {
  Context *context = encoder->context;
  if (address == context->globals || address == context->error_metatable_address) {
    if (address == context->globals) changes_reach_all_globals(encoder);
    put_byte(encoder, address == context->globals ? TAG_GLOBALS : TAG_ERROR_METATABLE);
    return;
  }
  if (context->error_metatable && error_is(encoder->L, context, -1, NULL))
    put_error_identity(encoder);
  if (context->has_classes && put_if_registered(encoder)) return;
  if (put_if_seen(encoder, (uintptr_t)address)) return;
  if (encoder->is_in_spares)
    put_deferred(encoder, (uintptr_t)address, NODE_DEFERRED);
  else
    put_unseen_table(encoder, address);
}

static void put_closure(Encoder *encoder, CodeEntry *entry) {
  uint32_t code = (uint32_t)encoder->object_count;
  put_byte(encoder, TAG_FUNCTION);
  put_object(encoder, credit_take(&entry->code));
  encoder_add_node(encoder, (uintptr_t)lua_topointer(encoder->L, -1), NODE_FUNCTION, code);
}

static void put_lua_function(Encoder *encoder) {
  CodeEntry *entry = code_recognise(encoder->L, encoder->context, -1);
  if (!entry && encoder_may_raise(encoder)) entry = code_intern(encoder->L, encoder->context);
  if (entry) put_closure(encoder, entry);
}

static void put_unseen_function(Encoder *encoder, const void *address) {
  const Context *context = encoder->context;
  bool is_c_function = lua_iscfunction(encoder->L, -1);
  bool may_be_builtin = is_c_function || context_may_name(context, address);
  if ((may_be_builtin && put_if_builtin(encoder)) || !encoder_update_names(encoder)) return;
  if ((is_c_function || (context_may_name(context, address) && !encoder_is_task_code(encoder))) &&
      put_if_named(encoder))
    return;
  if (is_c_function) {
    encoder_refuse(encoder, -1,
                   "it is a C function that no module owns; make it inside the task, or once for "
                   "each worker with Executors.newThreadLocal");
  } else if (!context->has_copies || !put_if_returning(encoder)) {
    put_lua_function(encoder);
  }
}

void put_unseen(Encoder *encoder) {
  const void *address = lua_topointer(encoder->L, -1);
  int type = lua_type(encoder->L, -1);
  if (type == LUA_TTABLE)
    put_unseen_table(encoder, address);
  else if (type == LUA_TFUNCTION)
    put_unseen_function(encoder, address);
  else
    put_userdata(encoder);
}

void put_copy(Encoder *encoder) {
  if (lua_istable(encoder->L, -1))
    put_table_copy(encoder, lua_topointer(encoder->L, -1));
  else
    put_lua_function(encoder);
}

/* For the values that may take a slot. */
static void put_reference(Encoder *encoder, int type) {
  if (type == LUA_TTABLE) {
    put_table(encoder, lua_topointer(encoder->L, -1));
    return;
  }
  const void *identity = encoder_identity(encoder->L);
  encoder->gave_up |= identity == encoder->bare_function; /* the task needs a slot after all */
  if (put_if_seen(encoder, (uintptr_t)identity)) return;
  if (type == LUA_TSTRING)
    put_kept_string(encoder, NODE_LEAF);
  else if (type == LUA_TTHREAD)
    encoder_refuse(encoder, -1,
                   "it is a coroutine; send its function and start it inside the task, or keep "
                   "one for each worker with Executors.newThreadLocal");
  else if (encoder->is_in_spares)
    put_deferred(encoder, (uintptr_t)identity, NODE_DEFERRED);
  else if (type == LUA_TFUNCTION)
    put_unseen_function(encoder, identity);
  else
    put_userdata(encoder);
}

static bool put_if_short(Encoder *encoder, int index) {
  size_t length;
  const char *bytes = lua_tolstring(encoder->L, index, &length);
  if (length < KEPT_LENGTH) put_short_text(encoder, bytes, length);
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

void put_value_at(Encoder *encoder, int index) {
  int type = lua_type(encoder->L, index);
  if (!put_if_plain(encoder, index, type)) put_reference_at(encoder, index, type);
}

/* The decoder takes any key that is mentioned by its slot into the shape. `key` may be NULL. */
static void set_shape_key(Encoder *encoder, uint32_t place, const void *key) {
  if (place >= SHAPE_KEYS || encoder->is_in_spares) return;
  while (encoder->shape_size <= place) encoder->shape[encoder->shape_size++] = NULL;
  encoder->shape[place] = key;
}

/*
 * The key lies below its value. In a small message a slot for the key costs more than it saves.
 * Returns whether the key starts with two underscores.
 */
static inline bool put_key(Encoder *encoder, uint32_t place) {
  lua_State *L = encoder->L;
  int type = lua_type(L, -2);
  if (type != LUA_TSTRING) {
    if (!put_if_plain(encoder, -2, type)) put_reference_at(encoder, -2, type);
    set_shape_key(encoder, place, NULL);
    return false;
  }
  uint64_t number =
      encoder->is_protected ? map_get(&encoder->seen, (uintptr_t)lua_topointer(L, -2)) : 0;
  if (number) {
    put_byte(encoder, TAG_SLOT);
    put_number(encoder, (uint32_t)number - 1);
    bool is_special = encoder->nodes[number - 1].kind == NODE_SPECIAL_KEY;
    set_shape_key(encoder, place, is_special ? NULL : lua_topointer(L, -2));
    return is_special;
  }
  size_t length;
  const char *key = lua_tolstring(L, -2, &length);
  bool is_special = key[0] == '_' && key[1] == '_';
  if (length < KEPT_LENGTH && (!encoder->is_protected || encoder->kept_keys++ >= MOST_KEPT_KEYS)) {
    put_short_text(encoder, key, length);
  } else {
    lua_pushvalue(L, -2);
    put_kept_string(encoder, is_special ? NODE_SPECIAL_KEY : NODE_LEAF);
    lua_pop(L, 1);
  }
  return is_special;
}

/* Pops the value of a key that starts with two underscores. A table under __index is a class. */
static void put_special_value(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!encoder_may_raise(encoder) || !lua_istable(L, -1) ||
      strcmp(lua_tostring(L, -2), "__index") != 0) {
    put_and_pop(encoder);
    return;
  }
  encoder_note_prototype(encoder);
  put_value_at(encoder, -1);
  encoder_mark_class(encoder);
  lua_pop(L, 1);
}

static bool key_is(lua_State *L, lua_Integer index) {
  return lua_isinteger(L, -2) && lua_tointeger(L, -2) == index;
}

static inline bool has_shape_key(const Encoder *encoder, uint32_t place) {
  return place < encoder->shape_size && !encoder->is_in_spares &&
         lua_topointer(encoder->L, -2) == encoder->shape[place] &&
         lua_type(encoder->L, -2) == LUA_TSTRING;
}

/* Makes the sizes of a table with holes those that give its copy the same length. */
static void allow_for_holes(lua_State *L, int table, uint32_t sizes[2]) {
  lua_Unsigned length = lua_rawlen(L, table);
  if (length == sizes[0]) return;
  if (shape_fits_list(length, (size_t)sizes[0] + sizes[1])) {
    sizes[0] = (uint32_t)length | LIST_HAS_HOLES;
  } else {
    sizes[1] += sizes[0];
    sizes[0] = 0;
  }
}

/*
 * Relies on `next` alone, since the length of a table with holes can be anything. Returns whether
 * the table is empty.
 */
static bool put_entries(Encoder *encoder, int table, uint32_t slot) {
  lua_State *L = encoder->L;
  uint32_t sizes[2] = {0, 0};
  bool has_special_key = false;
  lua_pushnil(L);
  bool more = lua_next(L, table);
  for (; more && !encoder->gave_up && key_is(L, sizes[0] + 1);
       more = lua_next(L, table), sizes[0]++)
    put_and_pop(encoder);
  put_tagged(encoder, TAG_END, "", 1);
  size_t shaped = (size_t)(encoder->at - encoder->bytes) - 1;
  for (; more && has_shape_key(encoder, sizes[1]); more = lua_next(L, table), sizes[1]++)
    put_and_pop(encoder);
  if (sizes[1]) encoder->bytes[shaped] = (unsigned char)sizes[1];
  for (; more && !encoder->gave_up; more = lua_next(L, table), sizes[1]++) {
    if (put_key(encoder, sizes[1])) {
      has_special_key = true;
      put_special_value(encoder);
    } else {
      put_and_pop(encoder);
    }
  }
  if (encoder->gave_up) return false;
  put_byte(encoder, TAG_END);
  if (sizes[1]) allow_for_holes(L, table, sizes);
  memcpy(encoder->bytes + encoder->nodes[slot].position, sizes, sizeof sizes);
  if (has_special_key && shape_is_class(L, table))
    encoder->has_classes = encoder->nodes[slot].is_class = true;
  return sizes[0] == 0 && sizes[1] == 0;
}

/* The metatable lies above its table. */
static void put_metatable(Encoder *encoder) {
  const void *address = lua_topointer(encoder->L, -1);
  if (address == encoder->context->loaded_watcher) {
    put_byte(encoder, TAG_NIL);
  } else if (address == encoder->harmless_metatable) {
    put_value_at(encoder, -1);
    encoder_mark_class(encoder);
  } else {
    uint32_t table = encoder->parent;
    encoder->parent = encoder->nodes[table].parent;
    encoder_refuse(encoder, -2,
                   "its metatable has __gc or __close, so each copy would release the same thing; "
                   "make one for each worker with Executors.newThreadLocal, or if copies are "
                   "harmless, name the metatable with Executors.register");
    encoder->parent = table;
  }
}

/* The entries of a weak table come later, once the encoder knows which entries are alive. */
static void put_table_body(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  int table = lua_gettop(L);
  bool has_metatable = lua_getmetatable(L, table);
  unsigned weakness = has_metatable ? encoder_inspect_metatable(encoder) : 0;
  bool is_empty = false;
  if (encoder->gave_up) return;
  if (weakness) {
    put_tagged(encoder, TAG_END, "", 1);
    put_byte(encoder, TAG_END);
    encoder_add_weak_table(encoder, slot, weakness);
  } else {
    is_empty = put_entries(encoder, table, slot);
  }
  if (encoder->gave_up) return;
  if (has_metatable) {
    put_metatable(encoder);
    lua_pop(L, 1);
  } else {
    put_byte(encoder, TAG_NIL);
  }
  if (encoder->context->has_registries &&
      (has_metatable || is_empty || encoder->nodes[slot].is_class))
    put_registry_entries(encoder);
}

static bool is_globals(const Encoder *encoder) {
  return lua_topointer(encoder->L, -1) == encoder->context->globals && lua_istable(encoder->L, -1);
}

/* Pops the upvalue's value. Any spare that shares an upvalue may be the first to be decoded. */
static void put_upvalue(Encoder *encoder, uint32_t slot, int number, uintptr_t cell) {
  uint64_t holder = map_get(&encoder->seen, cell);
  if (!holder) {
    holder = (uint64_t)slot << 8 | (unsigned)number;
    if (!map_add(&encoder->seen, cell, holder)) encoder_out_of_memory(encoder);
  } else if (holder >> 8 < encoder->first_spare_slot && !encoder->nodes[holder >> 8].is_candidate) {
    put_byte(encoder, TAG_SHARED_UPVALUE);
    put_number(encoder, (uint32_t)(holder >> 8));
    put_byte(encoder, holder & 0xff);
    lua_pop(encoder->L, 1);
    return;
  }
  if (encoder->is_in_spares) put_tagged(encoder, TAG_SPARE_CELL, &holder, sizeof holder);
  if (!is_globals(encoder)) {
    put_and_pop(encoder);
    return;
  }
  put_byte(encoder, TAG_GLOBALS);
  lua_pop(encoder->L, 1);
}

static bool is_own_environment(const Encoder *encoder, const char *name) {
  return name[0] == '_' && strcmp(name, "_ENV") == 0 && lua_istable(encoder->L, -1) &&
         !is_globals(encoder);
}

static void put_function_body(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  const Blob *code = (Blob *)encoder->objects[encoder->nodes[slot].position];
  int count = chunk_upvalue_count(code);
  int partial_environment = 0;
  put_byte(encoder, (unsigned)count);
  encoder->function = slot;
  changes_reach_strings(encoder, code);
  for (int number = 1; number <= count && !encoder->gave_up; number++) {
    uintptr_t cell = (uintptr_t)lua_upvalueid(L, -1, number);
    if (is_own_environment(encoder, lua_getupvalue(L, -1, number)) &&
        put_if_partial_environment(encoder, code, number)) {
      partial_environment = number;
      lua_pop(L, 1);
    } else {
      if (is_globals(encoder)) changes_reach_globals(encoder, code, number, false);
      put_upvalue(encoder, slot, number, cell);
    }
  }
  if (partial_environment) put_environment_entries(encoder, code, partial_environment);
}

void put_body(Encoder *encoder, uint32_t slot) {
  NodeKind kind = encoder->nodes[slot].kind;
  if (kind != NODE_TABLE && kind != NODE_FUNCTION) return;
  slots_push(encoder->L, &encoder->slots, slot);
  encoder->parent = slot;
  put_byte(encoder, kind == NODE_TABLE ? RECORD_TABLE : RECORD_FUNCTION);
  put_number(encoder, slot);
  (kind == NODE_TABLE ? put_table_body : put_function_body)(encoder, slot);
  lua_pop(encoder->L, 1);
}

bool put_next_change(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!changes_push_next(encoder)) return false;
  int change = lua_gettop(L);
  int count = CHANGE_HEAD + change_integer(L, change, CHANGE_COUNT) * PLACE_FIELDS;
  lua_pushvalue(L, change);
  encoder_append(encoder, WORK_CHANGES);
  encoder->header |= HEADER_NEEDS_WORK;
  encoder->is_at_called_root = false;
  encoder->refusals = 0;
  put_byte(encoder, RECORD_CHANGE);
  put_number(encoder, (uint32_t)count);
  for (int field = 1; field <= count; field++) {
    encoder->parent = NO_PARENT;
    lua_rawgeti(L, change, field);
    put_and_pop(encoder);
  }
  lua_pop(L, 1);
  return true;
}

/* A short cut for the first attempt. */
static bool put_if_familiar_task(Encoder *encoder) {
  const void *address = lua_topointer(encoder->L, encoder->first);
  const Context *context = encoder->context;
  if (context->has_new_modules ||
      (context_may_name(context, address) && owners_has(encoder->L, context, encoder->first) &&
       !owners_is_hidden(encoder->L, context, encoder->first)))
    return false;
  CodeEntry *entry = code_recognise(encoder->L, encoder->context, encoder->first);
  if (!entry) return false;
  if (entry->upvalues) {
    encoder_make_slot_room(encoder);
    lua_pushvalue(encoder->L, encoder->first);
    put_closure(encoder, entry);
    lua_pop(encoder->L, 1);
  } else {
    encoder->bare_function = address;
    put_byte(encoder, TAG_BARE_FUNCTION);
    put_object(encoder, credit_take(&entry->code));
    if (!entry->uses_nothing) changes_reach_strings(encoder, entry->code.object);
  }
  return true;
}

static void put_root(Encoder *encoder, int index) {
  int type = lua_type(encoder->L, index);
  if (put_if_plain(encoder, index, type)) return;
  bool is_task = type == LUA_TFUNCTION && index == encoder->first && encoder->roots->after_function;
  if (is_task && !encoder->is_protected && put_if_familiar_task(encoder)) return;
  encoder_make_slot_room(encoder);
  encoder->is_at_called_root = index - encoder->first < encoder->roots->called;
  put_reference_at(encoder, index, type);
}

void put_roots(Encoder *encoder) {
  for (int i = 0; encoder_goes_on(encoder) && i < encoder->count; i++)
    put_root(encoder, encoder->first + i);
}

#include "values/encode_walk.h"

#include "state/error.h"
#include "state/proxy.h"
#include "values/bytecode.h"
#include "values/classes.h"
#include "values/code.h"
#include "values/encode_changes.h"
#include "values/encode_named.h"
#include "values/encoder_state.h"
#include "values/name.h"
#include "values/owners.h"
#include "values/place.h"
#include "values/shape.h"

/* ---- The walk ---- */

/* Past this many keys, a key is more likely a dictionary's than a field that repeats. */
#define MOST_KEPT_KEYS 256
/* A string of this length or more is sent only once, however often the message uses it. */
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
  Account *account = encoder_switch_account(encoder);
  Blob *blob = is_remembered ? text_find(encoder->L, context, bytes) : blob_new(bytes, length);
  memory_charge_to(account);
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
  if (transfer_may_name(context, address) && put_if_named(encoder)) return;
  if (transfer_of(context)->has_copies && put_if_returning(encoder)) return;
  put_table_copy(encoder, address);
}

static bool put_if_in_base(Encoder *encoder, const void *identity);

static void put_table(Encoder *encoder, const void *address) {
  Context *context = encoder->context;
  if (address == context->globals || address == context->error_metatable_address) {
    if (address == context->globals) changes_reach_all_globals(encoder);
    put_byte(encoder, address == context->globals ? TAG_GLOBALS : TAG_ERROR_METATABLE);
    return;
  }
  if (context->error_metatable && error_is(encoder->L, context, -1, NULL))
    put_error_identity(encoder);
  if (transfer_of(context)->has_classes && put_if_registered(encoder)) return;
  if (put_if_seen(encoder, (uintptr_t)address)) return;
  if (encoder->roots->base && put_if_in_base(encoder, address)) return;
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
  bool may_be_builtin = is_c_function || transfer_may_name(context, address);
  if ((may_be_builtin && put_if_builtin(encoder)) || !encoder_update_names(encoder)) return;
  if ((is_c_function || (transfer_may_name(context, address) && !encoder_is_task_code(encoder))) &&
      put_if_named(encoder))
    return;
  if (is_c_function) {
    encoder_refuse(encoder, -1,
                   "it is a C function that no module owns; make it inside the task, or once for "
                   "each worker with Executors.newThreadLocal. If the host has it built in, see "
                   "Executors.shareModule");
  } else if (!transfer_of(context)->has_copies || !put_if_returning(encoder)) {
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
  if (encoder->roots->base && type != LUA_TSTRING && put_if_in_base(encoder, identity)) return;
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

/* False for a value that put_reference must write. */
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

static void put_value_at(Encoder *encoder, int index) {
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
  size_t length;
  const char *key = lua_tolstring(L, -2, &length);
  bool may_have_slot = encoder->is_protected && (place < MOST_KEPT_KEYS || length >= KEPT_LENGTH);
  uint64_t number = may_have_slot ? map_get(&encoder->seen, (uintptr_t)lua_topointer(L, -2)) : 0;
  if (number) {
    put_byte(encoder, TAG_SLOT);
    put_number(encoder, (uint32_t)number - 1);
    bool is_special = encoder->nodes[number - 1].kind == NODE_SPECIAL_KEY;
    set_shape_key(encoder, place, is_special ? NULL : lua_topointer(L, -2));
    return is_special;
  }
  bool is_special = key[0] == '_' && key[1] == '_';
  if (length < KEPT_LENGTH && (!may_have_slot || encoder->kept_keys++ >= MOST_KEPT_KEYS)) {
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

/* For a dictionary, whose keys and values lie anywhere in memory. */
static void prefetch_entries_after(const Encoder *encoder, int table, uint32_t done,
                                   size_t *place) {
  const void *address = lua_topointer(encoder->L, table);
  for (uint32_t count = *place ? 1 : done + PREFETCH_DISTANCE; count > 0; count--) {
    const void *value = layout_prefetch_next(address, place);
    if (value) map_prefetch(&encoder->seen, (uintptr_t)value);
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
  for (size_t ahead = 0; more && !encoder->gave_up; more = lua_next(L, table), sizes[1]++) {
    if (sizes[1] >= SHAPE_KEYS) prefetch_entries_after(encoder, table, sizes[1], &ahead);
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
  if (address == transfer_of(encoder->context)->loaded_watcher) {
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

static void put_registry_entries(Encoder *encoder);

static void encoder_add_weak_table(Encoder *encoder, uint32_t slot, unsigned weakness);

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
  if (transfer_of(encoder->context)->has_registries &&
      (has_metatable || is_empty || encoder->nodes[slot].is_class))
    put_registry_entries(encoder);
}

static bool is_globals(const Encoder *encoder) {
  return lua_topointer(encoder->L, -1) == encoder->context->globals && lua_istable(encoder->L, -1);
}

static void decline_if_base_has(Encoder *encoder, uintptr_t cell);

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
    if (encoder->roots->base) decline_if_base_has(encoder, cell);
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

static void put_environment_entries(Encoder *encoder, const Blob *code, int upvalue);

static bool put_if_partial_environment(Encoder *encoder, const Blob *code, int upvalue);

static void put_function_body(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  const Blob *code = (Blob *)encoder->objects[encoder->nodes[slot].position];
  int count = bytecode_upvalue_count(code);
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
  if (transfer_of(context)->has_new_modules ||
      (transfer_may_name(context, address) && owners_has(encoder->L, context, encoder->first) &&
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

/* ---- Bases ---- */

/* Nothing shows whether a userdata has changed. */
static WalkStep stop_at_change(lua_State *L, void *argument) {
  const Encoder *encoder = argument;
  const Base *base = encoder->roots->base;
  uint64_t number = encoder_find_in_base(encoder, encoder_identity(L));
  if (!number || lua_iscfunction(L, -1) || !origin_is_part_of_copy(L, encoder->context))
    return WALK_PAST;
  bool is_same = !lua_isuserdata(L, -1) && base->slots[number - 1].digest == digest_contents(L, -1);
  return is_same ? WALK_INTO : WALK_STOP;
}

/* For the value on top, which the base has. */
static void decline_if_changed(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!encoder_may_raise(encoder)) return;
  lua_pushvalue(L, -1);
  if (!graph_walk(L, stop_at_change, encoder)) encoder_decline(encoder, DECLINED_FOR_BASE);
  lua_pop(L, 1);
}

static bool put_if_in_base(Encoder *encoder, const void *identity) {
  const Base *base = encoder->roots->base;
  if (encoder->is_in_spares) return false;
  uint64_t number = encoder_find_in_base(encoder, identity);
  if (!number && base->lacks_entries && !base->is_whole)
    encoder_decline(encoder, DECLINED_FOR_BASE);
  if (!number) return false;
  if (base->may_change) decline_if_changed(encoder);
  put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_IN_BASE);
  put_number(encoder, (uint32_t)number - 1);
  encoder_add_slot(encoder, NODE_LEAF);
  return true;
}

/* Two functions can share a variable only if they cross in one message. */
static void decline_if_base_has(Encoder *encoder, uintptr_t cell) {
  const Base *base = encoder->roots->base;
  if (!base->is_whole && !encoder->is_in_spares && map_get(&base->seen, cell))
    encoder_decline(encoder, DECLINED_FOR_BASE);
}

/* ---- Environments ---- */

/*
 * Encodes a function's own _ENV (classes.h). The environment, its metatable and the tables that
 * it falls back on are partial: each arrives empty, and gets the entries that a look-up of a used
 * name touches. If the message turns out to need one of those tables whole, the encoder restarts.
 */

/* Lua itself gives up on a longer chain of __index tables. */
#define LONGEST_CHAIN 2000

/* No program has a global of this name. */
#define PROBE_NAME "(executors asks whether this environment falls back on the globals)"

typedef enum { NAME_HAS_VALUE, NAME_IS_NIL, NAME_FALLS_BACK, NAME_RAISES } Answer;

/* A name that a function uses, and the table in which it is being looked for. */
typedef struct {
  Encoder *encoder;
  int name, table; /* stack indices */
  unsigned flags;
} Lookup;

static int push_metamethod(lua_State *L, int table, const char *event) {
  int type = luaL_getmetafield(L, table, event);
  if (type == LUA_TNIL) lua_pushnil(L);
  return type;
}

/*
 * Calls a metamethod of the table with the key and any value, and pushes the result or the error.
 */
static int call_metamethod(const Lookup *lookup, const char *event, int key, int value) {
  lua_State *L = lookup->encoder->L;
  push_metamethod(L, lookup->table, event);
  lua_pushvalue(L, lookup->table);
  lua_pushvalue(L, key);
  if (value) lua_pushvalue(L, value);
  return compat_pcall(L, value ? 3 : 2, 1, 0);
}

static bool has_succeeded(Encoder *encoder, int status, size_t deliveries) {
  if (status != LUA_OK && context_must_raise(encoder->L, encoder->context, status, deliveries))
    lua_error(encoder->L);
  return status == LUA_OK;
}

static void set_raw(lua_State *L, int table, int key, int value) {
  lua_pushvalue(L, key);
  lua_pushvalue(L, value);
  lua_rawset(L, table);
}

/* Whether the table's __index gives whatever the globals have under the key, shown by a marker. */
static bool reads_globals(const Lookup *lookup, int key) {
  Encoder *encoder = lookup->encoder;
  lua_State *L = encoder->L;
  size_t deliveries = encoder->context->deliveries;
  int globals = lua_gettop(L) + 1;
  int saved = globals + 1;
  int own = globals + 2;
  int marker = globals + 3;
  lua_pushglobaltable(L);
  lua_pushvalue(L, key);
  lua_rawget(L, globals);
  lua_pushvalue(L, key);
  lua_rawget(L, lookup->table);
  lua_pushlightuserdata(L, encoder);
  set_raw(L, globals, key, marker);
  int status = call_metamethod(lookup, "__index", key, 0);
  set_raw(L, globals, key, saved);
  set_raw(L, lookup->table, key, own); /* in case the table keeps its answers */
  bool reads = has_succeeded(encoder, status, deliveries) && lua_rawequal(L, -1, marker);
  lua_settop(L, globals - 1);
  return reads;
}

/*
 * Whether the table falls back on the globals. The test uses a name that no program has, since an
 * __index function may keep the marker in a cache of its own.
 */
static bool is_open(const Lookup *lookup) {
  lua_State *L = lookup->encoder->L;
  size_t deliveries = lookup->encoder->context->deliveries;
  lua_pushliteral(L, PROBE_NAME);
  int probe = lua_gettop(L);
  bool open =
      reads_globals(lookup, probe) &&
      !(has_succeeded(lookup->encoder, call_metamethod(lookup, "__index", probe, 0), deliveries) &&
        lua_islightuserdata(L, -1));
  lua_settop(L, probe - 1);
  return open;
}

typedef enum { WRITES_UNKNOWN, WRITES_APART, WRITES_GLOBALS } Writes;

/* Writes a marker through the table's __newindex function, and takes it away again. */
static Writes try_writing(const Lookup *lookup) {
  Encoder *encoder = lookup->encoder;
  lua_State *L = encoder->L;
  size_t deliveries = encoder->context->deliveries;
  int probe = lua_gettop(L) + 1;
  lua_pushliteral(L, PROBE_NAME);
  lua_pushlightuserdata(L, encoder);
  lua_pushnil(L);
  lua_pushglobaltable(L);
  if (!has_succeeded(encoder, call_metamethod(lookup, "__newindex", probe, probe + 1), deliveries))
    return WRITES_UNKNOWN;
  bool has_landed = shape_has_field(L, probe + 3, PROBE_NAME);
  has_succeeded(encoder, call_metamethod(lookup, "__newindex", probe, probe + 2), deliveries);
  set_raw(L, lookup->table, probe, probe + 2);
  return has_landed ? WRITES_GLOBALS : WRITES_APART;
}

/*
 * Where the writes go, for a table whose __newindex is a function. The test runner busted keeps a
 * spec's writes apart, but to the spec's author they are writes to the globals.
 */
static Writes writes_of(const Lookup *lookup) {
  lua_State *L = lookup->encoder->L;
  int top = lua_gettop(L);
  Writes writes = WRITES_UNKNOWN;
  push_metamethod(L, lookup->table, "__newindex");
  if (owners_is_defined_by(L, top + 1, "busted.environment")) {
    writes = WRITES_GLOBALS;
  } else if (environment_push_rules(L, lookup->table)) {
    writes = lua_rawgeti(L, -1, RULE_FOR_WRITES) == LUA_TNIL ? WRITES_APART : WRITES_GLOBALS;
  } else if (push_metamethod(L, lookup->table, "__index") == LUA_TFUNCTION && is_open(lookup)) {
    writes = try_writing(lookup);
  }
  lua_settop(L, top);
  return writes;
}

static bool is_global_value(lua_State *L, int name) {
  lua_pushglobaltable(L);
  lua_pushvalue(L, name);
  lua_rawget(L, -2);
  bool is_global = lua_rawequal(L, -1, -3);
  lua_pop(L, 2);
  return is_global;
}

/* Asks the table's __index function, and pushes the value or the error. */
static Answer ask(const Lookup *lookup) {
  Encoder *encoder = lookup->encoder;
  lua_State *L = encoder->L;
  size_t deliveries = encoder->context->deliveries;
  bool has_answer =
      has_succeeded(encoder, call_metamethod(lookup, "__index", lookup->name, 0), deliveries);
  bool is_absent = !has_answer || lua_isnil(L, -1);
  if (!is_absent && !is_global_value(L, lookup->name)) return NAME_HAS_VALUE;
  if (!is_absent && lookup->flags & NAME_IS_STANDARD) return NAME_FALLS_BACK;
  if (!is_absent) return reads_globals(lookup, lookup->name) ? NAME_FALLS_BACK : NAME_HAS_VALUE;
  if (is_open(lookup) && reads_globals(lookup, lookup->name)) return NAME_FALLS_BACK;
  return has_answer ? NAME_IS_NIL : NAME_RAISES;
}

/* The same, for a table that may be a projection itself. */
static Answer answer_of(const Lookup *lookup) {
  lua_State *L = lookup->encoder->L;
  if (!environment_push_rules(L, lookup->table)) return ask(lookup);
  lua_pushvalue(L, lookup->name);
  int rule = lua_rawget(L, -2);
  lua_replace(L, -2);
  return rule == LUA_TNIL ? NAME_IS_NIL : rule == LUA_TSTRING ? NAME_RAISES : NAME_FALLS_BACK;
}

static bool push_if_present(const Lookup *lookup) {
  lua_State *L = lookup->encoder->L;
  lua_pushvalue(L, lookup->name);
  if (lua_rawget(L, lookup->table) != LUA_TNIL) return true;
  lua_pop(L, 1);
  return false;
}

static bool is_whole(const Encoder *encoder, int table) {
  lua_State *L = encoder->L;
  const void *address = lua_topointer(L, table);
  if (address == encoder->context->globals ||
      encoder_has_decided(encoder, address, DECIDED_WHOLE) ||
      owners_is_module(L, encoder->context, table))
    return true;
  uint64_t number = map_get(&encoder->seen, (uintptr_t)address);
  return number && number <= encoder->first_spare_slot;
}

/* Pops the value that stands for the new slot in paths. Returns the slot. */
static uint32_t put_stand_in(Encoder *encoder, uintptr_t key, NodeKind kind) {
  if (!put_if_seen(encoder, key)) {
    encoder->has_partials = true;
    if (encoder->is_in_spares) {
      put_deferred(encoder, key, kind);
    } else {
      encoder_add_node(encoder, key, kind, 0);
      kind == NODE_PARTIAL ? put_empty_table(encoder) : put_byte(encoder, TAG_PROJECTION);
    }
  }
  lua_pop(encoder->L, 1);
  return (uint32_t)map_get(&encoder->seen, key) - 1;
}

/* Writes the table, and makes it the parent of what is written next. */
static void put_partial(Encoder *encoder, int table) {
  if (lua_topointer(encoder->L, table) == encoder->context->globals) {
    put_byte(encoder, TAG_GLOBALS);
    return;
  }
  if (is_whole(encoder, table)) {
    put_value_at(encoder, table);
    return;
  }
  uintptr_t key = (uintptr_t)lua_topointer(encoder->L, table) + PARTIAL_KEY;
  lua_pushvalue(encoder->L, table);
  encoder->parent = put_stand_in(encoder, key, NODE_PARTIAL);
}

/* Pushes the values that the table's __index function has given, by name. */
static void push_projected(Encoder *encoder, int table) {
  lua_State *L = encoder->L;
  int all = encoder_push_work(encoder, WORK_PROJECTED);
  if (lua_rawgetp(L, all, lua_topointer(L, table)) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawsetp(L, all, lua_topointer(L, table));
  }
  lua_replace(L, all);
}

static void put_projection(Encoder *encoder, int table) {
  uintptr_t key = (uintptr_t)lua_topointer(encoder->L, table) + PROJECTION_KEY;
  push_projected(encoder, table);
  encoder->parent = put_stand_in(encoder, key, NODE_PROJECTION);
}

/* Within spares an entry is written for each function, since any of those may be left undecoded. */
static bool is_first_time(Encoder *encoder, int table, const void *what) {
  const void *pair[] = {lua_topointer(encoder->L, table), what};
  uint64_t key = digest_bytes(0, pair, sizeof pair) | (uint64_t)1 << 63;
  if (map_get(&encoder->seen, key)) return false;
  if (!encoder->is_in_spares && !map_add(&encoder->seen, key, 1)) encoder_out_of_memory(encoder);
  return true;
}

/* Pops the value, or the rule, for the name in the table or in the table's projection. */
static void put_name_record(const Lookup *lookup, Record record, void (*put)(Encoder *, int)) {
  Encoder *encoder = lookup->encoder;
  put_byte(encoder, record);
  put(encoder, lookup->table);
  put_value_at(encoder, lookup->name);
  put_value_at(encoder, -1);
  lua_pop(encoder->L, 1);
}

typedef enum { LEAD_TO_TABLE, LEAD_TO_PROJECTION, LEAD_TO_VALUE } Lead;

/* Gives the table its metatable, with that metamethod, which is on top and stays there. */
static void put_metamethod(const Lookup *lookup, const char *event, Lead lead) {
  Encoder *encoder = lookup->encoder;
  lua_State *L = encoder->L;
  int metamethod = lua_gettop(L);
  if (!is_first_time(encoder, lookup->table, event) || !lua_getmetatable(L, lookup->table)) return;
  int metatable = metamethod + 1;
  put_byte(encoder, RECORD_METATABLE);
  put_partial(encoder, lookup->table);
  put_partial(encoder, metatable);
  if (!is_whole(encoder, metatable)) {
    put_byte(encoder, RECORD_ENTRY);
    put_partial(encoder, metatable);
    lua_pushstring(L, event);
    put_value_at(encoder, -1);
    if (lead == LEAD_TO_VALUE)
      put_value_at(encoder, metamethod);
    else if (lead == LEAD_TO_TABLE)
      put_partial(encoder, metamethod);
    else
      put_projection(encoder, lookup->table);
  }
  lua_settop(L, metamethod);
}

static void put_projected_name(const Lookup *lookup) {
  Encoder *encoder = lookup->encoder;
  lua_State *L = encoder->L;
  push_projected(encoder, lookup->table);
  int projected = lua_gettop(L);
  lua_pushvalue(L, lookup->name);
  Answer answer = lua_rawget(L, projected) != LUA_TNIL ? NAME_HAS_VALUE : answer_of(lookup);
  if (answer == NAME_HAS_VALUE) {
    set_raw(L, projected, lookup->name, lua_gettop(L));
    put_name_record(lookup, RECORD_ENTRY, put_projection);
  } else if (answer != NAME_IS_NIL) {
    if (answer == NAME_FALLS_BACK) changes_note_fallback(encoder, lookup->name);
    answer == NAME_RAISES ? (void)luaL_tolstring(L, -1, NULL) : lua_pushboolean(L, true);
    put_name_record(lookup, RECORD_RULE, put_projection);
  }
}

/* Follows the name as a read does. */
static void put_read(Lookup lookup) {
  Encoder *encoder = lookup.encoder;
  lua_State *L = encoder->L;
  lua_pushvalue(L, lookup.table);
  lookup.table = lua_gettop(L);
  for (int step = 0; step < LONGEST_CHAIN && !is_whole(encoder, lookup.table) &&
                     is_first_time(encoder, lookup.table, lua_topointer(L, lookup.name));
       step++, lua_replace(L, lookup.table)) {
    if (push_if_present(&lookup)) {
      put_name_record(&lookup, RECORD_ENTRY, put_partial);
      break;
    }
    int type = push_metamethod(L, lookup.table, "__index");
    put_metamethod(&lookup, "__index",
                   type == LUA_TTABLE      ? LEAD_TO_TABLE
                   : type == LUA_TFUNCTION ? LEAD_TO_PROJECTION
                                           : LEAD_TO_VALUE);
    if (type == LUA_TFUNCTION) put_projected_name(&lookup);
    if (type != LUA_TTABLE) break;
  }
  if (is_whole(encoder, lookup.table)) changes_note_fallback(encoder, lookup.name);
  lua_settop(L, lookup.table - 1);
}

/* An unknown __newindex function may use anything in the table, which then has to be whole. */
static void put_write_handler(const Lookup *lookup) {
  Encoder *encoder = lookup->encoder;
  Writes writes = writes_of(lookup);
  if (writes != WRITES_UNKNOWN) {
    put_metamethod(lookup, "__newindex", LEAD_TO_PROJECTION);
  } else if (encoder->is_in_spares) {
    put_metamethod(lookup, "__newindex", LEAD_TO_VALUE);
  } else {
    encoder_decide(encoder, lua_topointer(encoder->L, lookup->table), DECIDED_WHOLE);
    encoder->must_restart = true;
  }
  if (writes != WRITES_GLOBALS) return;
  lua_pushinteger(encoder->L, RULE_FOR_WRITES);
  lua_pushboolean(encoder->L, true);
  put_name_record(&(Lookup){encoder, lua_gettop(encoder->L) - 1, lookup->table, 0}, RECORD_RULE,
                  put_projection);
}

/* Follows the name as a write does. */
static void put_write(Lookup lookup) {
  lua_State *L = lookup.encoder->L;
  lua_pushvalue(L, lookup.table);
  lookup.table = lua_gettop(L);
  for (int step = 0;
       step < LONGEST_CHAIN && !is_whole(lookup.encoder, lookup.table) && !push_if_present(&lookup);
       step++, lua_replace(L, lookup.table)) {
    int type = push_metamethod(L, lookup.table, "__newindex");
    if (type != LUA_TNIL && type != LUA_TTABLE) put_write_handler(&lookup);
    if (type != LUA_TTABLE) break;
    put_metamethod(&lookup, "__newindex", LEAD_TO_TABLE);
    put_read((Lookup){lookup.encoder, lookup.name, lookup.table + 1, lookup.flags});
  }
  lua_settop(L, lookup.table - 1);
}

/* `code` belongs to the function below the environment, or on top. */
static bool put_if_partial_environment(Encoder *encoder, const Blob *code, int upvalue) {
  lua_State *L = encoder->L;
  int environment = lua_gettop(L);
  if (!encoder_update_names(encoder) || is_whole(encoder, environment) ||
      !encoder_may_raise(encoder))
    return false;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  uses_push(L, encoder->context, code, true);
  bool has_names = !uses_push_list(L, environment + 1, upvalue);
  uint32_t parent = encoder->parent;
  if (has_names) put_partial(encoder, environment);
  encoder->parent = parent;
  lua_settop(L, environment);
  return has_names;
}

static void put_environment_entries(Encoder *encoder, const Blob *code, int upvalue) {
  lua_State *L = encoder->L;
  lua_getupvalue(L, -1, upvalue);
  Lookup lookup = {encoder, 0, lua_gettop(L), 0};
  uses_push(L, encoder->context, code, true);
  uses_push_list(L, lookup.table + 1, upvalue);
  for (NameUse name = {0}; uses_next(L, lookup.table + 2, &name);) {
    if (name.flags & NAME_IS_INDIRECT) continue;
    lookup.name = name.key;
    lookup.flags = name.flags;
    put_read(lookup);
    if (name.flags & NAME_IS_WRITTEN) put_write(lookup);
  }
  lua_settop(L, lookup.table - 1);
  changes_reach_globals(encoder, code, upvalue, true);
}

/* A pass that is to be repeated anyway may have met a table in a change that will be left out. */
void encoder_check_partials(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (encoder->must_restart) return;
  for (uint32_t slot = 0; slot < encoder->slots.count; slot++) {
    if (encoder->nodes[slot].kind != NODE_PARTIAL) continue;
    slots_push(L, &encoder->slots, slot);
    if (encoder_node(encoder)) {
      encoder_decide(encoder, lua_topointer(L, -1), DECIDED_WHOLE);
      encoder->must_restart = true;
    }
    lua_pop(L, 1);
  }
}

/* ---- Weak tables ---- */

/*
 * Weak tables cross with the entries that the rest of the message keeps alive. Writing such an
 * entry may keep further entries alive, so the tables are gone through until nothing is added.
 *
 * Some weak tables do not cross, because the receiver has its own: a module's, and those in a class
 * that comes home. Libraries keep what they know of an instance in those. So for each table that is
 * copied, the entries under that table go into the receiver's weak tables.
 */

/* What is kept for each item of WORK_WEAK_TABLES. */
typedef struct {
  uint32_t slot; /* NO_PARENT for a table whose entries go into the receiver's own */
  unsigned weakness;
  uint32_t slots_seen, names_seen; /* the encoder's counts at the last look */
  size_t waiting;                  /* entries that were not alive then */
  bool is_new;
} WeakTable;

enum { TABLE_ITSELF = 1, WRITTEN_KEYS, USER_VALUES = WRITTEN_KEYS };

/* One look at one weak table. */
typedef struct {
  Encoder *encoder;
  WeakTable *weak;
  int table, written; /* stack indices */
  uint32_t conditions[3];
  int condition_count;
} Look;

/* For the table on top. */
static void add_item(Encoder *encoder, uint32_t slot, unsigned weakness) {
  lua_State *L = encoder->L;
  WeakTable *weak = lua_newuserdatauv(L, sizeof *weak, USER_VALUES);
  *weak = (WeakTable){.slot = slot, .weakness = weakness, .is_new = true};
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, TABLE_ITSELF);
  lua_newtable(L);
  lua_setiuservalue(L, -2, WRITTEN_KEYS);
  encoder_append(encoder, WORK_WEAK_TABLES);
  encoder->has_weak_tables = true;
}

static void encoder_add_weak_table(Encoder *encoder, uint32_t slot, unsigned weakness) {
  slots_push(encoder->L, &encoder->slots, slot);
  add_item(encoder, slot, weakness);
  lua_pop(encoder->L, 1);
}

static void add_merged_tables(Encoder *encoder) {
  lua_State *L = encoder->L;
  int list = encoder_push_work(encoder, WORK_MERGED_TABLES);
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, list); i > 0; i--) {
    lua_rawgeti(L, list, i);
    if (encoder->has_returning) add_item(encoder, NO_PARENT, WEAK_KEYS);
    lua_pushnil(L);
    lua_rawseti(L, list, i);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

static bool is_collectable(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (!lua_iscfunction(L, index)) return shape_is_reference(type) || type == LUA_TTHREAD;
  bool has_upvalues = lua_getupvalue(L, index, 1) != NULL;
  lua_pop(L, (int)has_upvalues);
  return has_upvalues;
}

/* Whether the value on top crosses in this message or in its base. */
static bool is_sent(const Encoder *encoder) {
  return encoder_node(encoder) || encoder_find_in_base(encoder, encoder_identity(encoder->L));
}

/* A module that crosses keeps alive what it owns. */
static bool is_in_sent_module(const Encoder *encoder) {
  lua_State *L = encoder->L;
  if ((!encoder->named_count && !encoder->roots->base) ||
      !owners_push_path(L, encoder->context, -1))
    return false;
  context_push(L, encoder->context, TABLE_MEMBERS);
  bool has_module = shape_push_field(L, -1, lua_tostring(L, -2)) != LUA_TNIL && is_sent(encoder);
  lua_pop(L, 3);
  return has_module && owners_crosses_by_name(L, encoder->context, -1);
}

static bool is_alive(Look *look, int index) {
  const Encoder *encoder = look->encoder;
  lua_State *L = encoder->L;
  if (!is_collectable(L, index) || lua_topointer(L, index) == encoder->context->globals)
    return look->weak->slot != NO_PARENT;
  lua_pushvalue(L, index);
  const Node *node = encoder_node(encoder);
  bool alive = look->weak->slot == NO_PARENT ? node && node->kind == NODE_TABLE
                                             : is_sent(encoder) || is_in_sent_module(encoder);
  lua_pop(L, 1);
  uint32_t slot = node ? (uint32_t)(node - encoder->nodes) : 0;
  if (alive && slot >= encoder->first_spare_slot)
    look->conditions[look->condition_count++] = 2 * slot;
  return alive;
}

/* With a key and its value on top. */
static void put_entry(Look *look) {
  Encoder *encoder = look->encoder;
  lua_State *L = encoder->L;
  uint32_t slot = look->weak->slot;
  if (encoder->is_in_spares) {
    if (encoder->nodes[slot].is_candidate || slot >= encoder->first_spare_slot)
      look->conditions[look->condition_count++] = 2 * slot + encoder->nodes[slot].is_candidate;
    encoder_begin_conditional_part(encoder, look->conditions, look->condition_count);
  }
  put_byte(encoder, RECORD_ENTRY);
  lua_pushvalue(L, look->table);
  encoder->parent = slot;
  if (!put_if_seen(encoder, (uintptr_t)lua_topointer(L, -1))) put_returning(encoder);
  encoder->parent = (uint32_t)(encoder_node(encoder) - encoder->nodes);
  lua_pop(L, 1);
  put_value_at(encoder, -2);
  put_value_at(encoder, -1);
  if (encoder->is_in_spares) put_byte(encoder, RECORD_END);
}

/* With a key and its value on top. False if the entry is still waiting. */
static bool put_if_alive(Look *look) {
  lua_State *L = look->encoder->L;
  int key = lua_gettop(L) - 1;
  lua_pushvalue(L, key);
  bool is_written = lua_rawget(L, look->written) != LUA_TNIL;
  lua_pop(L, 1);
  if (is_written) return true;
  look->condition_count = 0;
  if ((look->weak->weakness & WEAK_KEYS && !is_alive(look, key)) ||
      (look->weak->weakness & WEAK_VALUES && !is_alive(look, key + 1)))
    return false;
  lua_pushvalue(L, key);
  lua_pushboolean(L, true);
  lua_rawset(L, look->written);
  put_entry(look);
  return true;
}

static void go_through_entries(Look *look) {
  lua_State *L = look->encoder->L;
  look->weak->waiting = 0;
  for (lua_pushnil(L); lua_next(L, look->table); lua_pop(L, 1))
    look->weak->waiting += !put_if_alive(look);
}

static void go_through_slots(Look *look, uint32_t first, uint32_t end) {
  lua_State *L = look->encoder->L;
  for (uint32_t slot = first; slot < end; slot++, lua_pop(L, 2)) {
    slots_push(L, &look->encoder->slots, slot);
    lua_pushvalue(L, -1);
    if (lua_rawget(L, look->table) != LUA_TNIL) put_if_alive(look);
  }
}

/* Looks at the weak table on top, by way of the new slots if those are fewer than its entries. */
static void look_at(Encoder *encoder) {
  lua_State *L = encoder->L;
  WeakTable *weak = lua_touserdata(L, -1);
  WeakTable before = *weak;
  uint32_t count = encoder->slots.count;
  if (!before.is_new && (!before.waiting || before.slots_seen == count)) return;
  if (before.slot == NO_PARENT && encoder->is_in_spares) return;
  weak->is_new = false;
  weak->slots_seen = count;
  weak->names_seen = encoder->named_count;
  lua_getiuservalue(L, -1, TABLE_ITSELF);
  lua_getiuservalue(L, -2, WRITTEN_KEYS);
  Look look = {encoder, weak, lua_gettop(L) - 1, lua_gettop(L), {0}, 0};
  if (!before.is_new && before.weakness == WEAK_KEYS && before.names_seen == weak->names_seen &&
      count - before.slots_seen < before.waiting)
    go_through_slots(&look, before.slots_seen, count);
  else
    go_through_entries(&look);
}

bool put_weak_entries(Encoder *encoder) {
  lua_State *L = encoder->L;
  uint32_t count = encoder->slots.count;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  add_merged_tables(encoder);
  int list = encoder_push_work(encoder, WORK_WEAK_TABLES);
  /* A table with weak values is gone through whole, so it waits until the others add nothing. */
  for (int is_costly = 0; is_costly <= 1 && encoder->slots.count == count; is_costly++) {
    for (lua_Integer i = 1; lua_rawgeti(L, list, i) != LUA_TNIL; i++, lua_settop(L, list))
      if ((((WeakTable *)lua_touserdata(L, -1))->weakness != WEAK_KEYS) == is_costly)
        look_at(encoder);
  }
  lua_settop(L, list - 1);
  return encoder->slots.count > count;
}

bool encoder_lacks_weak_entries(Encoder *encoder) {
  lua_State *L = encoder->L;
  int list = encoder_push_work(encoder, WORK_WEAK_TABLES);
  bool lacks = false;
  for (lua_Integer i = 1; !lacks && lua_rawgeti(L, list, i) != LUA_TNIL; i++, lua_pop(L, 1))
    lacks = ((const WeakTable *)lua_touserdata(L, -1))->waiting > 0;
  lua_settop(L, list - 1);
  return lacks;
}

/* Pushes the set of modules' weak tables, without the empty ones if the encoder may raise. */
static void push_registries(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!encoder->is_protected) {
    context_push(L, encoder->context, TABLE_REGISTRIES);
    return;
  }
  int lists = encoder_push_work(encoder, WORK_REGISTRIES);
  if (lua_rawgeti(L, lists, 1) == LUA_TNIL) {
    lua_newtable(L);
    context_push(L, encoder->context, TABLE_REGISTRIES);
    for (lua_pushnil(L); lua_next(L, lists + 3); lua_settop(L, lists + 4)) {
      if (shape_is_empty(L, lists + 4) || !owners_has(L, encoder->context, lists + 4) ||
          encoder_has_decided(encoder, lua_topointer(L, lists + 4), DECIDED_APART))
        continue;
      lua_pushvalue(L, lists + 4);
      lua_pushboolean(L, true);
      lua_rawset(L, lists + 2);
    }
    lua_copy(L, lists + 2, -1);
    lua_rawseti(L, lists, 1);
  }
  lua_replace(L, lists);
  lua_settop(L, lists);
}

/* With a module's weak table, and its value for the table at the index, on top. */
static void put_registry_entry(Encoder *encoder, int table) {
  lua_State *L = encoder->L;
  uint32_t parent = encoder->parent;
  put_byte(encoder, RECORD_ENTRY);
  put_value_at(encoder, -2);
  put_value_at(encoder, table);
  lua_pushvalue(L, -2);
  Node *registry = encoder_node(encoder);
  lua_pop(L, 1);
  if (registry) {
    encoder->parent = (uint32_t)(registry - encoder->nodes);
    registry->is_registry = !encoder_has_decided(encoder, lua_topointer(L, -2), DECIDED_WHOLE);
  }
  put_value_at(encoder, -1);
  encoder->parent = parent;
}

static void put_registry_entries(Encoder *encoder) {
  lua_State *L = encoder->L;
  int table = lua_gettop(L);
  push_registries(encoder);
  for (lua_pushnil(L); !encoder->gave_up && lua_next(L, table + 1); lua_pop(L, 1)) {
    lua_copy(L, table, -1);
    if (lua_rawget(L, -2) != LUA_TNIL && encoder_may_raise(encoder))
      put_registry_entry(encoder, table);
  }
  lua_settop(L, table);
}

/*
 * Weak tables cross with the entries that the rest of the message keeps alive. Writing such an
 * entry may keep further entries alive, so the tables are gone through until nothing is added.
 *
 * Some weak tables do not cross, because the receiver has its own: a module's, and those in a class
 * that comes home. Libraries keep what they know of an instance in those. So for each table that is
 * copied, the entries under that table go into the receiver's weak tables.
 */
#include "transfer/encode_origins.h"
#include "transfer/encode_walk.h"
#include "transfer/owners.h"
#include "transfer/shape.h"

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

void encoder_add_weak_table(Encoder *encoder, uint32_t slot, unsigned weakness) {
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

/* A module that crosses keeps alive what it owns. */
static bool is_in_sent_module(const Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!encoder->named_count || !owners_push_path(L, encoder->context, -1)) return false;
  context_push(L, encoder->context, TABLE_MEMBERS);
  bool is_sent = shape_push_field(L, -1, lua_tostring(L, -2)) != LUA_TNIL && encoder_node(encoder);
  lua_pop(L, 3);
  return is_sent && owners_crosses_by_name(L, encoder->context, -1);
}

static bool is_alive(Look *look, int index) {
  const Encoder *encoder = look->encoder;
  lua_State *L = encoder->L;
  if (!is_collectable(L, index) || lua_topointer(L, index) == encoder->context->globals)
    return look->weak->slot != NO_PARENT;
  lua_pushvalue(L, index);
  const Node *node = encoder_node(encoder);
  bool alive = look->weak->slot == NO_PARENT ? node && node->kind == NODE_TABLE
                                             : node || is_in_sent_module(encoder);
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

void put_registry_entries(Encoder *encoder) {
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

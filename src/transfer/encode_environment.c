/*
 * Encodes a function's own _ENV (environment.h). The environment, its metatable and the tables that
 * it falls back on are partial: each arrives empty, and gets the entries that a look-up of a used
 * name touches. If the message turns out to need one of those tables whole, the encoder restarts.
 */
#include "transfer/encode_changes.h"
#include "transfer/encode_walk.h"
#include "transfer/environment.h"
#include "transfer/owners.h"
#include "transfer/shape.h"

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
 * An __index that keeps its answers somewhere of its own must not be shown a marker for a real
 * name.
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

bool put_if_partial_environment(Encoder *encoder, const Blob *code, int upvalue) {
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

void put_environment_entries(Encoder *encoder, const Blob *code, int upvalue) {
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

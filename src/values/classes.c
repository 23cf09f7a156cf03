#include "values/classes.h"

#include <string.h>

#include "state/handle.h"
#include "values/owners.h"
#include "values/shape.h"

/* ---- Class ---- */

/* The registrations. encode_named.c sends classes, and decode.c receives classes. */

static void index_by(lua_State *L, int field) {
  if (lua_rawgeti(L, -2, field) == LUA_TNIL) {
    lua_pop(L, 1);
    return;
  }
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
}

void class_register(lua_State *L, Context *context) {
  STACK_MARK(L);
  lua_createtable(L, CLASS_FIELDS, 0);
  lua_insert(L, -3);
  lua_rawseti(L, -3, CLASS_METATABLE);
  lua_rawseti(L, -2, CLASS_NAME);
  context_push(L, context, TABLE_CLASSES);
  index_by(L, CLASS_METATABLE);
  index_by(L, CLASS_NAME);
  lua_pop(L, 1);
  transfer_of(context)->has_classes = true;
  ASSERT_PUSHED(L, -1);
}

void class_forget_definitions(lua_State *L, Context *context) {
  STACK_MARK(L);
  context_push(L, context, TABLE_DEFINITIONS);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    for (int field = CLASS_DEFINITION; field <= CLASS_REACH; field++) {
      lua_pushnil(L);
      lua_rawseti(L, -3, field);
    }
  }
  lua_pop(L, 1);
  context_reset(L, context, TABLE_DEFINITIONS);
  ASSERT_PUSHED(L, 0);
}

bool class_find(lua_State *L, const Context *context) {
  STACK_MARK(L);
  context_push(L, context, TABLE_CLASSES);
  lua_insert(L, -2);
  bool found = lua_rawget(L, -2) != LUA_TNIL;
  lua_remove(L, -2);
  ASSERT_PUSHED(L, 0);
  return found;
}

bool class_push_field(lua_State *L, const Context *context, const char *name, int field) {
  STACK_MARK(L);
  lua_pushstring(L, name);
  if (class_find(L, context)) {
    lua_rawgeti(L, -1, field);
    lua_remove(L, -2);
  }
  bool found = !lua_isnil(L, -1);
  if (!found) lua_pop(L, 1);
  ASSERT_PUSHED(L, found);
  return found;
}

bool class_push_own(lua_State *L, const Context *context, const char *name) {
  return class_push_field(L, context, name, CLASS_METATABLE);
}

/* ---- Environment ---- */

/* A projection's metamethods have its rules and the globals as their upvalues. */
static int read_by_rule(lua_State *L) {
  lua_settop(L, 2);
  lua_pushvalue(L, 2);
  int rule = lua_rawget(L, lua_upvalueindex(1));
  if (rule == LUA_TSTRING) return lua_error(L);
  if (rule == LUA_TNIL) return 1;
  lua_pop(L, 1);
  lua_gettable(L, lua_upvalueindex(2));
  return 1;
}

static int write_by_rule(lua_State *L) {
  lua_settop(L, 3);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushvalue(L, 2);
  bool falls_back = lua_rawget(L, lua_upvalueindex(1)) == LUA_TBOOLEAN &&
                    lua_rawgeti(L, lua_upvalueindex(1), RULE_FOR_WRITES) != LUA_TNIL;
  lua_settop(L, 3);
  if (falls_back)
    lua_settable(L, lua_upvalueindex(2));
  else
    lua_rawset(L, 1);
  return 0;
}

void environment_push_projection(lua_State *L) {
  static const luaL_Reg METAMETHODS[] = {
      {"__index", read_by_rule}, {"__newindex", write_by_rule}, {0}};
  lua_newtable(L);
  lua_createtable(L, 0, 2);
  lua_newtable(L);
  lua_pushglobaltable(L);
  luaL_setfuncs(L, METAMETHODS, 2);
  lua_setmetatable(L, -2);
}

bool environment_push_rules(lua_State *L, int index) {
  if (luaL_getmetafield(L, index, "__index") == LUA_TNIL) return false;
  bool is_projection = lua_tocfunction(L, -1) == read_by_rule;
  if (is_projection) {
    lua_getupvalue(L, -1, 1);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
  return is_projection;
}

/* ---- Origin ---- */

/* An identifier is its state's number, and below that a count. */
#define COUNT_BITS 36

typedef struct {
  uint64_t digest;
  lua_Integer identifiers[MOST_ANCESTORS]; /* as many as the string's length tells */
} Arrival;

/* Returns the number of ancestors, which is 0 if the value on top is no copy. */
static size_t read_arrival(lua_State *L, const Context *context, Arrival *arrival) {
  size_t size = 0;
  context_get(L, context, TABLE_ARRIVALS, -1);
  const char *bytes = lua_tolstring(L, -1, &size);
  if (bytes) memcpy(arrival, bytes, size);
  lua_pop(L, 1);
  return bytes ? (size - sizeof arrival->digest) / sizeof(lua_Integer) : 0;
}

bool origin_is_copy(lua_State *L, const Context *context) {
  STACK_MARK(L);
  bool is_copy = context_get(L, context, TABLE_ARRIVALS, -1) != LUA_TNIL;
  lua_pop(L, 1);
  ASSERT_PUSHED(L, 0);
  return is_copy;
}

Lineage origin_ancestors(lua_State *L, const Context *context) {
  STACK_MARK(L);
  Arrival arrival;
  Lineage lineage = {.count = (unsigned char)read_arrival(L, context, &arrival)};
  memcpy(lineage.identifiers, arrival.identifiers, lineage.count * sizeof(lua_Integer));
  ASSERT_PUSHED(L, 0);
  return lineage;
}

static void keep_original(lua_State *L, Context *context, lua_Integer identifier) {
  context_push_writable(L, context, TABLE_ORIGINS);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, identifier);
  lua_pop(L, 1);
}

static uint64_t digest_but_weak(lua_State *L) {
  return shape_weakness(L, -1) ? 0 : digest_contents(L, -1);
}

static lua_Integer identify(lua_State *L, Context *context) {
  static _Atomic uint64_t last_state;
  context_get(L, context, TABLE_ORIGINS, -1);
  lua_Integer identifier = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (identifier) return identifier;
  if (!transfer_of(context)->last_origin)
    transfer_of(context)->last_origin = ++last_state << COUNT_BITS;
  identifier = (lua_Integer)++transfer_of(context)->last_origin;
  keep_original(L, context, identifier);
  lua_pushinteger(L, identifier);
  context_set(L, context, TABLE_ORIGINS, -2);
  if (context->is_host) return identifier;
  lua_pushinteger(L, (lua_Integer)digest_but_weak(L));
  context_set(L, context, TABLE_DEPARTURES, -2);
  return identifier;
}

void origin_prepend(lua_State *L, Context *context, Lineage *lineage) {
  STACK_MARK(L);
  lua_Integer *identifiers = lineage->identifiers;
  if (lineage->count == MOST_ANCESTORS) {
    lineage->count--;
    identifiers[MOST_ANCESTORS - 2] = identifiers[MOST_ANCESTORS - 1];
  }
  memmove(identifiers + 1, identifiers, lineage->count++ * sizeof *identifiers);
  identifiers[0] = identify(L, context);
  ASSERT_PUSHED(L, 0);
}

bool origin_push(lua_State *L, const Context *context, const Lineage *lineage) {
  STACK_MARK(L);
  context_push(L, context, TABLE_ORIGINS);
  for (int i = 0; i < lineage->count; i++, lua_pop(L, 1)) {
    if (lua_rawgeti(L, -1, lineage->identifiers[i]) == LUA_TNIL) continue;
    lua_replace(L, -2);
    ASSERT_PUSHED(L, 1);
    return true;
  }
  lua_pop(L, 1);
  ASSERT_PUSHED(L, 0);
  return false;
}

/* Identifiers are positive, so a task's copy has a key of its own in TABLE_ORIGINS. */
static lua_Integer task_copy_key(const Lineage *lineage, uint64_t task_serial) {
  const lua_Integer *first = &lineage->identifiers[lineage->count - 1];
  return -(lua_Integer)(digest_bytes(task_serial, first, sizeof *first) >> 1);
}

bool origin_push_task_copy(lua_State *L, const Context *context, const Lineage *lineage) {
  uint64_t serial = transfer_of(context)->arriving ? transfer_of(context)->arriving->serial : 0;
  return serial && origin_push(L, context, &(Lineage){{task_copy_key(lineage, serial)}, 1});
}

/* If the original has been collected, the first copy to come home takes its place. */
void origin_note_arrival(lua_State *L, Context *context, const Lineage *lineage,
                         uint64_t task_serial) {
  STACK_MARK(L);
  lua_Integer first = lineage->identifiers[lineage->count - 1];
  size_t size = lineage->count * sizeof(lua_Integer);
  Arrival arrival = {digest_but_weak(L), {0}};
  memcpy(arrival.identifiers, lineage->identifiers, size);
  lua_pushlstring(L, (const char *)&arrival, sizeof arrival.digest + size);
  context_set(L, context, TABLE_ARRIVALS, -2);
  transfer_of(context)->has_copies = true;
  if (task_serial) keep_original(L, context, task_copy_key(lineage, task_serial));
  ASSERT_PUSHED(L, 0);
  if ((uint64_t)first >> COUNT_BITS != transfer_of(context)->last_origin >> COUNT_BITS) return;
  if (origin_push(L, context, &(Lineage){{first}, 1}))
    lua_pop(L, 1);
  else
    keep_original(L, context, first);
  ASSERT_PUSHED(L, 0);
}

bool origin_is_part_of_copy(lua_State *L, const Context *context) {
  if (lua_type(L, -1) == LUA_TUSERDATA && handle_kind(L, context, -1) != KIND_COUNT) return false;
  if (owners_crosses_by_name(L, context, -1)) return false;
  return !transfer_of(context)->has_classes || !class_is_registered(L, context);
}

static WalkStep compare_with_departure(lua_State *L, void *context) {
  if (lua_isuserdata(L, -1) || !origin_is_part_of_copy(L, context)) return WALK_PAST;
  bool has_departed = context_get(L, context, TABLE_DEPARTURES, -1) != LUA_TNIL;
  lua_Integer digest = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (!has_departed || digest != (lua_Integer)digest_but_weak(L)) return WALK_STOP;
  return shape_weakness(L, -1) ? WALK_PAST : WALK_INTO;
}

bool origin_is_as_sent(lua_State *L, Context *context) {
  int ancestor = lua_gettop(L);
  lua_pushvalue(L, ancestor);
  bool is_as_sent = graph_walk(L, compare_with_departure, context);
  lua_settop(L, ancestor);
  return is_as_sent;
}

typedef struct {
  Context *context;
  int verdicts, weak_tables;
} Inspection;

/*
 * A value with no entry in TABLE_ARRIVALS is new, even if its holder's digest is the same: it may
 * have the address of the value that it replaced. So a userdata that was copied counts as changed
 * too.
 */
static WalkStep inspect(lua_State *L, void *argument) {
  const Inspection *inspection = argument;
  int value = lua_gettop(L);
  lua_pushvalue(L, value);
  bool has_verdict = lua_rawget(L, inspection->verdicts) != LUA_TNIL;
  bool is_unchanged = lua_toboolean(L, -1);
  lua_settop(L, value);
  if (has_verdict) return is_unchanged ? WALK_PAST : WALK_STOP;
  Arrival arrival;
  if (!read_arrival(L, inspection->context, &arrival)) {
    bool is_foreign =
        origin_is_part_of_copy(L, inspection->context) && !environment_push_rules(L, value);
    lua_settop(L, value);
    return is_foreign ? WALK_STOP : WALK_PAST;
  }
  unsigned weakness = shape_weakness(L, value);
  if (!weakness) return arrival.digest == digest_contents(L, value) ? WALK_INTO : WALK_STOP;
  if (weakness & WEAK_KEYS) {
    lua_pushvalue(L, value);
    lua_rawseti(L, inspection->weak_tables,
                (lua_Integer)lua_rawlen(L, inspection->weak_tables) + 1);
  }
  return WALK_PAST;
}

static void set_verdict(lua_State *L, int verdicts, int value, bool is_unchanged) {
  lua_pushvalue(L, value);
  lua_pushboolean(L, is_unchanged);
  lua_rawset(L, verdicts);
}

bool origin_is_unchanged(lua_State *L, Context *context, int verdicts, int weak_tables) {
  int copy = lua_gettop(L);
  int parents = copy + 1;
  lua_pushvalue(L, copy);
  bool has_verdict = lua_rawget(L, verdicts) != LUA_TNIL;
  bool verdict = lua_toboolean(L, -1);
  lua_pop(L, 1);
  if (has_verdict) return verdict;
  lua_Integer weak_count = (lua_Integer)lua_rawlen(L, weak_tables);
  lua_pushvalue(L, copy);
  bool is_unchanged = graph_walk(L, inspect, &(Inspection){context, verdicts, weak_tables});
  if (is_unchanged) {
    for (lua_pushnil(L); lua_next(L, parents); lua_pop(L, 1))
      set_verdict(L, verdicts, parents + 1, true);
  } else {
    for (; !lua_isboolean(L, -1); lua_rawget(L, parents))
      set_verdict(L, verdicts, parents + 1, false);
    for (lua_Integer i = (lua_Integer)lua_rawlen(L, weak_tables); i > weak_count; i--) {
      lua_pushnil(L);
      lua_rawseti(L, weak_tables, i);
    }
  }
  lua_settop(L, copy);
  return is_unchanged;
}

/*
 * A pattern is one byte, which says whether constants count, and then a list of probes. Each probe
 * takes one step from the value of an earlier probe, and says what must be there.
 */
#include "values/pattern.h"

#include "state/handle.h"
#include "values/code.h"
#include "values/modules.h"
#include "values/owners.h"
#include "values/shape.h"

#include <string.h>

/* A larger table in an upvalue is taken for state, even if it is only ever read. */
#define MOST_CONSTANT_ENTRIES 256

typedef enum {
  TO_ROOT,
  TO_FIELD,   /* the key is a string */
  TO_INTEGER, /* the key is the bytes of a lua_Integer */
  TO_MEMBER,  /* of a class: what its module put under the key */
  TO_UPVALUE, /* the key is one byte */
  TO_METATABLE
} PatternStep;

typedef enum {
  EXPECT_TYPE,
  EXPECT_VALUE,
  EXPECT_CODE,
  EXPECT_C_FUNCTION,
  EXPECT_SIZE, /* twice the number of entries, and one more for a metatable */
  EXPECT_USERDATA
} Expectation;

typedef struct {
  uint64_t expected;
  uint32_t holder, key_size; /* the key and a zero byte follow the probe */
  unsigned char step, expectation;
  bool is_constant;
} Probe;

/* How closely a table is described. A function's upvalues are all described in ROLE_OBJECT. */
typedef enum { ROLE_CLASS = 1, ROLE_CONSTANT = 2, ROLE_OBJECT = 4 } Role;

typedef struct {
  lua_State *L;
  Context *context;
  /* Stack indices. */
  int pieces;  /* a list with a string for each probe */
  int queue;   /* a list of a value, its role and its probe's number, for each value to enter */
  int visited; /* a value -> the roles in which it has been queued */
  uint32_t count;
  lua_Integer queued;
  size_t object_entries;
  /* The root is a hidden function, so those that it reaches are objects too. */
  bool is_hidden_function;
  bool has_state, has_failed;
} Builder;

/*
 * Each state makes its own shared objects when it loads a module. For a thread local that is
 * intended.
 */
static uint64_t userdata_digest(lua_State *L, const Context *context, int index) {
  Kind kind = handle_kind(L, context, index);
  if (kind != KIND_COUNT && kind != KIND_LOCAL)
    return (uintptr_t)((Handle *)lua_touserdata(L, index))->object;
  uint64_t digest = lua_rawlen(L, index);
  if (luaL_getmetafield(L, index, "__name") == LUA_TNIL) return digest;
  digest += digest_value(L, -1);
  lua_pop(L, 1);
  return digest;
}

/* A worker's stand-in for a standard function is 0, and matches any C function. */
static uint64_t c_function_digest(lua_State *L, const Context *context, int index) {
  lua_CFunction function = lua_tocfunction(L, index);
  if (builtin_is_stand_in(context, function)) return 0;
  return digest_bytes(0, &function, sizeof function) | 1;
}

static uint64_t size_of(lua_State *L, int table) {
  return 2 * shape_count(L, table, MOST_OBJECT_ENTRIES) + shape_has_metatable(L, table);
}

static void enqueue_for_pattern(Builder *builder, int value, Role role) {
  lua_State *L = builder->L;
  lua_pushvalue(L, value);
  lua_rawget(L, builder->visited);
  lua_Integer roles = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (roles & role) return;
  lua_pushvalue(L, value);
  lua_pushinteger(L, roles | role);
  lua_rawset(L, builder->visited);
  lua_pushvalue(L, value);
  lua_rawseti(L, builder->queue, ++builder->queued);
  lua_pushinteger(L, role);
  lua_rawseti(L, builder->queue, ++builder->queued);
  lua_pushinteger(L, builder->count);
  lua_rawseti(L, builder->queue, ++builder->queued);
}

static bool is_opaque(const Builder *builder, int table) {
  lua_State *L = builder->L;
  return lua_topointer(L, table) == builder->context->globals ||
         owners_is_module(L, builder->context, table) || shape_weakness(L, table);
}

/* Whether the function's upvalues belong to the contents of an object that reaches the function. */
static bool is_part_of_object(lua_State *L, const Context *context, int function,
                              bool with_hidden) {
  return !owners_has(L, context, function) ||
         (with_hidden && owners_is_hidden(L, context, function));
}

/* Fills in what the probe expects. Returns the role in which to enter the value, or 0. */
static Role set_expectation(const Builder *builder, Probe *probe, int value, Role role) {
  lua_State *L = builder->L;
  int type = lua_type(L, value);
  probe->expectation = EXPECT_TYPE;
  probe->expected = (uint64_t)type;
  if (type == LUA_TTABLE) {
    if (is_opaque(builder, value)) return 0;
    if (role == ROLE_CLASS || shape_is_class(L, value)) return ROLE_CLASS;
    probe->expectation = EXPECT_SIZE;
    probe->expected = size_of(L, value);
    return role;
  }
  if (type == LUA_TFUNCTION) {
    bool is_c = lua_iscfunction(L, value);
    probe->expectation = is_c ? EXPECT_C_FUNCTION : EXPECT_CODE;
    probe->expected = is_c ? c_function_digest(L, builder->context, value) : digest_code(L, value);
    if (!probe->expected) return 0;
    return role == ROLE_OBJECT &&
                   is_part_of_object(L, builder->context, value, builder->is_hidden_function)
               ? role
               : ROLE_CLASS;
  }
  if (type == LUA_TUSERDATA) {
    probe->expectation = EXPECT_USERDATA;
    probe->expected = userdata_digest(L, builder->context, value);
  } else if (type != LUA_TTHREAD && (type != LUA_TLIGHTUSERDATA || role == ROLE_OBJECT)) {
    probe->expectation = EXPECT_VALUE;
    probe->expected = digest_value(L, value);
  }
  return 0;
}

/* Describes the value on top, which stays there. */
static void add_probe(Builder *builder, Probe probe, const void *key, Role role) {
  lua_State *L = builder->L;
  int value = lua_gettop(L);
  role = set_expectation(builder, &probe, value, role);
  lua_pushlstring(L, (const char *)&probe, sizeof probe);
  lua_pushlstring(L, key, probe.key_size);
  lua_pushlstring(L, "", 1);
  lua_concat(L, 3);
  lua_rawseti(L, builder->pieces, ++builder->count);
  if (role) enqueue_for_pattern(builder, value, role);
}

static Probe probe_from(uint32_t holder, PatternStep step, size_t key_size, bool is_constant) {
  Probe probe;
  memset(&probe, 0, sizeof probe); /* its padding is copied too */
  probe.holder = holder;
  probe.step = step;
  probe.key_size = (uint32_t)key_size;
  probe.is_constant = is_constant;
  return probe;
}

static void add_metatable(Builder *builder, int table, uint32_t holder) {
  if (!lua_getmetatable(builder->L, table)) return;
  add_probe(builder, probe_from(holder, TO_METATABLE, 0, false), "", ROLE_CLASS);
  lua_pop(builder->L, 1);
}

/* With a key and its value on top. False if a probe cannot hold the key. */
static bool add_pattern_entry(Builder *builder, uint32_t holder, Role role) {
  lua_State *L = builder->L;
  bool is_constant = role == ROLE_CONSTANT;
  if (lua_isinteger(L, -2)) {
    lua_Integer key = lua_tointeger(L, -2);
    add_probe(builder, probe_from(holder, TO_INTEGER, sizeof key, is_constant), &key, role);
  } else if (lua_type(L, -2) == LUA_TSTRING) {
    Probe probe = probe_from(holder, TO_FIELD, lua_rawlen(L, -2), is_constant);
    add_probe(builder, probe, lua_tostring(L, -2), role);
  }
  return lua_isinteger(L, -2) || lua_type(L, -2) == LUA_TSTRING;
}

static void enter_object(Builder *builder, int table, uint32_t holder) {
  lua_State *L = builder->L;
  builder->object_entries += shape_count(L, table, MOST_OBJECT_ENTRIES);
  builder->has_failed |= builder->object_entries > MOST_OBJECT_ENTRIES;
  for (lua_pushnil(L); !builder->has_failed && lua_next(L, table); lua_pop(L, 1))
    builder->has_failed = !add_pattern_entry(builder, holder, ROLE_OBJECT);
  add_metatable(builder, table, holder);
}

/* A nested table may be written through another variable, so it counts as state. */
static void enter_constant(Builder *builder, int table, uint32_t holder) {
  lua_State *L = builder->L;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
    builder->has_state |= lua_istable(L, -1) || !add_pattern_entry(builder, holder, ROLE_CONSTANT);
}

static bool is_name_key(const char *key) { return strcmp(key + strspn(key, "_"), "name") == 0; }

/* With a key and its value on top: whether that entry says which class this is. */
static bool defines_class(const Builder *builder, int class) {
  lua_State *L = builder->L;
  const char *key = lua_tostring(L, -2);
  int type = lua_type(L, -1);
  if (type == LUA_TSTRING) return is_name_key(key);
  if (type != LUA_TFUNCTION &&
      (type != LUA_TTABLE || !(shape_is_special_key(L, -2) || shape_is_class(L, -1))))
    return false;
  if (!owners_has(L, builder->context, class)) return true;
  owners_push_original(L, builder->context, class, BY_FIELD, key);
  bool is_original = lua_rawequal(L, -1, -2);
  lua_pop(L, 1);
  return is_original;
}

static void enter_class(Builder *builder, int class, uint32_t holder) {
  lua_State *L = builder->L;
  if (shape_count(L, class, MOST_OBJECT_ENTRIES) <= MOST_OBJECT_ENTRIES) {
    for (lua_pushnil(L); lua_next(L, class); lua_pop(L, 1)) {
      if (lua_type(L, -2) != LUA_TSTRING || !defines_class(builder, class)) continue;
      Probe probe = probe_from(holder, TO_MEMBER, lua_rawlen(L, -2), false);
      add_probe(builder, probe, lua_tostring(L, -2), ROLE_CLASS);
    }
  }
  add_metatable(builder, class, holder);
}

/* As after `local print = print`, where a host may have put its own function. */
static bool is_alias_of_global(lua_State *L, const char *name) {
  if (!builtin_is_global(name)) return false;
  lua_pushglobaltable(L);
  shape_push_field(L, -1, name);
  bool is_alias = lua_rawequal(L, -1, -3);
  lua_pop(L, 2);
  return is_alias;
}

/* A table that is a field of another table can be written by whoever holds the other table. */
static bool is_constant_table(const Builder *builder, unsigned usage) {
  lua_State *L = builder->L;
  if (usage || shape_has_metatable(L, -1) ||
      shape_count(L, -1, MOST_CONSTANT_ENTRIES) > MOST_CONSTANT_ENTRIES ||
      !owners_push_path(L, builder->context, -1))
    return false;
  const char *step = lua_tostring(L, -1) + lua_rawlen(L, -1);
  while (step > lua_tostring(L, -1) && step[-1] != '\0') step--;
  lua_pop(L, 1);
  return *step == BY_UPVALUE;
}

/* With the upvalue's value on top. */
static void add_upvalue(Builder *builder, Probe probe, int function, unsigned char number) {
  lua_State *L = builder->L;
  unsigned usage = cells_usage(L, builder->context, function, number);
  bool is_table = lua_istable(L, -1);
  bool is_fixed = !(usage & CELL_IS_ASSIGNED) && !shape_weakness(L, -1);
  if (is_fixed && (is_table ? is_opaque(builder, lua_gettop(L)) || shape_is_class(L, -1)
                            : shape_is_lua_function(L, -1))) {
    add_probe(builder, probe, &number, ROLE_CLASS);
  } else if (is_fixed && (!is_table || is_constant_table(builder, usage))) {
    builder->has_state |= lua_type(L, -1) == LUA_TUSERDATA || lua_isthread(L, -1);
    probe.is_constant = true;
    add_probe(builder, probe, &number, ROLE_CONSTANT);
  } else {
    builder->has_state = true;
  }
}

/* A C function's upvalues are each state's own, but for the Lua functions that it wraps. */
static void enter_function(Builder *builder, int function, uint32_t holder, Role role) {
  lua_State *L = builder->L;
  bool is_c = lua_iscfunction(L, function);
  const char *name;
  for (int i = 1; (name = lua_getupvalue(L, function, i)); i++, lua_pop(L, 1)) {
    unsigned char number = (unsigned char)i;
    Probe probe = probe_from(holder, TO_UPVALUE, 1, false);
    if (strcmp(name, "_ENV") == 0 || is_alias_of_global(L, name)) continue;
    if (is_c ? shape_is_lua_function(L, -1) : role == ROLE_OBJECT)
      add_probe(builder, probe, &number, role);
    else if (!is_c)
      add_upvalue(builder, probe, function, number);
  }
}

static void enter_next(Builder *builder, lua_Integer position) {
  lua_State *L = builder->L;
  lua_rawgeti(L, builder->queue, position + 1);
  lua_rawgeti(L, builder->queue, position + 2);
  Role role = (Role)lua_tointeger(L, -2);
  uint32_t holder = (uint32_t)lua_tointeger(L, -1);
  lua_rawgeti(L, builder->queue, position);
  int value = lua_gettop(L);
  if (lua_isfunction(L, value))
    enter_function(builder, value, holder, role);
  else if (role == ROLE_CLASS)
    enter_class(builder, value, holder);
  else
    (role == ROLE_OBJECT ? enter_object : enter_constant)(builder, value, holder);
  lua_settop(L, value - 3);
}

bool pattern_push(lua_State *L, Context *context) {
  int root = lua_gettop(L);
  Builder builder = {L, context, .pieces = root + 1, .queue = root + 2, .visited = root + 3};
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  builder.is_hidden_function = lua_isfunction(L, root) && pattern_is_of_object(L, context, root);
  while (lua_gettop(L) < builder.visited) lua_newtable(L);
  lua_pushvalue(L, root);
  add_probe(&builder, probe_from(0, TO_ROOT, 0, false), "", ROLE_OBJECT);
  for (lua_Integer next = 1; next < builder.queued && !builder.has_failed; next += 3)
    enter_next(&builder, next);
  luaL_Buffer pattern;
  luaL_buffinit(L, &pattern);
  luaL_addchar(&pattern,
               lua_isfunction(L, root) && !builder.is_hidden_function && !builder.has_state);
  for (uint32_t i = 1; i <= builder.count; i++) {
    lua_rawgeti(L, builder.pieces, i);
    luaL_addvalue(&pattern);
  }
  luaL_pushresult(&pattern);
  lua_copy(L, -1, root + 1);
  lua_settop(L, root + !builder.has_failed);
  return !builder.has_failed;
}

/* Pushes what lies at the probe's step from the holder on top, or nil. */
static void push_probed(lua_State *L, const Context *context, const Probe *probe, const char *key) {
  int holder = lua_gettop(L);
  lua_Integer integer;
  if (probe->step == TO_METATABLE) {
    lua_getmetatable(L, holder);
  } else if (probe->step == TO_UPVALUE) {
    lua_getupvalue(L, holder, (unsigned char)key[0]);
  } else if (probe->step == TO_INTEGER) {
    memcpy(&integer, key, sizeof integer);
    lua_rawgeti(L, holder, integer);
  } else if (probe->step == TO_FIELD ||
             owners_push_original(L, context, holder, BY_FIELD, key) == LUA_TNIL) {
    lua_settop(L, holder);
    lua_pushlstring(L, key, probe->key_size);
    lua_rawget(L, holder);
  }
  lua_settop(L, holder + 1);
}

static bool is_as_expected(lua_State *L, const Context *context, const Probe *probe) {
  int value = lua_gettop(L);
  uint64_t found;
  switch (probe->expectation) {
  case EXPECT_TYPE: return (uint64_t)lua_type(L, value) == probe->expected;
  case EXPECT_VALUE: return digest_value(L, value) == probe->expected;
  case EXPECT_CODE:
    return shape_is_lua_function(L, value) && digest_code(L, value) == probe->expected;
  case EXPECT_SIZE: return lua_istable(L, value) && size_of(L, value) == probe->expected;
  case EXPECT_USERDATA:
    return lua_type(L, value) == LUA_TUSERDATA &&
           userdata_digest(L, context, value) == probe->expected;
  default:
    if (!lua_iscfunction(L, value)) return false;
    found = c_function_digest(L, context, value);
    return found == probe->expected || !found || !probe->expected;
  }
}

/* A stub that this state has put over a method, whose original has been collected since. */
static bool is_stub(lua_State *L, const Context *context, const Probe *probe) {
  return probe->step == TO_MEMBER && probe->expectation != EXPECT_VALUE &&
         shape_is_reference(lua_type(L, -1)) && owners_has(L, context, -2) &&
         !owners_crosses_by_name(L, context, -1) && !owners_has(L, context, -1);
}

bool pattern_matches(lua_State *L, Context *context, const char *pattern, size_t size,
                     bool is_strict) {
  int root = lua_gettop(L);
  int found = root + 1; /* a probe's number -> its value, unless the probe was passed over */
  bool matches = true;
  is_strict |= pattern[0];
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  Probe probe;
  const char *at = pattern + 1;
  for (uint32_t number = 1; matches && at < pattern + size; number++, lua_settop(L, found)) {
    memcpy(&probe, at, sizeof probe);
    const char *key = at + sizeof probe;
    at = key + probe.key_size + 1;
    if (probe.step == TO_ROOT)
      lua_pushvalue(L, root);
    else if ((is_strict || !probe.is_constant) && lua_rawgeti(L, found, probe.holder) != LUA_TNIL)
      push_probed(L, context, &probe, key);
    else
      continue;
    if (is_as_expected(L, context, &probe))
      lua_rawseti(L, found, number);
    else
      matches = is_stub(L, context, &probe);
  }
  lua_settop(L, root);
  return matches;
}

bool pattern_is_of_object(lua_State *L, const Context *context, int index) {
  if (shape_is_lua_function(L, index)) return owners_is_hidden(L, context, index);
  return lua_istable(L, index) && !shape_weakness(L, index) && !shape_is_class(L, index);
}

typedef struct {
  Context *context;
  bool is_hidden_function;
  uint64_t digest;
  size_t entries;
} ObjectDigest;

static WalkStep add_to_digest(lua_State *L, void *argument) {
  ObjectDigest *sum = argument;
  if (lua_isfunction(L, -1)
          ? !is_part_of_object(L, sum->context, -1, sum->is_hidden_function)
          : lua_topointer(L, -1) == sum->context->globals ||
                owners_is_module(L, sum->context, -1) || !pattern_is_of_object(L, sum->context, -1))
    return WALK_PAST;
  if (lua_istable(L, -1)) sum->entries += shape_count(L, -1, MOST_OBJECT_ENTRIES);
  if (sum->entries > MOST_OBJECT_ENTRIES) return WALK_STOP;
  sum->digest += digest_contents(L, -1) * (digest_value(L, -1) | 1);
  return WALK_INTO;
}

uint64_t pattern_digest_object(lua_State *L, Context *context) {
  ObjectDigest sum = {context, lua_isfunction(L, -1), 0, 0};
  int object = lua_gettop(L);
  lua_pushvalue(L, object);
  bool is_whole = graph_walk(L, add_to_digest, &sum);
  lua_settop(L, object);
  return is_whole ? sum.digest : ~sum.digest;
}

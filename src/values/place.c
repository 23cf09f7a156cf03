#include "values/place.h"

#include <string.h>

#include "state/lua_internals.h"
#include "values/owners.h"

/* ---- Place ---- */

/* No shadow has this many entries, so a table that has grown past them differs whatever follows. */
#define MOST_DIGESTED ((size_t)2 * MOST_MODULE_FIELDS)

static AddressKey METATABLE_KEY;

/* Pushes the key of a table's metatable, which is the same in every state. */
static void place_push_metatable_key(lua_State *L) {
  lua_pushlightuserdata(L, (void *)&METATABLE_KEY);
}
bool place_is_metatable(lua_State *L, int key) { return lua_touserdata(L, key) == &METATABLE_KEY; }

void place_push_upvalue_key(lua_State *L, const char *name, int number) {
  name[0] == '(' ? lua_pushinteger(L, number) : (void)lua_pushstring(L, name);
}

int place_find_upvalue(lua_State *L, int function, int key) {
  const char *wanted = lua_type(L, key) == LUA_TSTRING ? lua_tostring(L, key) : NULL;
  const char *name;
  if (!shape_is_lua_function(L, function)) return 0;
  for (int number = 1; (name = lua_getupvalue(L, function, number)); number++) {
    lua_pop(L, 1);
    if (wanted ? strcmp(name, wanted) == 0 : number == lua_tointeger(L, key)) return number;
  }
  return 0;
}

bool place_push(lua_State *L, int holder, int key) {
  if (!lua_istable(L, holder)) {
    int number = place_find_upvalue(L, holder, key);
    number ? (void)lua_getupvalue(L, holder, number) : lua_pushnil(L);
    return number != 0;
  }
  if (!place_is_metatable(L, key)) {
    lua_pushvalue(L, key);
    lua_rawget(L, holder);
  } else if (!lua_getmetatable(L, holder)) {
    lua_pushnil(L);
  }
  return true;
}

void place_set(lua_State *L, int holder, int key) {
  if (!lua_istable(L, holder)) {
    lua_setupvalue(L, holder, place_find_upvalue(L, holder, key));
  } else if (!place_is_metatable(L, key)) {
    lua_pushvalue(L, key);
    lua_insert(L, -2);
    lua_rawset(L, holder);
  } else if (lua_istable(L, -1) || lua_isnil(L, -1)) {
    lua_setmetatable(L, holder);
  } else {
    lua_pop(L, 1);
  }
}

bool place_values_are_same(lua_State *L, int one, int other) {
  if (lua_type(L, one) != LUA_TNUMBER) return lua_rawequal(L, one, other);
  return lua_type(L, other) == LUA_TNUMBER && digest_value(L, one) == digest_value(L, other);
}

void place_push_shadow(lua_State *L, int holder) {
  int shadow = lua_gettop(L) + 1;
  const char *name;
  lua_newtable(L);
  if (lua_isfunction(L, holder)) {
    for (int number = 1; (name = lua_getupvalue(L, holder, number)); number++) {
      place_push_upvalue_key(L, name, number);
      lua_insert(L, -2);
      lua_rawset(L, shadow);
    }
    return;
  }
  for (lua_pushnil(L); lua_next(L, holder); lua_rawset(L, shadow)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  if (lua_getmetatable(L, holder)) lua_rawsetp(L, shadow, &METATABLE_KEY);
}

static inline uint64_t bits_of(lua_State *L, int index) {
  const void *address = lua_topointer(L, index);
  return address ? (uintptr_t)address : digest_value(L, index);
}

uint64_t place_digest(lua_State *L, int table) {
  int top = lua_gettop(L);
  uint64_t digest = lua_getmetatable(L, table) ? bits_of(L, -1) : 0;
  if (!layout_digest_entries(L, table, MOST_DIGESTED, &digest)) {
    lua_pushnil(L);
    for (size_t count = 0; count < MOST_DIGESTED && lua_next(L, table); count++, lua_pop(L, 1))
      digest += digest_mix(bits_of(L, -2) * 0xD6E8FEB86659FD93U, bits_of(L, -1));
  }
  lua_settop(L, top);
  return digest;
}

bool place_compare(lua_State *L, int table, int shadow, PlaceVisitor visit, void *argument) {
  int key = lua_gettop(L) + 1;
  bool goes_on = true;
  for (lua_pushnil(L); goes_on && lua_next(L, table); lua_settop(L, key)) {
    lua_pushvalue(L, key);
    lua_rawget(L, shadow);
    bool is_same = place_values_are_same(L, key + 1, key + 2);
    lua_pop(L, 1);
    goes_on = is_same || visit(L, argument);
  }
  lua_settop(L, key - 1);
  for (lua_pushnil(L); goes_on && lua_next(L, shadow); lua_settop(L, key)) {
    lua_pop(L, 1);
    place_push(L, table, key);
    goes_on = !lua_isnil(L, -1) || visit(L, argument);
  }
  lua_settop(L, key - 1);
  place_push_metatable_key(L);
  if (goes_on && lua_getmetatable(L, table)) {
    lua_rawgetp(L, shadow, &METATABLE_KEY);
    bool is_same = lua_rawequal(L, -1, -2);
    lua_pop(L, 1);
    goes_on = is_same || visit(L, argument);
  }
  lua_settop(L, key - 1);
  return goes_on;
}

bool place_is_public(lua_State *L, int path, int key) {
  size_t length;
  const char *text = lua_tolstring(L, path, &length);
  for (const char *step = text + strlen(text) + 1; step < text + length; step += strlen(step) + 1)
    if (step[0] != BY_FIELD || step[1] == '_') return false;
  return lua_type(L, key) != LUA_TSTRING || lua_tostring(L, key)[0] != '_';
}

static void set_change_integer(lua_State *L, int change, int field, int value) {
  change = lua_absindex(L, change);
  lua_pushinteger(L, value);
  lua_rawseti(L, change, field);
}

void change_make(lua_State *L, ChangeKind kind) {
  lua_createtable(L, CHANGE_HEAD + PLACE_FIELDS, 0);
  lua_insert(L, -2);
  lua_rawseti(L, -2, CHANGE_NAME);
  set_change_integer(L, -1, CHANGE_KIND, kind);
  set_change_integer(L, -1, CHANGE_COUNT, 0);
}

int change_integer(lua_State *L, int change, int field) {
  lua_rawgeti(L, change, field);
  int value = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

void change_add_place(lua_State *L, int change) {
  int count = change_integer(L, change, CHANGE_COUNT);
  for (int field = PLACE_FIELDS; field > 0; field--)
    lua_rawseti(L, change, CHANGE_HEAD + count * PLACE_FIELDS + field);
  set_change_integer(L, change, CHANGE_COUNT, count + 1);
}

int change_push_place(lua_State *L, int change, int number) {
  for (int field = 1; field <= PLACE_FIELDS; field++)
    lua_rawgeti(L, change, CHANGE_HEAD + number * PLACE_FIELDS + field);
  return lua_gettop(L) - PLACE_FIELDS + 1;
}

void change_refuse(lua_State *L, int change) {
  bool is_of_module = change_integer(L, change, CHANGE_KIND) >= CHANGE_SETTINGS;
  lua_rawseti(L, change, CHANGE_REASON);
  set_change_integer(L, change, CHANGE_KIND,
                     is_of_module ? CHANGE_SETTINGS_STAYING : CHANGE_REFUSED);
}

static void push_module_place_text(lua_State *L, int place) {
  int key = place + PLACE_KEY;
  owners_push_text(L, lua_tostring(L, place + PLACE_PATH), lua_rawlen(L, place + PLACE_PATH));
  if (place_is_metatable(L, key)) {
    lua_pushliteral(L, ".<metatable>");
  } else if (lua_tointeger(L, place + PLACE_ROLE) == PLACE_IS_UPVALUE) {
    lua_pushvalue(L, key);
    lua_pushfstring(L, " upvalue '%s'", lua_tostring(L, -1));
    lua_replace(L, -2);
  } else {
    shape_push_step(L, key);
  }
  lua_concat(L, 2);
}

const char *change_push_text(lua_State *L, int change, int number) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int place = change_push_place(L, change, number);
  if (lua_type(L, place + PLACE_PATH) == LUA_TSTRING) {
    push_module_place_text(L, place);
  } else {
    lua_rawgeti(L, change, CHANGE_NAME);
    if (!strpbrk(lua_tostring(L, -1), ". ["))
      lua_pushfstring(L, "global '%s'", lua_tostring(L, -1));
  }
  lua_replace(L, place);
  lua_settop(L, place);
  return lua_tostring(L, -1);
}

/* ---- Standard ---- */

enum {
  FIELD_TABLE,
  FIELD_SHADOW,
  FIELD_CHANGED, /* the set of standard_push_changed, or nil */
  FIELD_DIGEST,  /* of the table when that set was made */
  FIELD_MARKED,
  FIELD_CHANGED_BEFORE_LOAD,
  STANDARD_FIELDS
};

static const char *const STANDARD_NAMES[] = {NULL,        LUA_GNAME, "string", "table", "math",
                                             "coroutine", "io",      "os",     "utf8",  "debug"};

Standard standard_named(const char *name) {
  for (Standard standard = STANDARD_STRING; standard <= STANDARD_DEBUG; standard++)
    if (strcmp(STANDARD_NAMES[standard], name) == 0) return standard;
  return STANDARD_NONE;
}

Standard standard_of(lua_State *L, const Context *context, int index) {
  if (!lua_istable(L, index)) return STANDARD_NONE;
  context_get(L, context, TABLE_STANDARD, index);
  Standard standard = (Standard)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return standard;
}

static lua_Integer field_key(Standard standard, int field) {
  return ((lua_Integer)standard - 1) * STANDARD_FIELDS + field + 1;
}

static int push_standard_field(lua_State *L, const Context *context, Standard standard, int field) {
  context_push(L, context, TABLE_STANDARD);
  int type = lua_rawgeti(L, -1, field_key(standard, field));
  lua_replace(L, -2);
  return type;
}

static void set_standard_field(lua_State *L, const Context *context, Standard standard, int field) {
  context_push(L, context, TABLE_STANDARD);
  lua_insert(L, -2);
  lua_rawseti(L, -2, field_key(standard, field));
  lua_pop(L, 1);
}

int standard_push_table(lua_State *L, const Context *context, Standard standard) {
  return push_standard_field(L, context, standard, FIELD_TABLE);
}

int standard_push_shadow(lua_State *L, const Context *context, Standard standard) {
  return push_standard_field(L, context, standard, FIELD_SHADOW);
}

/* Pushes the table in any state, or nil. Allocates only if a name is new to that state. */
static int push_whole_table(lua_State *L, Standard standard) {
  int top = lua_gettop(L);
  if (standard == STANDARD_STRING_METATABLE) {
    lua_pushliteral(L, "");
    if (!lua_getmetatable(L, -1)) lua_pushnil(L);
  } else if (standard == STANDARD_GLOBALS) {
    lua_pushglobaltable(L);
  } else {
    lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    shape_push_field(L, -1, STANDARD_NAMES[standard]);
  }
  lua_copy(L, -1, top + 1);
  lua_settop(L, top + 1);
  return lua_type(L, -1);
}

/* Whether the value on top could be the standard one, which is on top of `fresh`. */
static bool looks_standard(lua_State *L, lua_State *fresh) {
  if (lua_type(fresh, -1) == LUA_TNUMBER) return lua_tonumber(L, -1) == lua_tonumber(fresh, -1);
  return lua_type(L, -1) == lua_type(fresh, -1) && !shape_is_lua_function(L, -1);
}

/* A C function in a standard place is taken for the host's own version of that function. */
static void push_shadow_from(lua_State *L, lua_State *fresh, Standard standard) {
  int table = lua_gettop(L);
  lua_newtable(L);
  lua_pushvalue(fresh, (int)standard);
  for (lua_pushnil(fresh); lua_next(fresh, -2); lua_pop(fresh, 1)) {
    shape_push_field(L, table, lua_tostring(fresh, -2));
    looks_standard(L, fresh) ? lua_setfield(L, table + 1, lua_tostring(fresh, -2)) : lua_pop(L, 1);
  }
  lua_pop(fresh, 1);
}

static void add_whole_tables(lua_State *L, Context *context, lua_State *fresh) {
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++) {
    if (push_whole_table(L, standard) != LUA_TTABLE) {
      lua_pop(L, 1);
      continue;
    }
    fresh ? push_shadow_from(L, fresh, standard) : place_push_shadow(L, lua_gettop(L));
    set_standard_field(L, context, standard, FIELD_SHADOW);
    lua_pushinteger(L, standard);
    context_set(L, context, TABLE_STANDARD, -2);
    set_standard_field(L, context, standard, FIELD_TABLE);
  }
}

/* Returns the new state's tables, in the order of their numbers. */
static int open_fresh_tables(lua_State *fresh) {
  luaL_openlibs(fresh);
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++)
    push_whole_table(fresh, standard);
  return STANDARD_WHOLE_TABLES - 1;
}

static int add_hosts_tables(lua_State *L) {
  add_whole_tables(L, lua_touserdata(L, 1), lua_touserdata(L, 2));
  return 0;
}

static void compare_with_new_state(lua_State *L, Context *context) {
  lua_State *fresh = compat_new_state(memory_resize_for_lua, NULL);
  if (!fresh) raise_no_memory(L);
  lua_pushcfunction(fresh, open_fresh_tables);
  bool is_done = lua_pcall(fresh, 0, LUA_MULTRET, 0) == LUA_OK;
  if (is_done) {
    lua_pushcfunction(L, add_hosts_tables);
    lua_pushlightuserdata(L, context);
    lua_pushlightuserdata(L, fresh);
    is_done = lua_pcall(L, 2, 0, 0) == LUA_OK;
  }
  lua_close(fresh);
  if (!is_done) raise_no_memory(L);
}

static void add_default_files(lua_State *L, Context *context) {
  int library = lua_gettop(L) + 1;
  if (standard_push_shadow(L, context, STANDARD_IO) != LUA_TNIL) {
    lua_createtable(L, 0, 2);
    lua_getfield(L, library, "stdin");
    lua_setfield(L, -2, DEFAULT_INPUT);
    lua_getfield(L, library, "stdout");
    lua_setfield(L, -2, DEFAULT_OUTPUT);
    set_standard_field(L, context, STANDARD_FILES, FIELD_SHADOW);
    lua_pushvalue(L, LUA_REGISTRYINDEX);
    set_standard_field(L, context, STANDARD_FILES, FIELD_TABLE);
  }
  lua_pop(L, 1);
}

void standard_open(lua_State *L, Context *context) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  context_push_writable(L, context, TABLE_STANDARD);
  context->is_host ? compare_with_new_state(L, context) : add_whole_tables(L, context, NULL);
  add_default_files(L, context);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  set_standard_field(L, context, STANDARD_LOADED, FIELD_TABLE);
  lua_pop(L, 1);
  ASSERT_PUSHED(L, 0);
}

/* With the value of package.loaded under the key on top. An alias of another module is no mock. */
static bool is_mock(lua_State *L, const Context *context, int key) {
  int value = lua_gettop(L);
  if (!lua_toboolean(L, value) || context_get(L, context, TABLE_MODULES, key) == LUA_TNIL)
    return false;
  context_get(L, context, TABLE_MEMBERS, key);
  return !lua_rawequal(L, -1, value) && !owners_is_module(L, context, value);
}

bool standard_differs(lua_State *L, const Context *context, Standard standard, int key) {
  int all = lua_gettop(L) + 1;
  bool differs = false;
  context_push(L, context, TABLE_STANDARD);
  if (lua_rawgeti(L, all, field_key(standard, FIELD_TABLE)) != LUA_TNIL) {
    lua_pushvalue(L, key);
    lua_rawget(L, all + 1);
    if (lua_rawgeti(L, all, field_key(standard, FIELD_SHADOW)) == LUA_TNIL) {
      lua_pop(L, 1);
      differs = is_mock(L, context, key);
    } else {
      lua_pushvalue(L, key);
      lua_rawget(L, all + 3);
      differs = !place_values_are_same(L, all + 2, all + 4);
    }
  }
  lua_settop(L, all - 1);
  return differs;
}

static bool is_in_set(lua_State *L, const Context *context, Standard standard, int field, int key) {
  int set = lua_gettop(L) + 1;
  bool is_in = push_standard_field(L, context, standard, field) != LUA_TNIL &&
               place_push(L, set, key) && !lua_isnil(L, -1);
  lua_settop(L, set - 1);
  return is_in;
}

bool standard_must_send(lua_State *L, const Context *context, Standard standard, int key) {
  return standard_differs(L, context, standard, key) ||
         (transfer_of(context)->has_marked_places &&
          is_in_set(L, context, standard, FIELD_MARKED, key));
}

static void forget_changed(lua_State *L, const Context *context, Standard standard) {
  lua_pushnil(L);
  set_standard_field(L, context, standard, FIELD_CHANGED);
}

void standard_mark(lua_State *L, Context *context, Standard standard, int key) {
  if (push_standard_field(L, context, standard, FIELD_MARKED) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    set_standard_field(L, context, standard, FIELD_MARKED);
  }
  place_add_to_set(L, lua_gettop(L), key);
  lua_pop(L, 1);
  transfer_of(context)->has_marked_places = true;
  forget_changed(L, context, standard);
}

static bool add_changed_key(lua_State *L, void *set) {
  if (lua_type(L, -2) != LUA_TSTRING) return true;
  place_add_to_set(L, *(int *)set, lua_gettop(L) - 1);
  return true;
}

/* Replaces the table on top with its set of changed keys. */
static void find_changed(lua_State *L, const Context *context, Standard standard) {
  int table = lua_gettop(L);
  int set = table + 2;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  standard_push_shadow(L, context, standard);
  if (push_standard_field(L, context, standard, FIELD_MARKED) == LUA_TNIL)
    lua_newtable(L);
  else
    place_push_shadow(L, set);
  lua_replace(L, set);
  if (!lua_isnil(L, table)) place_compare(L, table, table + 1, add_changed_key, &set);
  lua_replace(L, table);
  lua_settop(L, table);
}

uint64_t standard_push_changed(lua_State *L, Context *context, Standard standard, bool may_raise) {
  STACK_MARK(L);
  int table = lua_gettop(L) + 1;
  uint64_t digest = standard_push_table(L, context, standard) ? place_digest(L, table) : 0;
  push_standard_field(L, context, standard, FIELD_DIGEST);
  bool is_current = lua_tointeger(L, -1) == (lua_Integer)digest &&
                    push_standard_field(L, context, standard, FIELD_CHANGED) != LUA_TNIL;
  if (is_current || !may_raise) {
    if (!is_current) lua_pushnil(L);
    lua_replace(L, table);
    lua_settop(L, table);
    return digest;
  }
  lua_settop(L, table);
  find_changed(L, context, standard);
  forget_changed(L, context, standard);
  lua_pushinteger(L, (lua_Integer)digest);
  set_standard_field(L, context, standard, FIELD_DIGEST);
  lua_pushvalue(L, table);
  set_standard_field(L, context, standard, FIELD_CHANGED);
  ASSERT_PUSHED(L, 1);
  return digest;
}

void standard_accept(lua_State *L, Context *context, Standard standard, int key) {
  int table = lua_gettop(L) + 1;
  standard_push_table(L, context, standard);
  if (standard_push_shadow(L, context, standard) != LUA_TNIL) {
    place_push(L, table, key);
    place_set(L, table + 1, key);
    forget_changed(L, context, standard);
  }
  lua_settop(L, table - 1);
}

void standard_begin_load(lua_State *L, Context *context) {
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++) {
    standard_push_changed(L, context, standard, true);
    set_standard_field(L, context, standard, FIELD_CHANGED_BEFORE_LOAD);
  }
}

void standard_end_load(lua_State *L, Context *context) {
  int key = lua_gettop(L) + 2;
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++) {
    standard_push_changed(L, context, standard, true);
    for (lua_pushnil(L); lua_next(L, key - 1); lua_settop(L, key))
      if (!is_in_set(L, context, standard, FIELD_CHANGED_BEFORE_LOAD, key))
        standard_accept(L, context, standard, key);
    lua_pop(L, 1);
  }
}

void standard_push_name(lua_State *L, Standard standard, int key) {
  const char *field = lua_tostring(L, key);
  if (standard == STANDARD_GLOBALS)
    lua_pushvalue(L, key);
  else if (standard == STANDARD_FILES)
    lua_pushstring(L, strcmp(field, DEFAULT_INPUT) == 0 ? "io.input()" : "io.output()");
  else if (standard == STANDARD_LOADED)
    lua_pushfstring(L, "package.loaded[\"%s\"]", field);
  else if (standard == STANDARD_STRING_METATABLE)
    lua_pushfstring(L, "getmetatable(\"\").%s", field);
  else
    lua_pushfstring(L, "%s.%s", STANDARD_NAMES[standard], field);
}

#include "transfer/place.h"

#include "context/layout.h"
#include "transfer/owners.h"

#include <string.h>

/* No shadow has this many entries, so a table that has grown past them differs whatever follows. */
#define MOST_DIGESTED ((size_t)2 * MOST_MODULE_FIELDS)

static const char METATABLE_KEY = 0;

void place_push_metatable_key(lua_State *L) { lua_pushlightuserdata(L, (void *)&METATABLE_KEY); }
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

/* freeze, thaw and isFrozen, and what a frozen table does. */
#include "binding/binding.h"
#include "transfer/freeze.h"

static int freeze(lua_State *L) {
  lua_settop(L, 1);
  if (proxy_test(L, context_of(L), 1)) return 1;
  luaL_checktype(L, 1, LUA_TTABLE);
  freeze_push(L, context_of(L), 1);
  return 1;
}

static const FrozenTable *check_frozen(lua_State *L) {
  const FrozenTable *table = proxy_test(L, context_of(L), 1);
  if (table) return table;
  luaL_typeerror(L, 1, handle_type_name(KIND_FROZEN));
  UNREACHABLE();
}

static int thaw(lua_State *L) {
  thaw_push(L, context_of(L), check_frozen(L));
  return 1;
}

static int is_frozen(lua_State *L) {
  lua_pushboolean(L, handle_kind(L, context_of(L), 1) == KIND_FROZEN);
  return 1;
}

static NOINLINE size_t find_rare_key(lua_State *L, const FrozenTable *table, int type) {
  if (type == LUA_TBOOLEAN)
    return frozen_find(table, (FrozenValue){{lua_toboolean(L, 2)}, FROZEN_BOOLEAN});
  if (type == LUA_TNUMBER)
    return frozen_find(table, (FrozenValue){{.number = lua_tonumber(L, 2)}, FROZEN_FLOAT});
  const FrozenTable *key = proxy_test(L, context_of(L), 2);
  return key ? frozen_find(table, frozen_table_value(key)) : FROZEN_ABSENT;
}

/* The position of the key at index 2. */
static inline size_t find_key(lua_State *L, const FrozenTable *table) {
  int type = lua_type(L, 2), is_integer = false;
  if (type == LUA_TSTRING) {
    FrozenString key;
    key.bytes = lua_tolstring(L, 2, &key.size);
    return frozen_find(table, (FrozenValue){{.string = &key}, FROZEN_STRING});
  }
  lua_Integer key = type == LUA_TNUMBER ? lua_tointegerx(L, 2, &is_integer) : 0;
  return is_integer ? frozen_find(table, (FrozenValue){{key}, FROZEN_INTEGER})
                    : find_rare_key(L, table, type);
}

/* Scripts cannot reach the metatable, so the metamethods are called with proxies only. */
static int index_frozen(lua_State *L) {
  const FrozenTable *table = proxy_table(L, 1);
  FrozenValue value = frozen_value_at(table, find_key(L, table));
  proxy_push_value(L, value.type >= FROZEN_STRING ? context_of(L) : NULL, value);
  return 1;
}

static int refuse_write(lua_State *L) {
  return luaL_error(L,
                    "cannot set the key '%s' of a frozen table; Executors.thaw gives a copy "
                    "that can be changed",
                    luaL_tolstring(L, 2, NULL));
}

static int measure_frozen(lua_State *L) {
  lua_pushinteger(L, proxy_table(L, 1)->length);
  return 1;
}

/* As Lua's `next`. */
static int next_frozen(lua_State *L) {
  const FrozenTable *table = check_frozen(L);
  size_t position = lua_isnoneornil(L, 2) ? 0 : find_key(L, table);
  luaL_argcheck(L, position != FROZEN_ABSENT, 2, "the table has no such key");
  position += !lua_isnoneornil(L, 2);
  FrozenEntry entry;
  if (!frozen_next(table, &position, &entry)) {
    lua_pushnil(L);
    return 1;
  }
  proxy_push_value(L, context_of(L), entry.key);
  proxy_push_value(L, context_of(L), entry.value);
  return 2;
}

static int pairs_of_frozen(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 1);
  return 2;
}

void frozen_add_methods(lua_State *L, Context *context) {
  static const luaL_Reg METAMETHODS[] = {
      {"__index", index_frozen}, {"__newindex", refuse_write}, {"__len", measure_frozen}, {0}};
  bind_functions(L, context, METAMETHODS);
  lua_pushlightuserdata(L, context);
  lua_pushcclosure(L, next_frozen, 1);
  lua_pushcclosure(L, pairs_of_frozen, 1);
  lua_setfield(L, -2, "__pairs");
}

INTERNAL_VARIABLE const luaL_Reg FROZEN_FUNCTIONS[] = {
    {"freeze", freeze}, {"thaw", thaw}, {"isFrozen", is_frozen}, {0}};

#include "values/shape.h"

#include <ctype.h>
#include <string.h>

/* In a larger table, the metamethods are looked up instead of searched for. */
#define MOST_SEARCHED 512

static const char *const METAMETHODS[] = {
    "__index", "__name",   "__tostring", "__call", "__newindex", "__eq",        "__lt",    "__le",
    "__len",   "__concat", "__close",    "__gc",   "__mode",     "__metatable", "__pairs", "__add",
    "__sub",   "__mul",    "__div",      "__mod",  "__pow",      "__unm",       "__idiv",  "__band",
    "__bor",   "__shl",    "__shr",      "__bxor", "__bnot",     NULL};

bool shape_is_special_key(lua_State *L, int index) {
  const char *key = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
  return key[0] == '_' && key[1] == '_';
}

int shape_push_field(lua_State *L, int table, const char *key) {
  table = lua_absindex(L, table);
  lua_pushstring(L, key);
  return lua_rawget(L, table);
}

bool shape_has_field(lua_State *L, int table, const char *key) {
  bool has = shape_push_field(L, table, key) != LUA_TNIL;
  lua_pop(L, 1);
  return has;
}

bool shape_has_metatable(lua_State *L, int index) {
  bool has = lua_getmetatable(L, index);
  lua_pop(L, (int)has);
  return has;
}

size_t shape_count(lua_State *L, int table, size_t most) {
  size_t count = 0;
  table = lua_absindex(L, table);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (++count <= most) continue;
    lua_pop(L, 2);
    break;
  }
  return count;
}

bool shape_is_empty(lua_State *L, int table) { return shape_count(L, table, 0) == 0; }

/* Lua 5.5 remembers the last length that it found, and starts its next search there. */
void shape_fix_length(lua_State *L, lua_Integer length) {
  for (lua_Integer i = 1; i <= length; i++) {
    lua_pushboolean(L, true);
    lua_rawseti(L, -2, i);
  }
  lua_rawlen(L, -1);
  for (lua_Integer i = 1; i <= length; i++) {
    lua_pushnil(L);
    lua_rawseti(L, -2, i);
  }
}

bool shape_is_name(lua_State *L, int key) {
  size_t length = 0;
  const char *text = lua_type(L, key) == LUA_TSTRING ? lua_tolstring(L, key, &length) : "";
  for (size_t i = 0; i < length; i++)
    if (!isalnum((unsigned char)text[i]) && text[i] != '_') return false;
  return length > 0 && !isdigit((unsigned char)text[0]);
}

void shape_push_step(lua_State *L, int key) {
  int type = lua_type(L, key);
  if (type == LUA_TSTRING) {
    lua_pushfstring(L, shape_is_name(L, key) ? ".%s" : "[\"%s\"]", lua_tostring(L, key));
  } else if (type == LUA_TNUMBER || type == LUA_TBOOLEAN) {
    lua_pushfstring(L, "[%s]", luaL_tolstring(L, key, NULL));
    lua_replace(L, -2);
  } else {
    lua_pushfstring(L, "[<%s>]", lua_typename(L, type));
  }
}

static bool is_metamethod(const char *special_key) {
  const char *const *name = METAMETHODS;
  while (*name && strcmp(*name, special_key) != 0) name++;
  return *name != NULL;
}

static bool looks_up_metamethod(lua_State *L, int table) {
  bool has = false;
  for (const char *const *name = METAMETHODS; *name && !has; name++)
    has = shape_has_field(L, table, *name);
  return has;
}

static bool has_metamethod(lua_State *L, int table, bool looks_inside) {
  table = lua_absindex(L, table);
  if (shape_count(L, table, MOST_SEARCHED) > MOST_SEARCHED) return looks_up_metamethod(L, table);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (!shape_is_special_key(L, -2)) continue;
    if (is_metamethod(lua_tostring(L, -2)) ||
        (looks_inside && lua_istable(L, -1) && has_metamethod(L, -1, false))) {
      lua_pop(L, 2);
      return true;
    }
  }
  return false;
}

/* An instance may keep its class under such a key too, but is then an instance of that class. */
static bool holds_own_metatable(lua_State *L, int table) {
  if (!lua_getmetatable(L, table)) return false;
  int metatable = lua_gettop(L);
  bool holds = false;
  for (lua_pushnil(L); !holds && lua_next(L, table); lua_pop(L, 1))
    holds = lua_rawequal(L, -1, metatable);
  lua_settop(L, metatable - 1);
  return holds;
}

bool shape_is_class(lua_State *L, int table) {
  table = lua_absindex(L, table);
  return has_metamethod(L, table, false) ||
         (shape_has_metatable(L, table) && has_metamethod(L, table, true) &&
          !holds_own_metatable(L, table));
}

bool shape_is_plain_data(lua_State *L, int table) {
  return !shape_has_metatable(L, table) && !shape_is_empty(L, table) && !shape_is_class(L, table);
}

unsigned shape_weak_mode(lua_State *L, int metatable) {
  const char *mode =
      shape_push_field(L, metatable, "__mode") == LUA_TSTRING ? lua_tostring(L, -1) : "";
  unsigned weakness = (strchr(mode, 'k') ? WEAK_KEYS : 0) | (strchr(mode, 'v') ? WEAK_VALUES : 0);
  lua_pop(L, 1);
  return weakness;
}

unsigned shape_weakness(lua_State *L, int table) {
  if (!lua_istable(L, table) || !lua_getmetatable(L, table)) return 0;
  unsigned weakness = shape_weak_mode(L, -1);
  lua_pop(L, 1);
  return weakness;
}

static bool comes_before(lua_State *L, int one, int other) {
  size_t length =
      lua_rawlen(L, one) < lua_rawlen(L, other) ? lua_rawlen(L, one) : lua_rawlen(L, other);
  return memcmp(lua_tostring(L, one), lua_tostring(L, other), length + 1) < 0;
}

void shape_insert_sorted(lua_State *L, int list) {
  lua_Integer place = (lua_Integer)lua_rawlen(L, list) + 1;
  for (; place > 1 && lua_rawgeti(L, list, place - 1); place--) {
    if (!comes_before(L, -2, -1)) {
      lua_pop(L, 1);
      break;
    }
    lua_rawseti(L, list, place);
  }
  lua_rawseti(L, list, place);
}

/* The functions of one chunk share one source string. */
const void *shape_chunk_of(lua_State *L, int function) {
  lua_Debug info;
  lua_pushvalue(L, function);
  lua_getinfo(L, ">S", &info);
  return info.source;
}

uint64_t digest_value(lua_State *L, int index) {
  enum { INTEGER_SEED = LUA_NUMTYPES };
  int type = lua_type(L, index);
  uint64_t seed = digest_mix(0, (uint64_t)type + 2);
  size_t length;
  if (type == LUA_TSTRING) {
    const char *bytes = lua_tolstring(L, index, &length);
    return digest_bytes(seed, bytes, length);
  }
  if (lua_isinteger(L, index))
    return digest_mix(seed + INTEGER_SEED, (uint64_t)lua_tointeger(L, index));
  if (type == LUA_TNUMBER) {
    lua_Number number = lua_tonumber(L, index);
    return digest_bytes(seed, &number, sizeof number);
  }
  return digest_mix(seed, type == LUA_TBOOLEAN ? (uint64_t)lua_toboolean(L, index)
                                               : (uintptr_t)lua_topointer(L, index));
}

/* A table's digest is a sum, so that it does not depend on the order of the entries. */
uint64_t digest_contents(lua_State *L, int index) {
  uint64_t digest = 0;
  index = lua_absindex(L, index);
  if (lua_isfunction(L, index)) {
    for (int i = 1; lua_getupvalue(L, index, i); i++, lua_pop(L, 1))
      digest = digest_mix(digest + 1, digest_value(L, -1));
    return digest;
  }
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    digest += digest_mix(digest_value(L, -2) * 3, digest_value(L, -1));
  if (!lua_getmetatable(L, index)) return digest;
  digest += digest_value(L, -1);
  lua_pop(L, 1);
  return digest;
}

static int digest_piece(lua_State *L, const void *bytes, size_t size, void *digest) {
  (void)L;
  if (size) *(uint64_t *)digest = digest_bytes(*(uint64_t *)digest, bytes, size);
  return 0;
}

uint64_t digest_code(lua_State *L, int function) {
  uint64_t digest = 0;
  lua_pushvalue(L, function);
  lua_dump(L, digest_piece, &digest, true);
  lua_pop(L, 1);
  return digest;
}

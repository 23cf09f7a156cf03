/* The large shared objects: Buffers and frozen tables. */
#include <math.h>

#include "lua_api/arguments.h"
#include "shared_objects/buffer.h"
#include "values/freeze.h"

/* ---- Buffer ---- */

static const char *const TYPE_NAMES[] = {"u8", "i32", "i64", "f32", "f64", NULL};

static int refuse_taken_back(lua_State *L) {
  return raise_mistake(L, "the host has taken this buffer's memory back");
}

static Buffer *unless_taken_back(lua_State *L, Buffer *buffer) {
  if (buffer_is_taken_back(buffer)) refuse_taken_back(L);
  return buffer;
}

static Buffer *check_buffer(lua_State *L) {
  return unless_taken_back(L, handle_check(L, context_of(L), 1, KIND_BUFFER));
}

/* For metamethods: scripts cannot reach the metatable, so these are called with buffers only. */
static Buffer *own_buffer(lua_State *L) { return unless_taken_back(L, handle_object(L, 1)); }

/* Returns what buffer_end_use takes. */
static atomic_uint *begin_use(lua_State *L, const Buffer *buffer) {
  atomic_uint *use = buffer->loan ? buffer_begin_use(buffer) : NULL;
  if (buffer->loan && !use) refuse_taken_back(L);
  return use;
}

static int new_buffer(lua_State *L) {
  Context *context = context_of(L);
  lua_settop(L, 2);
  lua_pushvalue(L, 1);
  ElementType type = option_choice((Options){L, 0, ""}, "type", TYPE_NAMES, "");
  lua_Integer length = luaL_checkinteger(L, 2);
  luaL_argcheck(L, length >= 0 && length <= PTRDIFF_MAX / 8, 2, "the length is out of range");
  Handle *handle = handle_new(L, context, KIND_BUFFER);
  handle_charge(L, context, (size_t)length * element_width(type));
  Account *account = memory_charge_to(NULL); /* a buffer counts against whoever holds it */
  Buffer *buffer = buffer_new(type, (size_t)length, NULL);
  memory_charge_to(account);
  handle_fill(L, handle, buffer);
  handle_intern(L, context);
  return 1;
}

static void push_element(lua_State *L, ElementType type, Element element) {
  switch (type) {
  case ELEMENT_U8: lua_pushinteger(L, element.u8); break;
  case ELEMENT_I32: lua_pushinteger(L, element.i32); break;
  case ELEMENT_I64: lua_pushinteger(L, element.i64); break;
  case ELEMENT_F32: lua_pushnumber(L, element.f32); break;
  case ELEMENT_F64: lua_pushnumber(L, element.f64); break;
  }
}

static bool to_element(lua_State *L, int index, ElementType type, Element *element) {
  if (lua_type(L, index) != LUA_TNUMBER) return false;
  if (type >= ELEMENT_F32) {
    lua_Number number = lua_tonumber(L, index);
    *element = type == ELEMENT_F32 ? (Element){.f32 = (float)number} : (Element){.f64 = number};
    return type == ELEMENT_F64 || isfinite(element->f32) || !isfinite(number);
  }
  int is_integer;
  lua_Integer integer = lua_tointegerx(L, index, &is_integer);
  if (type == ELEMENT_U8) return is_integer && (element->u8 = (uint8_t)integer) == integer;
  if (type == ELEMENT_I32) return is_integer && (element->i32 = (int32_t)integer) == integer;
  element->i64 = integer;
  return is_integer;
}

static Element check_element(lua_State *L, const Buffer *buffer, int index) {
  Element element = {0};
  if (!to_element(L, index, buffer->type, &element))
    raise_mistake(L, "the value %s does not fit a buffer of type \"%s\"",
                  luaL_tolstring(L, index, NULL), TYPE_NAMES[buffer->type]);
  return element;
}

/* From 0; the length or more if the key at index 2 is not an index of the buffer. */
static lua_Unsigned position_of_key(lua_State *L) {
  return (lua_Unsigned)(lua_type(L, 2) == LUA_TNUMBER ? lua_tointeger(L, 2) : 0) - 1;
}

static int refuse_range(lua_State *L, const Buffer *buffer, const char *what) {
  return raise_mistake(L, "%s is out of range for a buffer of %I elements", what,
                       (lua_Integer)buffer->length);
}

static int get_element(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) {
    lua_rawget(L, lua_upvalueindex(1));
    return 1;
  }
  const Buffer *buffer = own_buffer(L);
  lua_Unsigned position = position_of_key(L);
  if (position >= buffer->length) return 0;
  atomic_uint *use = begin_use(L, buffer);
  Element element = buffer_load(buffer, position);
  buffer_end_use(use);
  push_element(L, buffer->type, element);
  return 1;
}

static int set_element(lua_State *L) {
  Buffer *buffer = own_buffer(L);
  lua_Unsigned position = position_of_key(L);
  if (position >= buffer->length)
    return refuse_range(L, buffer, lua_pushfstring(L, "index %s", luaL_tolstring(L, 2, NULL)));
  Element element = check_element(L, buffer, 3);
  atomic_uint *use = begin_use(L, buffer);
  buffer_store(buffer, position, element);
  buffer_end_use(use);
  return 0;
}

static int length_of(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)own_buffer(L)->length);
  return 1;
}

typedef struct {
  size_t first, count;
} Range;

/* From optional first and last indices. False if it reaches outside the buffer. */
static bool read_range(lua_State *L, const Buffer *buffer, int index, Range *range) {
  lua_Integer first = luaL_optinteger(L, index, 1);
  lua_Integer last = luaL_optinteger(L, index + 1, (lua_Integer)buffer->length);
  if (first < 1 || first - 1 > (lua_Integer)buffer->length || last > (lua_Integer)buffer->length)
    return false;
  *range = (Range){(size_t)first - 1, last < first ? 0 : (size_t)(last - first + 1)};
  return true;
}

static int fill(lua_State *L) {
  Buffer *buffer = check_buffer(L);
  Range range;
  luaL_checkany(L, 2);
  if (!read_range(L, buffer, 3, &range)) return refuse_range(L, buffer, "the span to fill");
  Element element = check_element(L, buffer, 2);
  atomic_uint *use = begin_use(L, buffer);
  buffer_fill(buffer, range.first, range.count, element);
  buffer_end_use(use);
  return 0;
}

static int read_bytes(lua_State *L) {
  const Buffer *buffer = check_buffer(L);
  Range range;
  luaL_Buffer bytes;
  if (!read_range(L, buffer, 2, &range)) {
    lua_pushnil(L);
    return 1;
  }
  size_t size = range.count * buffer->width;
  char *space = luaL_buffinitsize(L, &bytes, size);
  atomic_uint *use = begin_use(L, buffer);
  buffer_read(buffer, range.first, range.count, space);
  buffer_end_use(use);
  luaL_pushresultsize(&bytes, size);
  return 1;
}

static int read_list(lua_State *L) {
  const Buffer *buffer = check_buffer(L);
  Range range;
  if (!read_range(L, buffer, 2, &range)) return refuse_range(L, buffer, "the span to list");
  luaL_argcheck(L, range.count <= INT_MAX, 3, "too many elements for a list");
  lua_createtable(L, (int)range.count, 0);
  atomic_uint *use = begin_use(L, buffer);
  for (size_t i = 0; i < range.count; i++) { /* the list has room, so nothing raises */
    push_element(L, buffer->type, buffer_load(buffer, range.first + i));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  buffer_end_use(use);
  return 1;
}

/*
 * Pushes the list's elements as bytes, so that a value which does not fit leaves the buffer as it
 * was.
 */
static const void *push_list_as_bytes(lua_State *L, const Buffer *buffer, int list, size_t count) {
  char *bytes = lua_newuserdatauv(L, count * buffer->width, 0);
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    Element element;
    lua_geti(L, list, (lua_Integer)i + 1);
    if (!to_element(L, -1, buffer->type, &element))
      raise_mistake(L, "item %I of the list, %s, does not fit a buffer of type \"%s\"",
                    (lua_Integer)i + 1, luaL_tolstring(L, -1, NULL), TYPE_NAMES[buffer->type]);
    memcpy(bytes + i * buffer->width, &element, buffer->width);
  }
  return bytes;
}

/* (buffer, first, bytes or a list) */
static int write_span(lua_State *L) {
  Buffer *buffer = check_buffer(L);
  lua_Unsigned first = (lua_Unsigned)luaL_checkinteger(L, 2) - 1;
  bool is_list = lua_istable(L, 3) || proxy_test(L, context_of(L), 3);
  luaL_argexpected(L, is_list ? !lacks_list_part(L, 3) : lua_type(L, 3) == LUA_TSTRING, 3,
                   "string or list");
  lua_Unsigned size = is_list ? (lua_Unsigned)luaL_len(L, 3) : lua_rawlen(L, 3);
  lua_Unsigned count = is_list ? size : size / buffer->width;
  luaL_argcheck(L, is_list || size % buffer->width == 0, 3,
                "the bytes are not a whole number of elements");
  if (first > buffer->length || count > buffer->length - first)
    return refuse_range(L, buffer, "the span to write");
  const void *bytes = is_list ? push_list_as_bytes(L, buffer, 3, count) : lua_tostring(L, 3);
  atomic_uint *use = begin_use(L, buffer);
  buffer_write(buffer, first, count, bytes);
  buffer_end_use(use);
  return 0;
}

void buffer_add_methods(lua_State *L, Context *context) {
  static const luaL_Reg METHODS[] = {
      {"fill", fill}, {"read", read_bytes}, {"toList", read_list}, {"write", write_span}, {0}};
  static const luaL_Reg METAMETHODS[] = {{"__newindex", set_element}, {"__len", length_of}, {0}};
  luaL_setfuncs(L, METAMETHODS, 0);
  lua_newtable(L);
  bind_functions(L, context, METHODS);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, METHODS_FIELD);
  lua_pushcclosure(L, get_element, 1);
  lua_setfield(L, -2, "__index");
}

INTERNAL_VARIABLE const luaL_Reg BUFFER_FUNCTIONS[] = {{"newBuffer", new_buffer}, {0}};

/* ---- Frozen ---- */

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
  return raise_mistake(L,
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

/* Passing values between C and Lua. */
#include "c_api/api.h"
#include "lua_api/arguments.h"
#include "shared_objects/buffer.h"
#include "state/proxy.h"
#include "values/classes.h"
#include "worker/blocking.h"

/* ---- Values ---- */

static int push_handle(lua_State *L) {
  handle_push(L, module_context(L), lua_touserdata(L, 1));
  return 1;
}

static executors_status push(lua_State *L, void *object) {
  if (!api_is_usable(object)) return EXECUTORS_INVALID;
  return api_call(L, push_handle, object, 0, EXECUTORS_INVALID);
}

executors_status executors_push_pool(lua_State *L, executors_pool *pool) { return push(L, pool); }
executors_status executors_push_future(lua_State *L, executors_future *future) {
  return push(L, future);
}

executors_status executors_push_group(lua_State *L, executors_group *group) {
  return push(L, group);
}

executors_status executors_push_promise(lua_State *L, executors_promise *promise) {
  return push(L, promise);
}

static void *object_at(lua_State *L, int index, Kind kind) {
  const Context *context = lua_checkstack(L, 1) ? context_find(L) : NULL;
  if (!context || handle_kind(L, context, index) != kind) return NULL;
  void *object = ((Handle *)lua_touserdata(L, index))->object;
  return object && !object_is_stale(object) ? object : NULL;
}

/* Any thread may use the handle that the caller gets. */
static void *object_for_c(lua_State *L, int index, Kind kind) {
  blocking_expect_strangers();
  return object_at(L, index, kind);
}

executors_pool *executors_to_pool(lua_State *L, int index) {
  return executors_pool_retain(object_for_c(L, index, KIND_POOL));
}

executors_future *executors_to_future(lua_State *L, int index) {
  return object_retain(object_for_c(L, index, KIND_FUTURE));
}

executors_group *executors_to_group(lua_State *L, int index) {
  return object_retain(object_for_c(L, index, KIND_VIEW));
}

executors_promise *executors_to_promise(lua_State *L, int index) {
  return object_retain(object_for_c(L, index, KIND_PROMISE));
}

static int share_userdata(lua_State *L) {
  const executors_userdata_type *type = lua_touserdata(L, 1);
  lua_pushstring(L, type->name);
  if (luaL_getmetatable(L, type->name) != LUA_TTABLE)
    return luaL_error(L, "this state has no metatable named '%s'", type->name);
  if (!type->pack && lua_getfield(L, -1, "__gc") != LUA_TNIL)
    return luaL_error(L, "'%s' has __gc, so a copy of its bytes would be freed twice", type->name);
  lua_settop(L, 3);
  class_register(L, module_context(L));
  *(ForeignType *)lua_newuserdatauv(L, sizeof(ForeignType), 0) =
      (ForeignType){type->pack, type->unpack, type->release};
  lua_rawseti(L, -2, CLASS_FOREIGN);
  return 0;
}

executors_status executors_share_userdata(lua_State *L, const executors_userdata_type *type) {
  executors_userdata_type chosen;
  if (!api_read_options(&chosen, sizeof chosen, type)) return EXECUTORS_INVALID;
  if (!chosen.name || !chosen.pack != !chosen.unpack)
    return api_fail(EXECUTORS_INVALID, "a userdata type needs a name, and `pack` needs `unpack`");
  return api_call(L, share_userdata, &chosen, 0, EXECUTORS_INVALID);
}

/* Its argument is a buffer that serves as the pattern. */
static int wrap_memory(lua_State *L) {
  const Buffer *wanted = lua_touserdata(L, 1);
  Context *context = module_context(L);
  Handle *handle = handle_new(L, context, KIND_BUFFER);
  Buffer *buffer = handle_fill(L, handle, buffer_new(wanted->type, wanted->length, wanted->data));
  handle_intern(L, context);
  buffer_take_over(buffer, wanted->release, wanted->release_argument);
  return 1;
}

static executors_status check_memory(executors_element type, const void *data, size_t length) {
  if ((unsigned)type > EXECUTORS_F64 || !data || (uintptr_t)data % element_width((ElementType)type))
    return api_fail(EXECUTORS_INVALID, "a buffer needs an element type, and memory aligned for it");
  if (length > PTRDIFF_MAX / element_width((ElementType)type))
    return api_fail(EXECUTORS_INVALID, "no memory is as long as that buffer");
  return EXECUTORS_OK;
}

executors_status executors_push_buffer(lua_State *L, executors_element type, void *data,
                                       size_t length, void (*release)(void *arg), void *arg) {
  if (check_memory(type, data, length) != EXECUTORS_OK) return EXECUTORS_INVALID;
  Buffer wanted = {.type = (ElementType)type,
                   .length = length,
                   .data = data,
                   .release = release,
                   .release_argument = arg};
  return api_call(L, wrap_memory, &wanted, 0, EXECUTORS_INVALID);
}

executors_status executors_lend_buffer(lua_State *L, executors_element type, void *data,
                                       size_t length, executors_loan **loan) {
  if (!loan) return api_fail(EXECUTORS_INVALID, "there is nowhere to put the loan");
  *loan = NULL;
  if (check_memory(type, data, length) != EXECUTORS_OK) return EXECUTORS_INVALID;
  Buffer *buffer = buffer_lend((ElementType)type, length, data);
  executors_status status = buffer ? push(L, buffer) : api_no_memory();
  if (status == EXECUTORS_OK)
    *loan = (executors_loan *)buffer;
  else
    object_release(buffer);
  return status;
}

void executors_take_back(executors_loan *loan) {
  if (loan) buffer_take_back((Buffer *)loan);
  object_release(loan);
}

void *executors_to_buffer(lua_State *L, int index, executors_element *type, size_t *length) {
  const Buffer *buffer = object_at(L, index, KIND_BUFFER);
  if (!buffer || buffer_is_taken_back(buffer)) return NULL;
  if (type) *type = (executors_element)buffer->type;
  if (length) *length = buffer->length;
  return buffer->data;
}

/* ---- Frozen tables ---- */

static const FrozenTable *table_of(const executors_frozen *frozen) {
  return (const FrozenTable *)frozen;
}

executors_frozen *executors_frozen_retain(executors_frozen *frozen) {
  if (frozen) object_retain(table_of(frozen)->snapshot);
  return frozen;
}

void executors_frozen_release(executors_frozen *frozen) {
  if (frozen) object_release(table_of(frozen)->snapshot);
}

executors_frozen *executors_to_frozen(lua_State *L, int index) {
  const Context *context = lua_checkstack(L, 1) ? context_find(L) : NULL;
  if (!context || handle_kind(L, context, index) != KIND_FROZEN) return NULL;
  return executors_frozen_retain((executors_frozen *)proxy_peek(L, index));
}

static int push_frozen(lua_State *L) {
  proxy_push(L, module_context(L), lua_touserdata(L, 1));
  return 1;
}

executors_status executors_push_frozen(lua_State *L, executors_frozen *frozen) {
  if (!frozen && !api_refuse_handle(NULL)) return EXECUTORS_INVALID;
  return api_call(L, push_frozen, frozen, 0, EXECUTORS_INVALID);
}

static executors_value public_value(FrozenValue value) {
  executors_value result = {.type = (executors_type)value.type};
  if (value.type == FROZEN_BOOLEAN || value.type == FROZEN_INTEGER)
    result.integer = value.as.integer;
  if (value.type == FROZEN_INTEGER) result.number = (double)value.as.integer;
  if (value.type == FROZEN_FLOAT) result.number = value.as.number;
  if (value.type == FROZEN_TABLE) result.table = (executors_frozen *)value.as.table;
  if (value.type == FROZEN_STRING) {
    result.string = value.as.string->bytes;
    result.length = value.as.string->size;
  }
  return result;
}

static FrozenValue number_key(double number) {
  bool is_integer = number >= -0x1p63 && number < 0x1p63 && (double)(int64_t)number == number;
  return is_integer ? (FrozenValue){{(int64_t)number}, FROZEN_INTEGER}
                    : (FrozenValue){{.number = number}, FROZEN_FLOAT};
}

static FrozenValue private_key(executors_value key, const FrozenString *string) {
  switch (key.type) {
  case EXECUTORS_BOOLEAN: return (FrozenValue){{key.integer != 0}, FROZEN_BOOLEAN};
  case EXECUTORS_INTEGER: return (FrozenValue){{key.integer}, FROZEN_INTEGER};
  case EXECUTORS_FLOAT: return number_key(key.number);
  case EXECUTORS_STRING: return (FrozenValue){{.string = string}, FROZEN_STRING};
  case EXECUTORS_TABLE: return frozen_table_value(table_of(key.table));
  default: return (FrozenValue){{0}, FROZEN_NIL};
  }
}

executors_value executors_frozen_get(executors_frozen *frozen, executors_value key) {
  if (!frozen || (key.type == EXECUTORS_STRING && !key.string))
    return (executors_value){.type = EXECUTORS_NIL};
  const FrozenTable *table = table_of(frozen);
  FrozenString string = {key.length, key.string};
  return public_value(frozen_value_at(table, frozen_find(table, private_key(key, &string))));
}

executors_value executors_frozen_field(executors_frozen *frozen, const char *name) {
  return executors_frozen_get(frozen, (executors_value){EXECUTORS_STRING, .string = name,
                                                        .length = name ? strlen(name) : 0});
}

executors_value executors_frozen_at(executors_frozen *frozen, int64_t index) {
  return executors_frozen_get(frozen, (executors_value){EXECUTORS_INTEGER, .integer = index});
}

int64_t executors_frozen_length(executors_frozen *frozen) {
  return frozen ? table_of(frozen)->length : 0;
}

int executors_frozen_next(executors_frozen *frozen, size_t *cursor, executors_value *key,
                          executors_value *value) {
  FrozenEntry entry;
  if (!frozen || !cursor || !frozen_next(table_of(frozen), cursor, &entry)) return 0;
  if (key) *key = public_value(entry.key);
  if (value) *value = public_value(entry.value);
  return 1;
}

/* Handles, userdata and buffers between C and Lua. */
#include "api/api.h"
#include "shared/buffer.h"
#include "transfer/class.h"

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

executors_pool *executors_to_pool(lua_State *L, int index) {
  return executors_pool_retain(object_at(L, index, KIND_POOL));
}

executors_future *executors_to_future(lua_State *L, int index) {
  return object_retain(object_at(L, index, KIND_FUTURE));
}

executors_group *executors_to_group(lua_State *L, int index) {
  return object_retain(object_at(L, index, KIND_VIEW));
}

executors_promise *executors_to_promise(lua_State *L, int index) {
  return object_retain(object_at(L, index, KIND_PROMISE));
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

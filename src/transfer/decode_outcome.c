/* Decodes how a future ended: its results, those of an allOf, or its error. */
#include "context/error.h"
#include "transfer/decode.h"
#include "transfer/decoder.h"

static bool is_first_results(const Message *message) {
  return message && message->size > 2 && message_bytes(message)[1] == 1 &&
         message_bytes(message)[2] == TAG_FIRST_RESULTS;
}

/* Pushes the list for an allOf's result. A new list is queued, to be filled in its turn. */
static void push_list_of(lua_State *L, const Message *results, int lists) {
  if (lua_rawgetp(L, lists, results) != LUA_TNIL) return;
  lua_createtable(L, (int)results->object_count, 0);
  lua_copy(L, -1, -2);
  lua_rawsetp(L, lists, results);
  lua_pushlightuserdata(L, (void *)results);
  lua_rawseti(L, lists, (lua_Integer)lua_rawlen(L, lists) + 1);
}

/* The results of an allOf may be those of others, to any depth. */
void push_first_results(Decoder *decoder) {
  lua_State *L = decoder->L;
  lua_newtable(L);
  int lists = lua_gettop(L); /* a queue of messages, and each message's list */
  int list = lists + 3;
  push_list_of(L, decoder->message, lists);
  for (lua_Integer next = 1; lua_rawgeti(L, lists, next) != LUA_TNIL; next++, lua_pop(L, 2)) {
    const Message *results = lua_touserdata(L, -1);
    lua_rawgetp(L, lists, results);
    for (uint32_t i = 0; i < results->object_count; i++) {
      const Message *result = future_result((Future *)results->objects[i]);
      if (is_first_results(result))
        push_list_of(L, result, lists);
      else
        decode_nested(L, decoder->context, result);
      lua_settop(L, list + 1);
      lua_rawseti(L, list, (lua_Integer)i + 1);
    }
  }
  lua_pop(L, 1);
  lua_replace(L, lists);
}

/* A cause that this state cannot receive must not hide the task's message and traceback. */
static int decode_failure(lua_State *L, Context *context, const Message *result) {
  int top = lua_gettop(L);
  for (int most = FAILURE_FIELDS;; most = FAILURE_CAUSE, lua_pop(L, 1)) {
    decoder_prepare_call(L, context, result, most);
    if (context_try(L, context, 3, LUA_MULTRET)) break;
    if (most == FAILURE_CAUSE || !error_is(L, context, -1, "transfer")) lua_error(L);
  }
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  return lua_gettop(L) - top;
}

void decode_error(lua_State *L, Context *context, Status status, const Message *result) {
  STACK_MARK(L);
  static const char *const FIELDS[FAILURE_FIELDS] = {"message", "traceback", "cause", "path"};
  int base = lua_gettop(L) + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int count = status_is_cancelled(status) ? 0 : decode_failure(L, context, result);
  if (count == 0) lua_pushstring(L, status_message(status));
  lua_settop(L, base + FAILURE_FIELDS - 1);
  if (count <= FAILURE_CAUSE && strcmp(status_kind(status), "failed") == 0)
    lua_copy(L, base, base + FAILURE_CAUSE);
  lua_pushvalue(L, base);
  error_make(L, context, status_kind(status));
  lua_replace(L, base);
  for (int field = FAILURE_FIELDS - 1; field > FAILURE_MESSAGE; field--)
    lua_setfield(L, base, FIELDS[field]);
  ASSERT_PUSHED(L, 1);
}

int decode_outcome(lua_State *L, Context *context, const Future *future) {
  Status status = future_status(future);
  if (status == STATUS_OK) return decode(L, context, future_result(future));
  decode_error(L, context, status, future_result(future));
  return 1;
}

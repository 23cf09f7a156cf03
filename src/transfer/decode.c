#include "transfer/decode.h"

#include "context/error.h"
#include "context/handle.h"
#include "context/proxy.h"
#include "transfer/builtin.h"
#include "transfer/chunk_uses.h"
#include "transfer/class.h"
#include "transfer/code.h"
#include "transfer/decoder.h"
#include "transfer/environment.h"
#include "transfer/overlay.h"

#include <limits.h>

/* A slot table beyond this size starts smaller, and grows. */
#define LARGEST_MAGNITUDE 22

static void push_any_value(Decoder *decoder, Tag tag);

/* The commonest values, handled apart from the rest to save a call. */
static inline void push_value(Decoder *decoder) {
  Tag tag = *decoder->at++;
  int32_t narrow;
  lua_Number number;
  if (tag == TAG_INT32) {
    get_bytes(decoder, &narrow, sizeof narrow);
    lua_pushinteger(decoder->L, narrow);
  } else if (tag == TAG_SLOT) {
    slots_push(decoder->L, &decoder->slots, get_number(decoder));
  } else if (tag == TAG_FLOAT) {
    get_bytes(decoder, &number, sizeof number);
    lua_pushnumber(decoder->L, number);
  } else {
    push_any_value(decoder, tag);
  }
}

void decoder_push_value(Decoder *decoder) { push_value(decoder); }

static void push_table(Decoder *decoder) {
  uint32_t sizes[2];
  get_bytes(decoder, sizes, sizeof sizes);
  lua_createtable(decoder->L, (int)(sizes[0] & INT_MAX), (int)(sizes[1] & INT_MAX));
  if (decoder->task) decoder->task->has_tables = true;
  if (sizes[0] & LIST_HAS_HOLES) shape_fix_length(decoder->L, sizes[0] & INT_MAX);
  decoder_keep(decoder);
}

static void push_closure(Decoder *decoder) {
  Blob *code = get_object(decoder);
  unsigned traits = code_push_closure(decoder->L, decoder->context, code);
  decoder_keep(decoder);
  Arriving *task = decoder->task;
  if (!task) return;
  task->may_assign |= (traits & TRAIT_ASSIGNS) != 0;
  task->may_store |= (traits & TRAIT_STORES) != 0;
  task->code_digest = task->code_digest * 31 + (uintptr_t)code;
}

/* The copy is used only if this state lacks the class, and is registered once it is whole. */
static void push_inline_class(Decoder *decoder) {
  lua_State *L = decoder->L;
  size_t length;
  const char *name = get_name(decoder, &length);
  push_value(decoder);
  if (class_push_own(L, decoder->context, name)) {
    lua_replace(L, -2);
    return;
  }
  decoder_push_work(decoder, WORK_NEW_CLASSES);
  lua_pushvalue(L, -2);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
}

static void register_new_classes(Decoder *decoder) {
  lua_State *L = decoder->L;
  int classes = decoder_push_work(decoder, WORK_NEW_CLASSES);
  for (lua_pushnil(L); lua_next(L, classes); lua_pop(L, 1)) {
    /* A module that the definition has required may have registered the real one. */
    if (class_push_own(L, decoder->context, lua_tostring(L, -2))) {
      lua_pop(L, 1);
      continue;
    }
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    class_register(L, decoder->context);
  }
  lua_pop(L, 1);
}

/* A value that the receiver makes, or finds, from a name. */
typedef struct {
  Context *context;
  Tag tag;
  const char *name;
  size_t length;
  void *object, *payload;
} Named;

static void push_named_value(lua_State *L, const Named *named) {
  if (named->tag == TAG_BUILTIN)
    builtin_resolve(L, named->context, named->name, named->length);
  else if (named->tag == TAG_CLASS)
    push_class(L, named->context, named->name, named->object);
  else if (named->tag == TAG_FOREIGN)
    push_foreign(L, named->context, named->name, named->object);
  else
    push_by_codec(L, named->context, named->name, named->object, named->payload);
}

static int try_named_value(lua_State *L) { return push_named_value(L, lua_touserdata(L, 1)), 1; }

static void push_by_name(Decoder *decoder, Tag tag) {
  lua_State *L = decoder->L;
  Named named = {decoder->context, tag, NULL, 0, NULL, NULL};
  named.name = get_name(decoder, &named.length);
  if (tag != TAG_BUILTIN) named.object = get_object(decoder);
  if (tag == TAG_CODEC) named.payload = get_object(decoder);
  if (!decoder->is_lenient) {
    push_named_value(L, &named);
    return;
  }
  lua_pushcfunction(L, try_named_value);
  lua_pushlightuserdata(L, &named);
  if (context_try(L, decoder->context, 1, 1)) return;
  if (!error_is(L, decoder->context, -1, "transfer")) lua_error(L);
  decoder_fail(decoder);
}

static void push_rare_value(Decoder *decoder, Tag tag) {
  lua_State *L = decoder->L;
  Context *context = decoder->context;
  lua_Integer identity;
  void *pointer;
  switch (tag) {
  case TAG_POINTER:
    get_bytes(decoder, &pointer, sizeof pointer);
    lua_pushlightuserdata(L, pointer);
    break;
  case TAG_BLOB: text_push(L, context, get_object(decoder)); break;
  case TAG_FROZEN:
    get_bytes(decoder, &pointer, sizeof pointer);
    get_object(decoder);
    proxy_push(L, context, pointer);
    break;
  case TAG_KEEP:
    push_value(decoder);
    decoder_keep(decoder);
    break;
  case TAG_PROJECTION:
    environment_push_projection(L);
    decoder_keep(decoder);
    break;
  case TAG_OWNED: push_owned(decoder); break;
  case TAG_RETURNING: push_returning(decoder); break;
  case TAG_SPARE: push_spare(decoder, get_number(decoder)); break;
  case TAG_REFUSED: push_refusal_error(decoder); break;
  case TAG_ERROR:
    get_bytes(decoder, &identity, sizeof identity);
    push_value(decoder);
    error_adopt(L, context, identity);
    break;
  case TAG_ERROR_METATABLE: error_push_metatable(L, context); break;
  case TAG_HANDLE: handle_push(L, context, get_object(decoder)); break;
  case TAG_OWN_LOCAL:
    get_bytes(decoder, &pointer, sizeof pointer);
    handle_push(L, context, pointer);
    break;
  case TAG_POOL: handle_push(L, context, ((Lease *)get_object(decoder))->pool); break;
  case TAG_INLINE_CLASS: push_inline_class(decoder); break;
  case TAG_FIRST_RESULTS: push_first_results(decoder); break;
  default: push_by_name(decoder, tag);
  }
}

static void push_any_value(Decoder *decoder, Tag tag) {
  lua_State *L = decoder->L;
  lua_Integer integer;
  size_t length;
  const char *bytes;
  switch (tag) {
  case TAG_NIL: lua_pushnil(L); break;
  case TAG_FALSE:
  case TAG_TRUE: lua_pushboolean(L, tag == TAG_TRUE); break;
  case TAG_INTEGER:
    get_bytes(decoder, &integer, sizeof integer);
    lua_pushinteger(L, integer);
    break;
  case TAG_STRING:
    bytes = get_string(decoder, &length);
    lua_pushlstring(L, bytes, length);
    break;
  case TAG_TABLE: push_table(decoder); break;
  case TAG_GLOBALS: lua_pushglobaltable(L); break;
  case TAG_FUNCTION: push_closure(decoder); break;
  case TAG_BARE_FUNCTION: code_push_bare_closure(L, decoder->context, get_object(decoder)); break;
  default: push_rare_value(decoder, tag);
  }
}

static bool skip(Decoder *decoder, Tag tag) {
  bool found = *decoder->at == tag;
  decoder->at += found;
  return found;
}

/* Pops a metatable, and sets the metatable on the table below. */
static void set_metatable(Decoder *decoder) {
  lua_State *L = decoder->L;
  if (!lua_istable(L, -1)) {
    lua_pushliteral(L, "a metatable");
    lua_pushliteral(L, "in the receiving state, its name stands for something that is no table");
    error_raise_transfer(L, decoder->context);
  }
  lua_setmetatable(L, -2);
}

static void fill_table(Decoder *decoder) {
  lua_State *L = decoder->L;
  for (lua_Integer index = 1; !skip(decoder, TAG_END); index++) {
    push_value(decoder);
    lua_rawseti(L, -2, index);
  }
  uint32_t place = 0;
  for (uint32_t shaped = *decoder->at++; place < shaped; place++) {
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): an earlier table has set these places */
    slots_push(L, &decoder->slots, decoder->shape[place]);
    push_value(decoder);
    lua_rawset(L, -3);
  }
  for (; !skip(decoder, TAG_END); place++) {
    if (place < SHAPE_KEYS && !decoder->is_in_spares && skip(decoder, TAG_SLOT))
      slots_push(L, &decoder->slots, decoder->shape[place] = get_number(decoder));
    else
      push_value(decoder);
    push_value(decoder);
    lua_rawset(L, -3);
  }
  if (skip(decoder, TAG_NIL)) return;
  push_value(decoder);
  set_metatable(decoder);
}

static void fill_function(Decoder *decoder) {
  lua_State *L = decoder->L;
  for (int i = 1, upvalues = *decoder->at++; i <= upvalues; i++) {
    if (skip(decoder, TAG_SHARED_UPVALUE)) {
      slots_push(L, &decoder->slots, get_number(decoder));
      lua_upvaluejoin(L, -2, i, -1, *decoder->at++);
      lua_pop(L, 1);
    } else if (skip(decoder, TAG_SPARE_CELL)) {
      set_spare_upvalue(decoder, i);
    } else {
      push_value(decoder);
      lua_setupvalue(L, -2, i);
    }
  }
}

/* These records start with a table, which is popped afterwards. */
static void apply_to_table(Decoder *decoder, Record record) {
  lua_State *L = decoder->L;
  int top = lua_gettop(L);
  push_value(decoder);
  if (record == RECORD_RULE) environment_push_rules(L, -1);
  push_value(decoder);
  if (record == RECORD_METATABLE) {
    set_metatable(decoder);
  } else {
    push_value(decoder);
    lua_rawset(L, -3);
  }
  lua_settop(L, top);
}

static inline bool apply_record(Decoder *decoder) {
  Record record = *decoder->at++;
  if (record == RECORD_TABLE || record == RECORD_FUNCTION) {
    uint32_t slot = get_number(decoder);
    if (decoder->is_in_spares && slot >= decoder->trailer.first_spare_slot)
      push_spare(decoder, slot);
    else
      slots_push(decoder->L, &decoder->slots, slot);
    (record == RECORD_TABLE ? fill_table : fill_function)(decoder);
    lua_pop(decoder->L, 1);
  } else if (record == RECORD_ORIGIN) {
    apply_origin(decoder);
  } else if (record == RECORD_JOIN) {
    apply_join(decoder);
  } else if (record == RECORD_CHANGE) {
    apply_change(decoder);
  } else if (record != RECORD_END) {
    apply_to_table(decoder, record);
  }
  return record != RECORD_END;
}

bool decoder_apply_record(Decoder *decoder) { return apply_record(decoder); }

static inline void start(Decoder *decoder, const Message *message) {
  decoder->message = message;
  decoder->at = message_bytes(message);
  decoder->object = message->objects;
  decoder->slots = (Slots){0, 0};
  decoder->is_in_spares = decoder->is_lenient = false;
}

/* Returns how many stack places the room takes. */
static int make_room(Decoder *decoder, unsigned header) {
  lua_State *L = decoder->L;
  int top = lua_gettop(L);
  int room = (int)(header & HEADER_ROOM);
  int direct = room < STACK_SLOTS ? room : STACK_SLOTS;
  decoder->memo = top + 1;
  decoder->slots.base = top + (header & HEADER_NEEDS_WORK ? 3 : 1);
  lua_settop(L, decoder->slots.base + direct - 1);
  if (room > direct) {
    int magnitude = room - direct < LARGEST_MAGNITUDE ? room - direct : LARGEST_MAGNITUDE;
    lua_createtable(L, STACK_SLOTS << magnitude, 0);
  }
  const Message *message = decoder->message;
  decoder->trailer = (Trailer){message->size, UINT32_MAX, 0};
  if (header & HEADER_HAS_SPARES)
    memcpy(&decoder->trailer, message_bytes(message) + message->size - sizeof(Trailer),
           sizeof(Trailer));
  return decoder->slots.base - top - 1 + direct + (room > direct);
}

/* What a message is to its receiver. */
typedef struct {
  int most;        /* if there are more values, only these are decoded, and no table is filled */
  bool has_effect; /* its changes are applied */
  Arriving *owner; /* the task for which they are applied, or NULL if they are to last */
  Arriving *task;  /* the task whose function and arguments the values are, or NULL */
} Reception;

static void apply_records(Decoder *decoder, unsigned header, int count,
                          const Reception *reception) {
  const unsigned char *end = message_bytes(decoder->message) + decoder->trailer.records_end;
  while (decoder->at < end) apply_record(decoder);
  if (!(header & HEADER_NEEDS_WORK) || lua_isnil(decoder->L, decoder->memo + 1)) return;
  decoder_finish_work(decoder);
  if (decoder->is_lenient) decoder_push_changes(decoder, count);
  register_new_classes(decoder);
  if (!decoder->is_lenient) return;
  reception->has_effect ? overlay_add(decoder->L, decoder->context, reception->owner)
                        : lua_pop(decoder->L, 1);
}

static inline int decode_values(lua_State *L, Context *context, const Message *message,
                                const Reception *reception) {
  STACK_MARK(L);
  Decoder decoder;
  start(&decoder, message);
  unsigned header = *decoder.at++;
  int total = (int)get_number(&decoder);
  int count = total < reception->most ? total : reception->most;
  context_check_open(L, context);
  luaL_checkstack(L, count + WORKING_ROOM, "too many values to receive");
  decoder.L = L;
  decoder.context = context;
  decoder.task = reception->task;
  decoder.task_serial = reception->task ? reception->task->serial : 0;
  int height = header ? make_room(&decoder, header) : 0;
  for (int i = 0; i < count; i++) push_value(&decoder);
  if (height > 0) {
    if (count == total) apply_records(&decoder, header, count, reception);
    for (int i = -count; i < 0; i++) lua_copy(L, i, i - height);
    lua_pop(L, height);
  }
  ASSERT_PUSHED(L, count);
  return count;
}

int decode(lua_State *L, Context *context, const Message *message) {
  return message ? decode_values(L, context, message, &(Reception){.most = INT_MAX}) : 0;
}

int decode_task(lua_State *L, Context *context, const Message *message, Arriving *task,
                bool is_periodic) {
  task->serial = is_periodic || context->is_host ? 0 : ++context->last_task_serial;
  bool has_effect = task == context->arriving && context_takes_changes(context);
  return decode_values(L, context, message, &(Reception){INT_MAX, has_effect, task, task});
}

int decode_with_changes(lua_State *L, Context *context, const Message *message, Arriving *task) {
  return decode_values(L, context, message,
                       &(Reception){INT_MAX, context_takes_changes(context), .owner = task});
}

/* Takes the context, the message or NULL, and how many values to decode at most. */
static int decode_call(lua_State *L) {
  const Message *message = lua_touserdata(L, 2);
  Reception reception = {.most = (int)lua_tointeger(L, 3)};
  return message ? decode_values(L, lua_touserdata(L, 1), message, &reception) : 0;
}

void decoder_prepare_call(lua_State *L, Context *context, const Message *message, int most) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushcfunction(L, decode_call);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)message);
  lua_pushinteger(L, most);
  ASSERT_PUSHED(L, 4);
}

int decode_nested(lua_State *L, Context *context, const Message *message) {
  int top = lua_gettop(L);
  decoder_prepare_call(L, context, message, INT_MAX);
  lua_call(L, 3, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  return lua_gettop(L) - top;
}

static const char *get_text(Decoder *decoder, size_t *length) {
  skip(decoder, TAG_KEEP);
  if (skip(decoder, TAG_STRING)) return get_string(decoder, length);
  if (!skip(decoder, TAG_BLOB)) return NULL;
  const Blob *blob = get_object(decoder);
  *length = blob->size;
  return blob->bytes;
}

/* Starts at the first value, and returns how many there are. */
static uint32_t start_peeking(Decoder *decoder, const Message *message) {
  start(decoder, message);
  decoder->at++;
  return get_number(decoder);
}

const char *decode_text(const Message *message, size_t *length) {
  Decoder decoder;
  return message && start_peeking(&decoder, message) > 0 ? get_text(&decoder, length) : NULL;
}

const char *decode_traceback(const Message *failure, size_t *length) {
  Decoder decoder;
  bool has_two = failure && start_peeking(&decoder, failure) > FAILURE_TRACEBACK;
  return has_two && get_text(&decoder, length) ? get_text(&decoder, length) : NULL;
}

const char *decode_excuse(const Message *message, size_t *length) {
  Decoder decoder;
  return start_peeking(&decoder, message) == 2 && skip(&decoder, TAG_NIL)
             ? get_text(&decoder, length)
             : NULL;
}

#include "values/decode.h"

#include <limits.h>
#include <string.h>

#include "state/error.h"
#include "state/handle.h"
#include "state/proxy.h"
#include "values/bytecode.h"
#include "values/classes.h"
#include "values/code.h"
#include "values/format.h"
#include "values/modules.h"
#include "values/name.h"
#include "values/overlay.h"
#include "values/owners.h"
#include "values/place.h"

/* ---- The decoder ---- */

/*
 * The walk over a message is recursive, because a spare holds further values, and a class's
 * definition or an allOf's result holds a message.
 */

/* The tables that a decoder makes on demand. */
typedef enum {
  WORK_NEW_CLASSES = 1, /* a registered name -> the class that a definition has brought */
  WORK_ARRIVALS,        /* a list of each copy that can come home, and where its lineage lies */
  DECODER_WORK_PARTS,   /* a part's key -> its value */
  WORK_UNFILLED,        /* a list of the offset and the object at which a part's records start */
  WORK_CELLS,    /* a spare's upvalue -> a function with the upvalue; negated -> its number */
  WORK_MISMATCH, /* at 1, why the last spare was needed */
  DECODER_WORK_CHANGES, /* a list of the changes (place.h) */
  WORK_FAULTS /* an error that stands for a value which has not arrived -> whether in a spare */
} DecoderWork;

typedef struct {
  lua_State *L;
  Context *context;
  const Message *message;
  const unsigned char *at;
  Object *const *object;
  Slots slots;
  /*
   * With HEADER_NEEDS_WORK, the stack index of two tables, each nil until needed. The first table
   * has the modules that failed to load, by name, and the copies that stand for names, by the
   * Name's address. The second holds the Work tables.
   */
  int memo;
  int base; /* the stack index of the table of its base's slots, or 0 */
  Trailer trailer;
  Arriving *task;       /* NULL unless the message is a task that is about to run */
  uint64_t task_serial; /* 0 unless the message is a task that a worker is about to run */
  bool is_in_spares;
  bool is_lenient; /* the changes have begun, and a value that fails there must not fail the task */
  uint32_t shape[SHAPE_KEYS]; /* the slots of the keys; see format.h */
  uint32_t part_slot;         /* the slot of the part that is being decoded */
} Decoder;

static inline void get_bytes(Decoder *decoder, void *bytes, size_t size) {
  memcpy(bytes, decoder->at, size);
  decoder->at += size;
}

static inline uint32_t get_number(Decoder *decoder) {
  uint32_t number = *decoder->at++;
  if (number == WIDE_NUMBER) get_bytes(decoder, &number, sizeof number);
  return number;
}

static inline const char *get_string(Decoder *decoder, size_t *length) {
  *length = get_number(decoder);
  decoder->at += *length;
  return (const char *)decoder->at - *length;
}

static inline const char *get_name(Decoder *decoder, size_t *length) {
  const char *name = get_string(decoder, length);
  decoder->at++;
  return name;
}

static inline void *get_object(Decoder *decoder) { return *decoder->object++; }

/* Gives the value on top the next slot. Within spares, no value gets a slot. */
static inline void decoder_keep(Decoder *decoder) {
  if (!decoder->is_in_spares) slots_add(decoder->L, &decoder->slots);
}

/* Pushes a Work table, and returns the table's stack index. */
static inline int decoder_push_work(Decoder *decoder, DecoderWork work) {
  return work_push(decoder->L, decoder->memo + 1, (int)work);
}

/* ---- Values ---- */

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

/* The ways back into the walk, for the sections below. */
static void decoder_push_value(Decoder *decoder) { push_value(decoder); }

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

static void push_foreign(lua_State *L, Context *context, const char *name, const Foreign *foreign);

static void push_by_codec(lua_State *L, Context *context, const char *name, const Object *codec,
                          BoxedMessage *payload);

static void push_class(lua_State *L, Context *context, const char *name, const Object *definition);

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

static void decoder_fail(Decoder *decoder);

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

static void push_refusal_error(Decoder *decoder);

static void push_spare(Decoder *decoder, uint32_t slot);

static void push_returning(Decoder *decoder);

static void push_owned(Decoder *decoder);

static void push_first_results(Decoder *decoder);

static void push_from_base(Decoder *decoder);

static void push_own_promise(lua_State *L, Context *context, Object *weak, Tag tag) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Promise *promise = handle_fill(L, box, promise_from_weak_reference(weak));
  handle_push(L, context, tag == TAG_OWN_PROMISE ? (void *)promise : promise->future);
  lua_remove(L, -2);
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
  case TAG_IN_BASE: push_from_base(decoder); break;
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
  case TAG_OWN_PROMISE:
  case TAG_OWN_FUTURE: push_own_promise(L, context, get_object(decoder), tag); break;
  case TAG_HOLDER:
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

static void set_spare_upvalue(Decoder *decoder, int number);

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

static void apply_join(Decoder *decoder);

static void apply_origin(Decoder *decoder);

static void apply_change(Decoder *decoder);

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

static bool decoder_apply_record(Decoder *decoder) { return apply_record(decoder); }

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
  int base;        /* see Decoder.base */
  bool is_base;    /* the table of its slots is one more value */
} Reception;

static void decoder_finish_work(Decoder *decoder);

static void decoder_push_changes(Decoder *decoder, int count);

static void push_as_base(Decoder *decoder);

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
  decoder.base = reception->base;
  decoder.task = reception->task;
  decoder.task_serial = reception->task ? reception->task->serial : 0;
  int height = header ? make_room(&decoder, header) : 0;
  for (int i = 0; i < count; i++) push_value(&decoder);
  if (height > 0 && count == total) apply_records(&decoder, header, count, reception);
  if (reception->is_base) push_as_base(&decoder);
  count += reception->is_base;
  if (height > 0) {
    for (int i = -count; i < 0; i++) lua_copy(L, i, i - height);
    lua_pop(L, height);
  }
  ASSERT_PUSHED(L, count);
  return count;
}

int decode(lua_State *L, Context *context, const Message *message) {
  return message ? decode_values(L, context, message, &(Reception){.most = INT_MAX}) : 0;
}

static Reception reception_of(const Context *context, Arriving *task) {
  bool has_effect = task == transfer_of(context)->arriving && transfer_takes_changes(context);
  return (Reception){INT_MAX, has_effect, task, .task = task};
}

int decode_task(lua_State *L, Context *context, const Message *message, Arriving *task,
                TaskValues kind) {
  Reception reception = reception_of(context, task);
  reception.is_base = kind == VALUES_BASE;
  task->serial =
      kind == VALUES_PERIODIC || context->is_host ? 0 : ++transfer_of(context)->last_task_serial;
  return decode_values(L, context, message, &reception);
}

int decode_extension(lua_State *L, Context *context, const Message *message, Arriving *task,
                     int base) {
  Reception reception = reception_of(context, task);
  reception.base = base;
  return decode_values(L, context, message, &reception);
}

int decode_with_changes(lua_State *L, Context *context, const Message *message, Arriving *task) {
  return decode_values(L, context, message,
                       &(Reception){INT_MAX, transfer_takes_changes(context), .owner = task});
}

/* Takes the context, the message or NULL, and how many values to decode at most. */
static int decode_call(lua_State *L) {
  const Message *message = lua_touserdata(L, 2);
  Reception reception = {.most = (int)lua_tointeger(L, 3)};
  return message ? decode_values(L, lua_touserdata(L, 1), message, &reception) : 0;
}

/* Pushes a function that decodes at most `most` values, and the function's three arguments. */
static void decoder_prepare_call(lua_State *L, Context *context, const Message *message, int most) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushcfunction(L, decode_call);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)message);
  lua_pushinteger(L, most);
  ASSERT_PUSHED(L, 4);
}

/* Like `decode`, for a message within a message. Goes through a Lua call, so Lua limits depth. */
static int decode_nested(lua_State *L, Context *context, const Message *message) {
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

bool decode_is_plain(const Message *message) {
  const unsigned char *bytes = message_bytes(message);
  return message->size > 2 && bytes[1] == 1 && bytes[2] <= TAG_STRING;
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

/* ---- Changes ---- */

/*
 * A value of a change may fail to arrive, as does a module that does not load here. That is no
 * failure of the task, which may never read the value. So the error takes the value's place for
 * now, and each change that turns out to reach such an error is then refused.
 */

static void apply_change(Decoder *decoder) {
  lua_State *L = decoder->L;
  int count = (int)get_number(decoder);
  int changes = decoder_push_work(decoder, DECODER_WORK_CHANGES);
  decoder->is_lenient = true;
  lua_createtable(L, count, 0);
  for (int field = 1; field <= count; field++) {
    decoder_push_value(decoder);
    lua_rawseti(L, changes + 1, field);
  }
  shape_append(L, changes);
  lua_pop(L, 1);
}

/* Raises the error on top; or, if the decoder is lenient, lets the error stand for a value. */
static void decoder_fail(Decoder *decoder) {
  lua_State *L = decoder->L;
  if (!decoder->is_lenient) lua_error(L);
  int faults = decoder_push_work(decoder, WORK_FAULTS);
  lua_pushboolean(L, decoder->is_in_spares);
  place_set(L, faults, faults - 1);
  lua_pop(L, 1);
}

typedef struct {
  const Context *context;
  int faults;
} FaultSearch;

static WalkStep stop_at_fault(lua_State *L, void *argument) {
  const FaultSearch *search = argument;
  place_push(L, search->faults, lua_gettop(L));
  bool is_fault = !lua_isnil(L, -1);
  lua_pop(L, 1);
  return is_fault ? WALK_STOP : origin_is_part_of_copy(L, search->context) ? WALK_INTO : WALK_PAST;
}

/* If the value at the index reaches an error that stands for a value, that error is then on top. */
static bool finds_fault(lua_State *L, FaultSearch *search, int value) {
  lua_pushvalue(L, value);
  return !graph_walk(L, stop_at_fault, search);
}

/* With the error on top. A module's options are kept, to be reported. */
static void refuse_for_fault(lua_State *L, int change) {
  lua_getfield(L, -1, "message");
  const char *message = lua_tostring(L, -1);
  if (change_integer(L, change, CHANGE_KIND) < CHANGE_SETTINGS)
    lua_pushfstring(L, "%s has not arrived: %s", change_push_text(L, change, 0), message);
  change_refuse(L, change);
}

static bool has_fault_in_spare(lua_State *L, int faults) {
  bool is_found = false;
  for (lua_pushnil(L); lua_next(L, faults); lua_pop(L, 1)) is_found |= lua_toboolean(L, -1);
  return is_found;
}

/*
 * With the message's `count` values on top. Pushes the changes, refused where a value has failed.
 * The task's own values reach no value of a change, but they may share a spare with it.
 */
static void decoder_push_changes(Decoder *decoder, int count) {
  lua_State *L = decoder->L;
  int changes = decoder_push_work(decoder, DECODER_WORK_CHANGES);
  FaultSearch search = {decoder->context, decoder_push_work(decoder, WORK_FAULTS)};
  int change = search.faults + 1;
  bool has_faults = !shape_is_empty(L, search.faults);
  if (has_faults && has_fault_in_spare(L, search.faults))
    for (int value = changes - count; value < changes; value++, lua_settop(L, search.faults))
      if (finds_fault(L, &search, value)) lua_error(L);
  for (lua_Integer i = 1; has_faults && lua_rawgeti(L, changes, i) != LUA_TNIL; i++) {
    if (finds_fault(L, &search, change)) refuse_for_fault(L, change);
    lua_settop(L, search.faults);
  }
  lua_settop(L, changes);
}

/* In the table of a base's slots: its WORK_FAULTS, if there were any. */
#define BASE_FAULTS "faults"

static void push_as_base(Decoder *decoder) {
  lua_State *L = decoder->L;
  slots_push_all(L, &decoder->slots);
  if (!decoder->is_lenient) return;
  if (shape_is_empty(L, decoder_push_work(decoder, WORK_FAULTS)))
    lua_pop(L, 1);
  else
    lua_setfield(L, -2, BASE_FAULTS);
}

/* The value may be one that only the base's changes have needed, and that has not arrived whole. */
static void push_from_base(Decoder *decoder) {
  lua_State *L = decoder->L;
  int value = lua_gettop(L) + 1;
  lua_rawgeti(L, decoder->base, slot_key(get_number(decoder)));
  bool is_faulty = lua_getfield(L, decoder->base, BASE_FAULTS) != LUA_TNIL &&
                   finds_fault(L, &(FaultSearch){decoder->context, value + 1}, value);
  if (is_faulty) lua_replace(L, value);
  lua_settop(L, value);
  if (is_faulty) decoder_fail(decoder);
}

/* ---- Classes and userdata ---- */

/* Userdata cross by a codec, or as a host's type. */

static void refuse_class(lua_State *L, Context *context, const char *name, const char *reason) {
  lua_pushfstring(L, "class '%s'", name);
  lua_pushstring(L, reason);
  error_raise_transfer(L, context);
}

/* Pushes a definition's values. A definition that could not be encoded holds nil and the reason. */
static void push_definition(lua_State *L, Context *context, const char *name,
                            const Object *definition) {
  int count = decode_nested(L, context, message_in((BoxedMessage *)definition));
  if (lua_isnil(L, -count))
    refuse_class(L, context, name,
                 lua_pushfstring(L, "the receiving state has not registered it, and %s",
                                 lua_tostring(L, -1)));
}

/* Each of these pushes this state's value for the named class or userdata, or raises. */
static void push_class(lua_State *L, Context *context, const char *name, const Object *definition) {
  STACK_MARK(L);
  if (!class_push_own(L, context, name)) {
    push_definition(L, context, name, definition);
    if (class_push_own(L, context, name)) lua_replace(L, -2);
  }
  ASSERT_PUSHED(L, 1);
}

/* With the codec's two functions below the object that the codec has just made. */
static void adopt_codec(lua_State *L, Context *context, const char *name) {
  lua_pushstring(L, name);
  if (!lua_getmetatable(L, -2)) lua_pushnil(L);
  class_register(L, context);
  lua_rotate(L, -4, 2);
  lua_rawseti(L, -3, CLASS_DECODE);
  lua_rawseti(L, -2, CLASS_ENCODE);
  lua_pop(L, 1);
}

static void push_by_codec(lua_State *L, Context *context, const char *name, const Object *codec,
                          BoxedMessage *payload) {
  STACK_MARK(L);
  bool is_new = !class_push_field(L, context, name, CLASS_DECODE);
  if (is_new) {
    push_definition(L, context, name, codec);
    lua_pushvalue(L, -1);
  }
  if (!context_try(L, context, decode_nested(L, context, message_in(payload)), 1))
    refuse_class(L, context, name,
                 lua_pushfstring(L, "its decode raised: %s", luaL_tolstring(L, -1, NULL)));
  if (lua_isnil(L, -1)) refuse_class(L, context, name, "its decode returned nil");
  if (is_new) adopt_codec(L, context, name);
  ASSERT_PUSHED(L, 1);
}

static void push_foreign(lua_State *L, Context *context, const char *name, const Foreign *foreign) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (luaL_getmetatable(L, name) != LUA_TTABLE)
    refuse_class(
        L, context, name,
        "the receiving state has no metatable of that name; make it in the host's open_state");
  if (foreign->bytes) {
    memcpy(lua_newuserdatauv(L, foreign->bytes->size, 0), foreign->bytes->bytes,
           foreign->bytes->size);
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
    ASSERT_PUSHED(L, 1);
  } else {
    lua_pop(L, 1);
    foreign->type.unpack(L, foreign->packed);
  }
}

/* ---- Names and spares ---- */

/*
 * A named value may be the receiver's own. If the receiver lacks the value, its spare is decoded.
 */

static PartEntry part_at(const Decoder *decoder, uint32_t place) {
  const unsigned char *end = message_bytes(decoder->message) + decoder->message->size;
  PartEntry entry;
  memcpy(&entry, end - sizeof(Trailer) - (decoder->trailer.part_count - place) * sizeof entry,
         sizeof entry);
  return entry;
}

/* The place of the first part whose key is not below that key. */
static uint32_t find_part(const Decoder *decoder, uint32_t key) {
  uint32_t low = 0;
  for (uint32_t high = decoder->trailer.part_count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (part_at(decoder, middle).key < key)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static Decoder decoder_at(const Decoder *decoder, uint32_t offset, uint32_t object) {
  Decoder part = *decoder;
  part.at = message_bytes(decoder->message) + offset;
  part.object = decoder->message->objects + object;
  part.is_in_spares = true;
  return part;
}

static void append_integer(lua_State *L, int list, ptrdiff_t integer) {
  lua_pushinteger(L, integer);
  lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
}

/* A part's value is made at once, and filled later, so that depth needs no recursion. */
static void push_part(Decoder *decoder, uint32_t key) {
  lua_State *L = decoder->L;
  int parts = decoder_push_work(decoder, DECODER_WORK_PARTS);
  if (lua_rawgeti(L, parts, key) == LUA_TNIL) {
    PartEntry entry = part_at(decoder, find_part(decoder, key));
    Decoder part = decoder_at(decoder, entry.offset, entry.object);
    part.part_slot = key / 2;
    decoder_push_value(&part);
    lua_copy(L, -1, -2);
    lua_rawseti(L, parts, key);
    int unfilled = decoder_push_work(decoder, WORK_UNFILLED);
    append_integer(L, unfilled, part.at - message_bytes(decoder->message));
    append_integer(L, unfilled, part.object - decoder->message->objects);
    lua_pop(L, 1);
  }
  lua_replace(L, parts);
}

static void push_spare(Decoder *decoder, uint32_t slot) { push_part(decoder, 2 * slot); }

static void push_spare_copy(Decoder *decoder) {
  push_part(decoder, 2 * (decoder->is_in_spares ? decoder->part_slot : decoder->slots.count) + 1);
}

/* Replaces all from the index on with an error, made from the path and the reason on top. */
static void fail_at(Decoder *decoder, int index) {
  error_push_transfer(decoder->L, decoder->context);
  lua_replace(decoder->L, index);
  lua_settop(decoder->L, index);
  decoder_fail(decoder);
}

/* With the reason on top. */
static const char *remedy_for(const Name *name, const char *reason) {
  if (!name->pattern_size)
    return "\nA module is never copied: make it load there, or send the functions and data that "
           "the task needs in its place";
  return name->is_c_function && !strstr(reason, "Executors.shareModule")
             ? "; it cannot be copied, so make it inside the task, or once for each worker with "
               "Executors.newThreadLocal. If the host has it built in, see Executors.shareModule"
             : "; it cannot be copied, so make it inside the task, or once for each worker with "
               "Executors.newThreadLocal";
}

/* With the reason on top. */
static void refuse_name(Decoder *decoder, const Name *name) {
  lua_State *L = decoder->L;
  const char *reason = lua_tostring(L, -1);
  name_push_text(L, name);
  lua_pushfstring(L, "%s%s", reason, remedy_for(name, reason));
  fail_at(decoder, lua_gettop(L) - 2);
}

static bool push_earlier_copy(const Decoder *decoder, const Name *name) {
  if (lua_isnil(decoder->L, decoder->memo)) return false;
  if (lua_rawgetp(decoder->L, decoder->memo, name) != LUA_TNIL) return true;
  lua_pop(decoder->L, 1);
  return false;
}

/* Each function below is called just after its tag or record has been read. */
static void push_owned(Decoder *decoder) {
  lua_State *L = decoder->L;
  bool has_spare = *decoder->at++;
  Name *name = get_object(decoder);
  if (push_earlier_copy(decoder, name) || name_resolve(L, decoder->context, name, decoder->memo))
    return;
  if (!has_spare) {
    refuse_name(decoder, name);
    return;
  }
  if (lua_isnil(L, decoder->memo)) {
    lua_newtable(L);
    lua_replace(L, decoder->memo);
  }
  decoder_push_work(decoder, WORK_MISMATCH);
  const char *reason = lua_tostring(L, -2);
  lua_pushfstring(L, "%s had to be copied, because %s", name_push_text(L, name), reason);
  lua_rawseti(L, -3, 1);
  lua_pop(L, 3);
  push_spare_copy(decoder);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, decoder->memo, name);
}

static Lineage get_lineage(Decoder *decoder) {
  Lineage lineage = {.count = *decoder->at++};
  get_bytes(decoder, lineage.identifiers, lineage.count * sizeof(lua_Integer));
  return lineage;
}

/* A task must get the value as its sender has it, so it takes no ancestor that has changed here. */
static bool push_ancestor(Decoder *decoder) {
  lua_State *L = decoder->L;
  Lineage lineage = get_lineage(decoder);
  if (!decoder->task_serial && origin_push_task_copy(L, decoder->context, &lineage)) return true;
  if (!origin_push(L, decoder->context, &lineage)) return false;
  if (!decoder->task_serial || origin_is_as_sent(L, decoder->context)) return true;
  lua_pop(L, 1);
  return false;
}

static void push_returning(Decoder *decoder) {
  if (!push_ancestor(decoder)) push_spare_copy(decoder);
  decoder_keep(decoder);
}

/* The copy may not be filled yet. */
static void apply_origin(Decoder *decoder) {
  lua_State *L = decoder->L;
  int arrivals = decoder_push_work(decoder, WORK_ARRIVALS);
  decoder_push_value(decoder);
  lua_rawseti(L, arrivals, (lua_Integer)lua_rawlen(L, arrivals) + 1);
  append_integer(L, arrivals, decoder->at - message_bytes(decoder->message));
  get_lineage(decoder);
  lua_pop(L, 1);
}

static void apply_join(Decoder *decoder) {
  lua_State *L = decoder->L;
  slots_push(L, &decoder->slots, get_number(decoder));
  int number = *decoder->at++;
  int ancestor_number = *decoder->at++;
  if (push_ancestor(decoder)) {
    lua_upvaluejoin(L, -2, number, -1, ancestor_number);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

static void push_refusal_error(Decoder *decoder) {
  lua_State *L = decoder->L;
  size_t length;
  const char *path = get_name(decoder, &length);
  const char *reason = get_name(decoder, &length);
  lua_rawgeti(L, decoder_push_work(decoder, WORK_MISMATCH), 1);
  const char *mismatch = lua_tostring(L, -1);
  lua_pushstring(L, path);
  lua_pushfstring(L, mismatch ? "%s. %s" : "%s", reason, mismatch);
  fail_at(decoder, lua_gettop(L) - 3);
}

static void set_spare_upvalue(Decoder *decoder, int number) {
  lua_State *L = decoder->L;
  int function = lua_gettop(L);
  lua_Integer cell;
  get_bytes(decoder, &cell, sizeof cell);
  decoder_push_value(decoder);
  lua_setupvalue(L, function, number);
  int cells = decoder_push_work(decoder, WORK_CELLS);
  if (lua_rawgeti(L, cells, cell) != LUA_TNIL) {
    lua_rawgeti(L, cells, -cell);
    lua_upvaluejoin(L, function, number, cells + 1, (int)lua_tointeger(L, -1));
  } else {
    lua_pushvalue(L, function);
    lua_rawseti(L, cells, cell);
    lua_pushinteger(L, number);
    lua_rawseti(L, cells, -cell);
  }
  lua_settop(L, function);
}

static void apply_spare_records(Decoder part) {
  while (decoder_apply_record(&part)) continue;
}

/* Applies each weak table's entry whose parts have all been decoded. True if there was any. */
static bool apply_conditional_parts(Decoder *decoder) {
  lua_State *L = decoder->L;
  int parts = decoder_push_work(decoder, DECODER_WORK_PARTS);
  bool has_applied = false;
  for (uint32_t place = find_part(decoder, FIRST_CONDITIONAL_PART);
       place < decoder->trailer.part_count; place++, lua_settop(L, parts)) {
    PartEntry entry = part_at(decoder, place);
    Decoder part = decoder_at(decoder, entry.offset, entry.object);
    bool applies = lua_rawgeti(L, parts, entry.key) == LUA_TNIL;
    for (int conditions = *part.at++; conditions > 0; conditions--)
      applies &= lua_rawgeti(L, parts, get_number(&part)) != LUA_TNIL;
    if (!applies) continue;
    lua_pushboolean(L, has_applied = true);
    lua_rawseti(L, parts, entry.key);
    apply_spare_records(part);
  }
  lua_pop(L, 1);
  return has_applied;
}

static void fill_parts(Decoder *decoder) {
  lua_State *L = decoder->L;
  int unfilled = decoder_push_work(decoder, WORK_UNFILLED);
  lua_Integer next = 1;
  do {
    for (; next < (lua_Integer)lua_rawlen(L, unfilled); next += 2, lua_pop(L, 2)) {
      lua_rawgeti(L, unfilled, next);
      lua_rawgeti(L, unfilled, next + 1);
      apply_spare_records(
          decoder_at(decoder, (uint32_t)lua_tointeger(L, -2), (uint32_t)lua_tointeger(L, -1)));
    }
  } while (next > 1 && apply_conditional_parts(decoder));
  lua_pop(L, 1);
}

/* Fills the spares that have turned out to be needed, and notes how the copies have arrived. */
static void decoder_finish_work(Decoder *decoder) {
  lua_State *L = decoder->L;
  if (decoder->trailer.part_count) fill_parts(decoder);
  int arrivals = decoder_push_work(decoder, WORK_ARRIVALS);
  for (lua_Integer i = 1; lua_rawgeti(L, arrivals, i + 1) != LUA_TNIL; i += 2, lua_pop(L, 2)) {
    Decoder record = decoder_at(decoder, (uint32_t)lua_tointeger(L, -1), 0);
    Lineage lineage = get_lineage(&record);
    lua_rawgeti(L, arrivals, i);
    origin_note_arrival(L, decoder->context, &lineage, decoder->task_serial);
  }
  lua_pop(L, 2);
}

/* ---- Outcomes ---- */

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

/* The results of an allOf may hold the results of another, to any depth. */
static void push_first_results(Decoder *decoder) {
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
  if (status == STATUS_CANCELLED) {
    lua_pushstring(L, future_message(future));
    lua_setfield(L, -2, "message");
  }
  return 1;
}

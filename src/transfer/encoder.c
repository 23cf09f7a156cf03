/* The encoder's memory, and its two attempts. */
#include "transfer/encoder.h"

#include "transfer/error.h"
#include "transfer/handle.h"

const Roots TASK_ROOTS = {.noun = "argument", .after_function = true};
const Roots RESULT_ROOTS = {.noun = "result"};

void encoder_out_of_memory(Encoder *encoder) {
  if (encoder_may_raise(encoder)) raise_no_memory(encoder->L);
}

/* The block, enlarged; or NULL, and then the first attempt is over. */
static void *enlarge(Encoder *encoder, void *block, const void *few, size_t used, size_t size) {
  void *larger = memory_resize(block == few ? NULL : block, size);
  if (!larger) encoder_out_of_memory(encoder);
  return larger && block == few ? memcpy(larger, few, used) : larger;
}

bool encoder_grow(Encoder *encoder, size_t size) {
  size_t used = (size_t)(encoder->at - encoder->bytes);
  if (size > MESSAGE_MAX_BYTES - used) {
    encoder_refuse(encoder, -1, "one hand-over is limited to 4 GiB, apart from long strings");
    return false;
  }
  size_t capacity = used + size < MESSAGE_MAX_BYTES / 2 ? 2 * (used + size) : MESSAGE_MAX_BYTES;
  unsigned char *bytes = enlarge(encoder, encoder->bytes, encoder->few_bytes, used, capacity);
  if (!bytes) return false;
  encoder->bytes = bytes;
  encoder->at = bytes + used;
  encoder->end = bytes + capacity;
  return true;
}

void put_name(Encoder *encoder) {
  size_t length;
  const char *name = lua_tolstring(encoder->L, -1, &length);
  put_number(encoder, (uint32_t)length);
  put_bytes(encoder, name, length + 1);
}

/* There is always room for one more, so the reference is never left without an owner. */
void put_object(Encoder *encoder, void *object) {
  if (!object) {
    encoder_out_of_memory(encoder);
  } else if (encoder->gave_up) {
    object_release(object);
  } else {
    encoder->objects[encoder->object_count++] = object;
    if (encoder->object_count < encoder->object_capacity) return;
    size_t used = encoder->object_count * sizeof(Object *);
    Object **objects = enlarge(encoder, encoder->objects, encoder->few_objects, used, 2 * used);
    if (!objects) return;
    encoder->objects = objects;
    encoder->object_capacity *= 2;
  }
}

void encoder_add_slot(Encoder *encoder, uint32_t header) {
  uint32_t slot = encoder->slots.count;
  if (slot == encoder->node_capacity) {
    if (!encoder_may_raise(encoder)) return;
    size_t used = slot * sizeof(Node);
    encoder->nodes = enlarge(encoder, encoder->nodes, encoder->few_nodes, used, 4 * used);
    encoder->node_capacity *= 4;
    if (slot == STACK_SLOTS) {
      lua_createtable(encoder->L, 4 * STACK_SLOTS, 0);
      lua_replace(encoder->L, encoder->slots.base + STACK_SLOTS);
    }
  }
  encoder->nodes[slot] = (Node){header, encoder->parent};
  if (!map_add(&encoder->seen, (uintptr_t)encoder_identity(encoder->L), slot + 1))
    encoder_out_of_memory(encoder);
  slots_add(encoder->L, &encoder->slots);
}

static void begin(Encoder *encoder, bool is_protected) {
  encoder->is_protected = is_protected;
  encoder->names_are_fresh = encoder->has_slot_room = encoder->gave_up = false;
  encoder->bytes = encoder->at = encoder->few_bytes;
  encoder->end = encoder->few_bytes + sizeof encoder->few_bytes;
  encoder->objects = encoder->few_objects;
  encoder->object_capacity = sizeof encoder->few_objects / sizeof(Object *);
  encoder->object_count = encoder->weight = 0;
  encoder->nodes = encoder->few_nodes;
  encoder->node_capacity = STACK_SLOTS;
  encoder->parent = NO_PARENT;
  encoder->kept_keys = 0;
  encoder->harmless_metatable = encoder->bare_function = NULL;
  encoder->seen.size = 0;
  encoder->seen.table = NULL;
}

void encoder_free(Encoder *encoder) {
  if (encoder->bytes != encoder->few_bytes) memory_free(encoder->bytes);
  if (encoder->objects != encoder->few_objects) memory_free(encoder->objects);
  if (encoder->nodes != encoder->few_nodes) memory_free(encoder->nodes);
  if (encoder->seen.table) map_clear(&encoder->seen);
}

static Draft draft_of(const Encoder *encoder) {
  return (Draft){encoder->bytes, (size_t)(encoder->at - encoder->bytes), encoder->objects,
                 encoder->object_count, encoder->weight};
}

static void abandon(Encoder *encoder) {
  Draft draft = draft_of(encoder);
  draft_discard(&draft);
  encoder_free(encoder);
}

static int encode_protected(lua_State *L) {
  Encoder *encoder = lua_touserdata(L, 1);
  luaL_checkstack(L, WORKING_ROOM, "too many values to hand over");
  encoder->first = 2;
  put_all(encoder);
  return 0;
}

static void try_again_protected(Encoder *encoder) {
  lua_State *L = encoder->L;
  context_check_open(L, encoder->context);
  luaL_checkstack(L, encoder->count + 2, "too many values to hand over");
  lua_pushcfunction(L, encode_protected);
  lua_pushlightuserdata(L, encoder);
  for (int i = 0; i < encoder->count; i++) lua_pushvalue(L, encoder->first + i);
  begin(encoder, true);
  if (lua_pcall(L, encoder->count + 1, 0, 0) == LUA_OK) return;
  abandon(encoder);
  lua_error(L);
}

Draft encode(Encoder *encoder, lua_State *L, Context *context, int first, int count,
             const Roots *roots) {
  encoder->L = L;
  encoder->context = context;
  encoder->roots = roots;
  encoder->first = first;
  encoder->count = count;
  begin(encoder, false);
  encoder->gave_up = context->is_closed || !lua_checkstack(L, WORKING_ROOM);
  if (!encoder->gave_up) put_all(encoder);
  if (encoder->gave_up) {
    abandon(encoder);
    try_again_protected(encoder);
  }
  return draft_of(encoder);
}

Message *encode_message(lua_State *L, Context *context, int first, int count, const Roots *roots) {
  Encoder encoder;
  Draft draft = encode(&encoder, L, context, first, count, roots);
  Message *message = message_new(&draft);
  encoder_free(&encoder);
  if (!message) raise_no_memory(L);
  return message;
}

Parcel *encode_boxed(lua_State *L, Context *context, int first, int count, const Roots *roots) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  return box->object = message_parcel(encode_message(L, context, first, count, roots));
}

static int box_values(lua_State *L) {
  int count = lua_gettop(L) - 2;
  encode_boxed(L, lua_touserdata(L, count + 1), 1, count, lua_touserdata(L, count + 2));
  return 1;
}

Parcel *encode_or_excuse(lua_State *L, Context *context, int count, const Roots *roots) {
  int first = lua_gettop(L) - count + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushcfunction(L, box_values);
  lua_insert(L, first);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)roots);
  if (lua_pcall(L, count + 2, 1, 0) != LUA_OK) {
    if (!error_is(L, context, first, "transfer")) lua_error(L);
    lua_pushnil(L);
    lua_getfield(L, first, "message");
    encode_boxed(L, context, first + 1, 2, &RESULT_ROOTS);
    lua_replace(L, first);
    lua_settop(L, first);
  }
  return ((Handle *)lua_touserdata(L, first))->object;
}

Message *encode_text(const char *text) {
  static const unsigned char BYTES[] = {0, 1, TAG_BLOB};
  Object *blob = (Object *)blob_new(text, strlen(text));
  return blob ? message_new(&(Draft){BYTES, sizeof BYTES, &blob, 1, 0}) : NULL;
}

Draft encode_first_results(const TaskList *futures) {
  static const unsigned char BYTES[] = {0, 1, TAG_FIRST_RESULTS};
  for (size_t i = 0; i < futures->count; i++) object_retain(futures->tasks[i]);
  return (Draft){BYTES, sizeof BYTES, (Object *const *)futures->tasks, futures->count, 0};
}

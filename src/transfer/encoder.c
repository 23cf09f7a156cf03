/* The encoder's memory, and its two attempts. */
#include "transfer/encoder.h"

#include "context/error.h"
#include "context/handle.h"

const Roots TASK_ROOTS = {
    .noun = "argument", .called = 1, .after_function = true, .takes_search = true};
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

static void refuse_size(Encoder *encoder) {
  if (!encoder_may_raise(encoder)) return;
  lua_pushvalue(encoder->L, -1);
  encoder_push_path(encoder, encoder->parent);
  lua_pushliteral(encoder->L, "one hand-over is limited to 4 GiB, apart from long strings; send "
                              "it in pieces, or keep its numbers in a Buffer");
  error_raise_transfer(encoder->L, encoder->context);
}

bool encoder_grow(Encoder *encoder, size_t size) {
  size_t used = (size_t)(encoder->at - encoder->bytes);
  if (size > MESSAGE_MAX_BYTES - used) {
    refuse_size(encoder);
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

static void grow_nodes(Encoder *encoder) {
  uint32_t count = encoder->slots.count;
  size_t used = count * sizeof(Node);
  encoder->nodes = enlarge(encoder, encoder->nodes, encoder->few_nodes, used, 4 * used);
  encoder->node_capacity *= 4;
  if (count != STACK_SLOTS) return;
  lua_createtable(encoder->L, 4 * STACK_SLOTS, 0);
  lua_replace(encoder->L, encoder->slots.base + STACK_SLOTS);
}

void encoder_add_node(Encoder *encoder, uintptr_t key, NodeKind kind, uint32_t position) {
  bool is_candidate = kind == NODE_CANDIDATE;
  encoder->has_candidates |= is_candidate;
  if (encoder->is_in_spares && kind < NODE_PARTIAL && kind != NODE_DEFERRED) {
    Node *node = encoder->is_defining ? encoder_node(encoder) : NULL;
    if (!node) return;
    node->kind = kind;
    node->position = position;
    node->is_candidate |= is_candidate;
    return;
  }
  uint32_t slot = encoder->slots.count;
  if (slot == encoder->node_capacity) {
    if (!encoder_may_raise(encoder)) return;
    grow_nodes(encoder);
  }
  encoder->nodes[slot] = (Node){position, encoder->parent, kind, false, is_candidate, false};
  if (!map_add(&encoder->seen, key, slot + 1)) encoder_out_of_memory(encoder);
  slots_add(encoder->L, &encoder->slots);
}

/* The table of those tables lies above the slots. */
int encoder_push_work(Encoder *encoder, Work work) {
  return work_push(encoder->L, encoder->slots.base + STACK_SLOTS + 1, (int)work);
}

void encoder_append(Encoder *encoder, Work work) {
  lua_State *L = encoder->L;
  encoder_push_work(encoder, work);
  lua_insert(L, -2);
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  lua_pop(L, 1);
}

void encoder_decide(Encoder *encoder, const void *table, Decision decision) {
  if (!encoder_has_decided(encoder, table, decision) &&
      !map_add(&encoder->decisions, (uintptr_t)table + decision, 1))
    encoder_out_of_memory(encoder);
}

static void begin(Encoder *encoder, bool is_protected) {
  encoder->is_protected = is_protected;
  encoder->names_are_current = encoder->has_slot_room = encoder->gave_up = false;
  encoder->must_restart = encoder->may_require = encoder->has_classes = false;
  encoder->has_candidates = encoder->has_partials = encoder->has_weak_tables = false;
  encoder->is_in_spares = encoder->is_defining = encoder->has_returning = false;
  encoder->is_at_called_root = encoder->has_doubts = false;
  encoder->header = encoder->harmless_weakness = 0;
  encoder->bytes = encoder->at = encoder->few_bytes;
  encoder->end = encoder->few_bytes + sizeof encoder->few_bytes;
  encoder->objects = encoder->few_objects;
  encoder->object_capacity = sizeof encoder->few_objects / sizeof(Object *);
  encoder->object_count = encoder->weight = 0;
  encoder->nodes = encoder->few_nodes;
  encoder->node_capacity = STACK_SLOTS;
  encoder->parent = NO_PARENT;
  encoder->first_spare_slot = UINT32_MAX;
  encoder->kept_keys = encoder->named_count = encoder->refusals = 0;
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
  for (put_all(encoder); encoder->must_restart; put_all(encoder)) {
    abandon(encoder);
    begin(encoder, true);
  }
  return encoder->roots->is_explained;
}

static void try_again_protected(Encoder *encoder) {
  lua_State *L = encoder->L;
  context_check_open(L, encoder->context);
  luaL_checkstack(L, encoder->count + 2, "too many values to hand over");
  lua_pushcfunction(L, encode_protected);
  lua_pushlightuserdata(L, encoder);
  for (int i = 0; i < encoder->count; i++) lua_pushvalue(L, encoder->first + i);
  begin(encoder, true);
  int status = lua_pcall(L, encoder->count + 1, encoder->roots->is_explained, 0);
  map_clear(&encoder->decisions);
  if (status == LUA_OK) return;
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
  encoder->decisions.size = 0;
  encoder->decisions.table = NULL;
  begin(encoder, false);
  encoder->gave_up = context->is_closed || roots->is_explained || !lua_checkstack(L, WORKING_ROOM);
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

BoxedMessage *encode_boxed(lua_State *L, Context *context, int first, int count,
                           const Roots *roots) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  return box->object = message_box(encode_message(L, context, first, count, roots));
}

static int box_values(lua_State *L) {
  int count = lua_gettop(L) - 2;
  encode_boxed(L, lua_touserdata(L, count + 1), 1, count, lua_touserdata(L, count + 2));
  return 1;
}

BoxedMessage *encode_or_excuse(lua_State *L, Context *context, int count, const Roots *roots) {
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

#include "transfer/encoder_state.h"

#include "context/error.h"
#include "transfer/claim.h"
#include "transfer/modules.h"
#include "transfer/path.h"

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

/* There is always room for one more object, so the reference is never left without an owner. */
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

/* The table of the Work tables lies above the slots. */
int encoder_push_work(Encoder *encoder, Work work) {
  return work_push(encoder->L, encoder->slots.base + STACK_SLOTS + 1, (int)work);
}

int encoder_push_verdicts(Encoder *encoder) { return work_push(encoder->L, encoder->verdicts, 1); }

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

void put_deferred(Encoder *encoder, uintptr_t key, NodeKind kind) {
  encoder_add_node(encoder, key, kind, 0);
  put_if_seen(encoder, key);
}

void encoder_begin_part(Encoder *encoder, uint32_t key) {
  lua_State *L = encoder->L;
  PartEntry entry = {key, (uint32_t)(encoder->at - encoder->bytes),
                     (uint32_t)encoder->object_count};
  lua_pushlstring(L, (const char *)&entry, sizeof entry);
  encoder_append(encoder, WORK_PARTS);
}

void encoder_begin_conditional_part(Encoder *encoder, const uint32_t *slots, int count) {
  encoder_begin_part(encoder, FIRST_CONDITIONAL_PART);
  put_byte(encoder, (unsigned)count);
  for (int i = 0; i < count; i++) put_number(encoder, slots[i]);
}

bool encoder_update_names(Encoder *encoder) {
  if (encoder->names_are_current) return true;
  Context *context = encoder->context;
  if (!claims_are_current(context) || !modules_are_indexed(encoder->L, context)) {
    if (!encoder_may_raise(encoder)) return false;
    claims_update(encoder->L, context);
  }
  return encoder->names_are_current = true;
}

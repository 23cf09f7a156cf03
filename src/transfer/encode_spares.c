#include "transfer/encode_spares.h"

#include "transfer/baseline.h"
#include "transfer/encode_origins.h"
#include "transfer/encode_walk.h"
#include "transfer/graph.h"
#include "transfer/owners.h"
#include "transfer/refusal.h"

/*
 * Whether the table on top is a module's, or an upvalue of a module's function, and is too large.
 */
static bool is_bulk(const Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  uint32_t parent = encoder->nodes[slot].parent;
  int table = lua_gettop(L);
  if (!lua_istable(L, table) || encoder->roots->has_module_spares) return false;
  bool is_private = encoder->nodes[slot].is_candidate && owners_has(L, encoder->context, table);
  if (!is_private && parent != NO_PARENT && encoder->nodes[parent].kind == NODE_FUNCTION) {
    slots_push(L, &encoder->slots, parent);
    is_private = encoder->nodes[parent].is_candidate && owners_has(L, encoder->context, -1);
    lua_pop(L, 1);
  }
  return is_private && !graph_is_small(L, encoder->context, table, MOST_PRIVATE_ENTRIES);
}

static void refuse_bulk(Encoder *encoder) {
  encoder_refuse(encoder, -1,
                 "it is a module's private data, and too large to take along as a spare; let the "
                 "receiving state load the same version of that module");
}

static void put_first_value(Encoder *encoder, uint32_t slot, bool is_copy) {
  NodeKind kind = encoder->nodes[slot].kind;
  if (kind == NODE_PROJECTION) {
    put_byte(encoder, TAG_PROJECTION);
  } else if (kind == NODE_PARTIAL) {
    put_empty_table(encoder);
  } else {
    size_t start = (size_t)(encoder->at - encoder->bytes);
    (is_copy ? put_copy : put_unseen)(encoder);
    if (encoder->nodes[slot].kind != NODE_TABLE || !is_bulk(encoder, slot)) return;
    encoder->at = encoder->bytes + start;
    encoder->nodes[slot].kind = NODE_LEAF;
    refuse_bulk(encoder);
  }
}

static void put_part(Encoder *encoder, uint32_t slot, bool is_copy) {
  encoder_begin_part(encoder, 2 * slot + is_copy);
  slots_push(encoder->L, &encoder->slots, slot);
  encoder->parent = encoder->nodes[slot].parent;
  encoder->is_defining = true;
  put_first_value(encoder, slot, is_copy);
  encoder->is_defining = false;
  lua_pop(encoder->L, 1);
  put_body(encoder, slot);
  put_origin(encoder, slot);
  put_byte(encoder, RECORD_END);
}

/* The parts with keys are written in order, so only the conditional parts need moving. */
static void put_directory(Encoder *encoder, Trailer trailer) {
  lua_State *L = encoder->L;
  int parts = encoder_push_work(encoder, WORK_PARTS);
  trailer.part_count = (uint32_t)lua_rawlen(L, parts);
  for (int is_conditional = 0; is_conditional <= 1; is_conditional++) {
    for (uint32_t i = 1; i <= trailer.part_count; i++, lua_pop(L, 1)) {
      PartEntry entry;
      lua_rawgeti(L, parts, i);
      memcpy(&entry, lua_tostring(L, -1), sizeof entry);
      if ((entry.key == FIRST_CONDITIONAL_PART) != is_conditional) continue;
      entry.key += is_conditional ? i : 0;
      put_bytes(encoder, &entry, sizeof entry);
    }
  }
  put_bytes(encoder, &trailer, sizeof trailer);
  lua_pop(L, 1);
}

void put_spares(Encoder *encoder) {
  Trailer trailer = {(uint32_t)(encoder->at - encoder->bytes), encoder->slots.count, 0};
  encoder->first_spare_slot = encoder->slots.count;
  encoder->is_in_spares = true;
  encoder->is_at_called_root = false;
  encoder->header |= HEADER_NEEDS_WORK | HEADER_HAS_SPARES;
  uint32_t slot = 0;
  do {
    for (; slot < encoder->slots.count; slot++) {
      if (slot >= encoder->first_spare_slot) put_part(encoder, slot, false);
      if (encoder->nodes[slot].kind == NODE_CANDIDATE) put_part(encoder, slot, true);
    }
  } while (encoder->has_weak_tables && put_weak_entries(encoder));
  put_directory(encoder, trailer);
}

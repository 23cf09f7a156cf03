#include "transfer/encode_classes.h"

#include "context/handle.h"
#include "transfer/class.h"
#include "transfer/encode_changes.h"
#include "transfer/owners.h"
#include "transfer/shape.h"

static const char *const METATABLE[] = {"its metatable"};
INTERNAL_VARIABLE const char *const CODEC_NAMES[] = {"its encode", "its decode"};

void put_class_name(Encoder *encoder) {
  lua_rawgeti(encoder->L, -1, CLASS_NAME);
  put_name(encoder);
  lua_pop(encoder->L, 1);
}

/* A class that cannot be copied is no error yet: the receiver may have registered its own. */
static void make_definition(Encoder *encoder, int first_field, int count) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  for (int i = 0; i < count; i++) lua_rawgeti(L, registration, first_field + i);
  Roots roots = {.names = count == 1 ? METATABLE : CODEC_NAMES,
                 .defined = lua_topointer(L, registration),
                 .outer = encoder->roots};
  encode_or_excuse(L, encoder->context, count, &roots);
  lua_pushboolean(L, true);
  context_set(L, encoder->context, TABLE_DEFINITIONS, registration);
}

void put_definition(Encoder *encoder, int box_field, int first_field, int count) {
  lua_State *L = encoder->L;
  /* A closing state may have finalized the box already. */
  if (lua_rawgeti(L, -1, box_field) == LUA_TNIL || !((Handle *)lua_touserdata(L, -1))->object) {
    lua_pop(L, 1);
    if (!encoder_may_raise(encoder)) return;
    make_definition(encoder, first_field, count);
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, box_field);
  }
  put_object(encoder, object_retain(((Handle *)lua_touserdata(L, -1))->object));
  lua_pop(L, 1);
}

/* With a registration on top: whether no later one has taken its name. */
static bool is_current(lua_State *L, const Context *context) {
  lua_rawgeti(L, -1, CLASS_NAME);
  bool current = class_find(L, context) && lua_rawequal(L, -1, -2);
  lua_pop(L, 1);
  return current;
}

bool put_if_registered(Encoder *encoder) {
  lua_State *L = encoder->L;
  bool is_inline = encoder->roots->defined != NULL;
  /* An inline class needs a slot, which a named value gets only at the second attempt. */
  if (is_inline && !encoder_may_raise(encoder)) return true;
  if (!is_inline && map_get(&encoder->seen, (uintptr_t)lua_topointer(L, -1))) return false;
  lua_pushvalue(L, -1);
  bool found = class_find(L, encoder->context);
  if (found && is_inline && is_current(L, encoder->context)) {
    encoder->header |= HEADER_NEEDS_WORK;
    put_byte(encoder, TAG_INLINE_CLASS);
    put_class_name(encoder);
  } else if (found && !is_inline) {
    encoder->may_require = true;
    put_byte(encoder, TAG_KEEP);
    put_byte(encoder, TAG_CLASS);
    put_class_name(encoder);
    put_definition(encoder, CLASS_DEFINITION, CLASS_METATABLE, 1);
    changes_reach_class(encoder);
  }
  lua_pop(L, 1);
  if (found && !is_inline) encoder_add_slot(encoder, NODE_LEAF);
  return found && !is_inline;
}

/* A module's plain table is copied, unless anything in the message uses it as a class. */
void encoder_note_prototype(Encoder *encoder) {
  lua_State *L = encoder->L;
  const void *address = lua_topointer(L, -1);
  if (!encoder_update_names(encoder) || encoder_has_decided(encoder, address, DECIDED_CLASS) ||
      !owners_has(L, encoder->context, -1) || !shape_is_plain_data(L, -1))
    return;
  encoder_decide(encoder, address, DECIDED_CLASS);
  const Node *node = encoder_node(encoder);
  encoder->must_restart |= node && node->kind == NODE_TABLE && !encoder->is_in_spares;
}

static bool has_finalizer(lua_State *L) {
  return shape_has_field(L, -1, "__gc") || shape_has_field(L, -1, "__close");
}

/* The last metatable that could cross is remembered, since instances come in runs. */
unsigned encoder_inspect_metatable(Encoder *encoder) {
  lua_State *L = encoder->L;
  const void *address = lua_topointer(L, -1);
  if (address == encoder->harmless_metatable) return encoder->harmless_weakness;
  if (!encoder_may_raise(encoder)) return 0;
  unsigned weakness = shape_weak_mode(L, -1);
  if (has_finalizer(L) && !class_is_registered(L, encoder->context)) return weakness;
  encoder->harmless_metatable = address;
  encoder->harmless_weakness = (unsigned char)weakness;
  encoder_note_prototype(encoder);
  return weakness;
}

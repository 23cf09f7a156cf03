#include "transfer/encode_names.h"

#include "transfer/builtin.h"
#include "transfer/claim.h"
#include "transfer/encode_changes.h"
#include "transfer/modules.h"
#include "transfer/owners.h"
#include "transfer/pattern.h"
#include "transfer/shape.h"

/* In a small message a slot costs more than it saves. */
static void begin_named(Encoder *encoder, Tag tag) {
  if (encoder->is_protected) put_byte(encoder, TAG_KEEP);
  put_byte(encoder, tag);
}

static void end_named(Encoder *encoder, NodeKind kind) {
  encoder->named_count++;
  if (encoder->is_protected) encoder_add_slot(encoder, kind);
}

/* Pops a name, for the report of `explain`. */
static void note_name(Encoder *encoder) {
  int names = encoder_push_work(encoder, WORK_NAMES);
  lua_insert(encoder->L, -2);
  lua_rawseti(encoder->L, names - 1, encoder->slots.count);
  lua_pop(encoder->L, 1);
}

/* Pops the name of the value below it. */
static void put_builtin(Encoder *encoder) {
  lua_State *L = encoder->L;
  const char *name = lua_tostring(L, -1);
  encoder->may_require |= strncmp(name, MODULE_NAME, sizeof MODULE_NAME - 1) != 0;
  if (encoder->roots->is_explained) {
    bool is_member = strlen(name) < lua_rawlen(L, -1);
    lua_pushfstring(L, is_member ? "%s.%s" : "module '%s'", name, name + strlen(name) + is_member);
    note_name(encoder);
  }
  begin_named(encoder, TAG_BUILTIN);
  put_name(encoder);
  changes_reach_builtin(encoder, name, lua_rawlen(L, -1));
  lua_pop(L, 1);
  end_named(encoder, NODE_NAMED);
}

bool put_if_builtin(Encoder *encoder) {
  bool is_builtin = context_get(encoder->L, encoder->context, TABLE_KNOWN, -1) != LUA_TNIL;
  is_builtin ? put_builtin(encoder) : lua_pop(encoder->L, 1);
  return is_builtin;
}

static bool needs_spare(const Encoder *encoder, const Name *name) {
  return !name->is_c_function && !lua_isuserdata(encoder->L, -1) &&
         (name->pattern_size || encoder->roots->has_module_spares);
}

static void put_owned(Encoder *encoder, Name *name) {
  bool has_spare = needs_spare(encoder, name);
  if (has_spare && !encoder_may_raise(encoder)) return;
  encoder->may_require = true;
  encoder->header |= HEADER_NEEDS_WORK;
  begin_named(encoder, TAG_OWNED);
  put_byte(encoder, has_spare);
  put_object(encoder, object_retain(name));
  if (encoder->roots->is_explained) {
    name_push_text(encoder->L, name);
    note_name(encoder);
  }
  end_named(encoder, has_spare ? NODE_CANDIDATE : NODE_NAMED);
  changes_reach_owner(encoder);
}

/* False if the claim is no longer right. */
static bool put_if_claimed(Encoder *encoder, Claim *claim) {
  if (claim->name->is_object) {
    if (!encoder_may_raise(encoder)) return true;
    uint64_t digest = pattern_digest_object(encoder->L, encoder->context);
    if (!(claim = claim_find(encoder->L, encoder->context)) || claim->digest != digest)
      return false;
  }
  put_owned(encoder, claim->name);
  return true;
}

/* Plain data is always a copy. */
static bool is_plain_data(Encoder *encoder) {
  lua_State *L = encoder->L;
  return lua_istable(L, -1) && !shape_has_metatable(L, -1) &&
         !encoder_has_decided(encoder, lua_topointer(L, -1), DECIDED_CLASS) &&
         !owners_is_module(L, encoder->context, -1) && shape_is_plain_data(L, -1);
}

bool put_if_named(Encoder *encoder) {
  lua_State *L = encoder->L;
  Context *context = encoder->context;
  if (put_if_builtin(encoder)) return true;
  Claim *claim = claim_find(L, context);
  bool may_be_builtin = lua_iscfunction(L, -1) || lua_isuserdata(L, -1);
  if (!claim && !may_be_builtin && !owners_has(L, context, -1)) return false;
  if (!claim || claim->name->is_object) {
    if (!encoder_may_raise(encoder)) return true;
    if (is_plain_data(encoder)) return false;
    claim = claim_find(L, context);
  }
  if (claim && put_if_claimed(encoder, claim)) return true;
  if (!encoder_may_raise(encoder)) return true;
  if (may_be_builtin && builtin_push_name(L, context)) {
    put_builtin(encoder);
    return true;
  }
  if (may_be_builtin && !owners_has(L, context, -1)) {
    modules_rescan(L, context);
    claims_update(L, context);
  }
  const Claim *made = claim_make(L, context);
  if (made) put_owned(encoder, made->name);
  return made != NULL;
}

/*
 * A module's hidden function is copied where it is only going to be called: as the task itself, or
 * as an upvalue of a copied function from the same chunk. So a program whose own modules submit
 * their local functions has those run on its current variables, and the workers need not load it.
 */
bool encoder_is_task_code(const Encoder *encoder) {
  lua_State *L = encoder->L;
  uint32_t parent = encoder->parent;
  if (lua_iscfunction(L, -1) ||
      (parent == NO_PARENT ? !encoder->is_at_called_root
                           : encoder->nodes[parent].kind != NODE_FUNCTION))
    return false;
  if (!owners_is_hidden(L, encoder->context, -1)) return false;
  if (parent == NO_PARENT) return true;
  slots_push(L, &encoder->slots, parent);
  bool is_same_chunk = shape_chunk_of(L, -1) == shape_chunk_of(L, -2);
  lua_pop(L, 1);
  return is_same_chunk;
}

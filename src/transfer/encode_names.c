/* Encodes what is built in, and what a module owns. */
#include "transfer/builtin.h"
#include "transfer/claim.h"
#include "transfer/encoder.h"
#include "transfer/modules.h"
#include "transfer/owners.h"
#include "transfer/pattern.h"
#include "transfer/shape.h"

/*
 * A new spare shows the value as it is now, and shares what it should with the rest of the message.
 * A reserve costs nothing, but shows a module's private state as it once was. So a name takes a new
 * spare along until its receivers have confirmed it; but during a burst of submissions, which they
 * have yet to look at, a large spare is made only this many times.
 */
#define MOST_UNCONFIRMED_COPIES 8
#define SMALL_SPARE_BYTES 2048

bool encoder_update_names(Encoder *encoder) {
  if (encoder->names_are_current) return true;
  Context *context = encoder->context;
  if (!claims_are_current(context) || !modules_are_indexed(encoder->L, context)) {
    if (!encoder_may_raise(encoder)) return false;
    claims_update(encoder->L, context);
  }
  return encoder->names_are_current = true;
}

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
  lua_pop(L, 1);
  end_named(encoder, NODE_NAMED);
}

static bool wants_new_spare(const Encoder *encoder, Claim *claim) {
  const Roots *roots = encoder->roots;
  if (roots->has_new_spares || roots->is_explained || encoder->is_in_spares ||
      claim->name->is_refuted)
    return true;
  if (name_is_confirmed(claim->name, roots->pool ? name_audience(roots->pool) : 0)) {
    claim->copies = 0;
    return false;
  }
  return claim->copies < MOST_UNCONFIRMED_COPIES ||
         (claim->reserve && message_weight(claim->reserve) <= SMALL_SPARE_BYTES);
}

static Fallback choose_fallback(const Encoder *encoder, Claim *claim) {
  const Name *name = claim->name;
  if (name->is_c_function || lua_isuserdata(encoder->L, -1)) return FALLBACK_NONE;
  if (!name->pattern_size && !encoder->roots->has_module_spares) return FALLBACK_NONE;
  return wants_new_spare(encoder, claim) ? FALLBACK_SPARE : FALLBACK_RESERVE;
}

static Claim *find_claim(const Encoder *encoder) {
  lua_State *L = encoder->L;
  context_get(L, encoder->context, TABLE_KNOWN, -1);
  lua_Integer known = lua_isinteger(L, -1) ? lua_tointeger(L, -1) : 0;
  lua_pop(L, 1);
  return known <= KNOWN_FIRST_CLAIM ? claim_find(L, encoder->context, known) : NULL;
}

/* Returns the claim, which encoding may have replaced; or NULL, if encoding has dropped it. */
static Claim *make_reserve(Encoder *encoder, const Claim *claim) {
  lua_State *L = encoder->L;
  int value = lua_gettop(L);
  const char *text = name_push_text(L, claim->name);
  Roots roots = {.names = &text, .outer = encoder->roots, .has_new_spares = true};
  Message *reserve = encode_message(L, encoder->context, value, 1, &roots);
  lua_settop(L, value);
  Claim *current = find_claim(encoder);
  if (current)
    claim_set_reserve(encoder->context, current, reserve);
  else
    message_release(reserve);
  return current;
}

static void put_owned(Encoder *encoder, const Claim *claim, Fallback fallback) {
  Name *name = claim->name;
  encoder->may_require = true;
  encoder->header |= HEADER_NEEDS_WORK;
  begin_named(encoder, TAG_OWNED);
  put_byte(encoder, fallback);
  put_object(encoder, object_retain(name));
  if (fallback == FALLBACK_RESERVE)
    put_object(encoder, object_retain(message_parcel(claim->reserve)));
  if (encoder->roots->is_explained) {
    name_push_text(encoder->L, name);
    note_name(encoder);
  }
  end_named(encoder, fallback == FALLBACK_SPARE ? NODE_CANDIDATE : NODE_NAMED);
}

/* False if the claim is no longer right. */
static bool put_if_claimed(Encoder *encoder, Claim *claim) {
  if (claim->name->is_object) {
    if (!encoder_may_raise(encoder)) return true;
    uint64_t digest = pattern_digest_object(encoder->L, encoder->context);
    if (!(claim = find_claim(encoder)) || claim->digest != digest) return false;
  }
  Fallback fallback = choose_fallback(encoder, claim);
  bool needs_reserve = fallback == FALLBACK_RESERVE && !claim->reserve;
  if ((fallback == FALLBACK_SPARE || needs_reserve) && !encoder_may_raise(encoder)) return true;
  if (needs_reserve && !(claim = make_reserve(encoder, claim))) return false;
  if (fallback == FALLBACK_SPARE && !encoder->roots->has_new_spares) claim->copies++;
  put_owned(encoder, claim, fallback);
  return true;
}

bool put_if_known(Encoder *encoder, int known_type) {
  lua_State *L = encoder->L;
  if (known_type == LUA_TSTRING) {
    put_builtin(encoder);
    return true;
  }
  lua_Integer known = lua_tointeger(L, -1);
  lua_pop(L, 1);
  Claim *claim = known <= KNOWN_FIRST_CLAIM ? claim_find(L, encoder->context, known) : NULL;
  return claim && put_if_claimed(encoder, claim);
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
  int known_type = context_get(L, context, TABLE_KNOWN, -1);
  if (known_type == LUA_TSTRING) return put_if_known(encoder, known_type);
  lua_pop(L, 1);
  const Claim *claim = known_type == LUA_TNUMBER ? find_claim(encoder) : NULL;
  bool may_be_builtin = lua_iscfunction(L, -1) || lua_isuserdata(L, -1);
  if (!claim && !may_be_builtin && !owners_has(L, context, -1)) return false;
  if ((!claim || claim->name->is_object) && !encoder_may_raise(encoder)) return true;
  if ((!claim || claim->name->is_object) && is_plain_data(encoder)) return false;
  if (claim && put_if_known(encoder, context_get(L, context, TABLE_KNOWN, -1))) return true;
  if (!encoder_may_raise(encoder)) return true;
  if (may_be_builtin && builtin_push_name(L, context)) {
    put_builtin(encoder);
    return true;
  }
  if (may_be_builtin && !owners_has(L, context, -1)) {
    modules_rescan(L, context);
    claims_update(L, context);
  }
  Claim *made = claim_make(L, context);
  return made && put_if_claimed(encoder, made);
}

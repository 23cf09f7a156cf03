#include "transfer/refusal.h"

#include "context/error.h"
#include "transfer/name.h"
#include "transfer/owners.h"
#include "transfer/path.h"
#include "transfer/place.h"

/* Finding a path takes a search of each table on the way, so only this many refusals get a path. */
#define MOST_SPARE_PATHS 16
#define MOST_EXPLAINED_PATHS 1000

/*
 * Whether a refusal under the current parent can wait for encoder_settle_doubts. WORK_DOUBTS is the
 * set of the modules' weak tables in which an entry has been refused.
 */
static bool can_wait(Encoder *encoder) {
  lua_State *L = encoder->L;
  uint32_t slot = encoder->context->has_registries ? encoder->parent : NO_PARENT;
  while (slot != NO_PARENT && !encoder->nodes[slot].is_registry) slot = encoder->nodes[slot].parent;
  if (slot == NO_PARENT) return false;
  int doubts = encoder_push_work(encoder, WORK_DOUBTS);
  slots_push(L, &encoder->slots, slot);
  lua_pushboolean(L, true);
  lua_rawset(L, doubts);
  lua_pop(L, 1);
  return encoder->has_doubts = true;
}

/* With a path and a reason on top: the next pass sends the current change as refused. */
static void refuse_change(Encoder *encoder) {
  lua_State *L = encoder->L;
  int reason = lua_gettop(L), change = reason + 2;
  lua_rawgeti(L, encoder_push_work(encoder, WORK_CHANGES), encoder->sent_changes);
  lua_rawgeti(L, change, CHANGE_NAME);
  int verdicts = encoder_push_verdicts(encoder);
  error_push_transfer_text(L, reason - 1, reason);
  for (int key = change; key <= change + 1; key++, lua_pop(L, 1)) {
    place_push(L, verdicts, key);
    if (!lua_isnil(L, -1)) continue;
    lua_pushvalue(L, verdicts + 1);
    place_set(L, verdicts, key);
  }
  lua_settop(L, reason);
  encoder->must_restart = true;
}

void encoder_refuse(Encoder *encoder, int index, const char *reason) {
  lua_State *L = encoder->L;
  if (!encoder_may_raise(encoder)) return;
  bool is_explained = encoder->roots->is_explained;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (encoder->refusals++ < (is_explained ? MOST_EXPLAINED_PATHS : MOST_SPARE_PATHS)) {
    lua_pushvalue(L, index);
    encoder_push_path(encoder, encoder->parent);
  } else {
    lua_pushliteral(L, "a further value");
  }
  lua_pushstring(L, reason);
  bool waits = !encoder->is_in_spares && can_wait(encoder);
  if (waits || (!encoder->is_in_spares && encoder->sent_changes)) {
    if (!waits) refuse_change(encoder);
    put_byte(encoder, TAG_NIL);
    lua_pop(L, 2);
    return;
  }
  if (!is_explained && !encoder->is_in_spares) error_raise_transfer(L, encoder->context);
  put_byte(encoder, is_explained ? TAG_NIL : TAG_REFUSED);
  lua_insert(L, -2);
  for (int i = 0; i < 2; i++) {
    if (is_explained) {
      encoder_append(encoder, WORK_REFUSALS);
    } else {
      put_name(encoder);
      lua_pop(L, 1);
    }
  }
}

static size_t count_names_in(const Encoder *encoder, const char *module) {
  size_t count = 0;
  for (size_t i = 0; i < encoder->object_count; i++) {
    const char *owner = name_module_of(encoder->objects[i]);
    count += owner && strcmp(owner, module) == 0;
  }
  return count;
}

/*
 * An entry that cannot cross is an error only if the message has anything else of that module. If
 * not, the module merely keeps notes on the table, as a cache does.
 */
void encoder_settle_doubts(Encoder *encoder) {
  lua_State *L = encoder->L;
  int doubts = encoder_push_work(encoder, WORK_DOUBTS);
  for (lua_pushnil(L); lua_next(L, doubts); lua_settop(L, doubts + 1)) {
    bool is_needed = owners_push_path(L, encoder->context, doubts + 1) &&
                     count_names_in(encoder, lua_tostring(L, -1)) > 1;
    encoder_decide(encoder, lua_topointer(L, doubts + 1),
                   is_needed ? DECIDED_WHOLE : DECIDED_APART);
  }
  lua_pop(L, 1);
  encoder->must_restart = true;
}

#include "values/encoder_state.h"

#include "state/error.h"
#include "values/modules.h"
#include "values/name.h"
#include "values/owners.h"
#include "values/place.h"

/* ---- Path ---- */

/* A longer path keeps this many steps at each end. */
#define STEPS_SHOWN 16

static void push_table_step(lua_State *L, int table, int child) {
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (lua_rawequal(L, -1, child)) {
      shape_push_step(L, lua_gettop(L) - 1);
      return;
    }
    if (lua_rawequal(L, -2, child)) {
      lua_pushliteral(L, ".<key>");
      return;
    }
  }
  lua_pushliteral(L, ".<metatable>");
}

static void push_upvalue_step(lua_State *L, int function, int child) {
  const char *name = NULL;
  for (int i = 1; (name = lua_getupvalue(L, function, i)) && !lua_rawequal(L, -1, child); i++)
    lua_pop(L, 1);
  lua_pushfstring(L, " upvalue '%s'", name ? name : "?");
}

/*
 * Pushes the name of the first place that holds the value, among the changes that have been sent.
 */
static bool push_change_step(const Encoder *encoder, int value) {
  lua_State *L = encoder->L;
  int changes = work_push(L, encoder->slots.base + STACK_SLOTS + 1, WORK_CHANGES);
  for (lua_Integer i = 1; lua_rawgeti(L, changes, i) != LUA_TNIL; i++, lua_settop(L, changes)) {
    for (int number = 0; number < change_integer(L, changes + 1, CHANGE_COUNT); number++) {
      int place = change_push_place(L, changes + 1, number);
      if (lua_rawequal(L, place + PLACE_VALUE, value) || lua_rawequal(L, place + PLACE_KEY, value))
        return change_push_text(L, changes + 1, number) != NULL;
      lua_pop(L, PLACE_FIELDS);
    }
  }
  return false;
}

static void push_root_step(const Encoder *encoder, int child) {
  lua_State *L = encoder->L;
  const Roots *roots = encoder->roots;
  int root = 0;
  while (root < encoder->count - 1 && !lua_rawequal(L, encoder->first + root, child)) root++;
  if (encoder->sent_changes && !lua_rawequal(L, encoder->first + root, child) &&
      push_change_step(encoder, child))
    return;
  int named = !roots->names ? 0 : roots->noun ? roots->called : encoder->count;
  if (root < named)
    lua_pushstring(L, roots->names[root]);
  else if (roots->after_function && root == 0)
    lua_pushliteral(L, "task");
  else
    lua_pushfstring(L, "%s #%d", roots->noun, root - named + !roots->after_function);
}

/* With a path above the value it starts from: prepends the text on top, and drops the rest. */
static void prepend(lua_State *L, int path) {
  lua_pushvalue(L, path);
  lua_concat(L, 2);
  lua_replace(L, path);
  lua_settop(L, path);
}

void path_push_steps(lua_State *L, const Ancestry *ancestry, uint32_t parent) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int child = lua_gettop(L);
  int path = child + 1;
  size_t depth = 0;
  for (uint32_t node = parent; node != NO_PARENT; node = ancestry->parent_of(ancestry->graph, node))
    depth++;
  lua_pushliteral(L, "");
  for (size_t step = 0; step < depth; step++) {
    ancestry->push(ancestry->graph, parent);
    if (step < STEPS_SHOWN || depth - step <= STEPS_SHOWN)
      (lua_istable(L, -1) ? push_table_step : push_upvalue_step)(L, path + 1, child);
    else
      lua_pushstring(L, step == STEPS_SHOWN ? " ... " : "");
    lua_copy(L, path + 1, child);
    prepend(L, path);
    parent = ancestry->parent_of(ancestry->graph, parent);
  }
}

static uint32_t parent_of_slot(const void *encoder, uint32_t slot) {
  return ((const Encoder *)encoder)->nodes[slot].parent;
}

static void push_slot(const void *graph, uint32_t slot) {
  const Encoder *encoder = graph;
  slots_push(encoder->L, &encoder->slots, slot);
}

void encoder_push_path(const Encoder *encoder, uint32_t parent) {
  static const char OWN_UPVALUE[] = "task upvalue";
  lua_State *L = encoder->L;
  int value = lua_gettop(L);
  path_push_steps(L, &(Ancestry){encoder, parent_of_slot, push_slot}, parent);
  push_root_step(encoder, value);
  prepend(L, value + 1);
  const char *path = lua_tostring(L, -1);
  lua_pushstring(L, strncmp(path, OWN_UPVALUE, sizeof OWN_UPVALUE - 1) == 0 ? path + sizeof "task"
                                                                            : path);
  lua_replace(L, -3);
  lua_pop(L, 1);
}

/* ---- The message so far ---- */

void encoder_out_of_memory(Encoder *encoder) {
  if (encoder_may_raise(encoder)) raise_no_memory(encoder->L);
}

/* The block, enlarged; or NULL, and then the first attempt is over. */
static void *enlarge(Encoder *encoder, void *block, const void *few, size_t used, size_t size) {
  Account *account = encoder_switch_account(encoder);
  void *larger = memory_resize(block == few ? NULL : block, size);
  memory_charge_to(account);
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
  const void *address = (const void *)key; /* NOLINT(performance-no-int-to-ptr) */
  encoder->nodes[slot] =
      (Node){address, position, encoder->parent, kind, false, is_candidate, false};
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

/* ---- Refusal ---- */

/* Finding a path takes a search of each table on the way, so only this many refusals get a path. */
#define MOST_SPARE_PATHS 16
#define MOST_EXPLAINED_PATHS 1000

/*
 * Whether a refusal under the current parent can wait for encoder_settle_doubts. WORK_DOUBTS is the
 * set of the modules' weak tables in which an entry has been refused.
 */
static bool can_wait(Encoder *encoder) {
  lua_State *L = encoder->L;
  uint32_t slot = transfer_of(encoder->context)->has_registries ? encoder->parent : NO_PARENT;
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

#include "values/encode_named.h"

#include "base/object.h"
#include "state/handle.h"
#include "state/proxy.h"
#include "values/classes.h"
#include "values/decode.h"
#include "values/encode_changes.h"
#include "values/encoder_state.h"
#include "values/format.h"
#include "values/modules.h"
#include "values/name.h"
#include "values/owners.h"
#include "values/pattern.h"
#include "values/shape.h"

/* ---- Classes ---- */

static const char *const METATABLE[] = {"its metatable"};
INTERNAL_VARIABLE const char *const CODEC_NAMES[] = {"its encode", "its decode"};

/* Both need a registration on top. */
static void put_class_name(Encoder *encoder) {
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

static void put_definition(Encoder *encoder, int box_field, int first_field, int count) {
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

/* ---- Names ---- */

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

/* ---- Copies that come home ---- */

#define NO_SLOT UINT32_MAX

static void put_lineage(Encoder *encoder, const Lineage *lineage) {
  encoder->header |= HEADER_NEEDS_WORK;
  put_tagged(encoder, lineage->count, lineage->identifiers, lineage->count * sizeof(lua_Integer));
}

void put_returning(Encoder *encoder) {
  Lineage lineage = origin_ancestors(encoder->L, encoder->context);
  put_byte(encoder, TAG_RETURNING);
  put_lineage(encoder, &lineage);
  encoder_add_slot(encoder, NODE_CANDIDATE);
}

static bool is_unchanged(Encoder *encoder) {
  lua_State *L = encoder->L;
  int copy = lua_gettop(L);
  int verdicts = encoder_push_work(encoder, WORK_VERDICTS);
  int weak_tables = encoder_push_work(encoder, WORK_MERGED_TABLES);
  lua_pushvalue(L, copy);
  bool unchanged = origin_is_unchanged(L, encoder->context, verdicts, weak_tables);
  encoder->has_weak_tables |= lua_rawlen(L, weak_tables) > 0;
  lua_settop(L, copy);
  return unchanged;
}

/* A fork gets copies on whichever worker it runs, even on the worker that has their ancestors. */
static bool is_for_fork(const Encoder *encoder) {
  return encoder->roots->pool && encoder->roots->pool == encoder->context->own_pool;
}

bool put_if_returning(Encoder *encoder) {
  if (is_for_fork(encoder) || !origin_is_copy(encoder->L, encoder->context)) return false;
  if (!encoder_may_raise(encoder)) return true;
  if (!is_unchanged(encoder)) return false;
  encoder->has_returning = true;
  put_returning(encoder);
  return true;
}

/* A copy that has changed is an original of its own. */
void put_origin(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  NodeKind kind = encoder->nodes[slot].kind;
  if (kind != NODE_TABLE && kind != NODE_FUNCTION && kind != NODE_PARTIAL) return;
  slots_push(L, &encoder->slots, slot);
  Lineage lineage = {.count = 0};
  if (transfer_of(encoder->context)->has_copies && origin_is_copy(L, encoder->context) &&
      is_unchanged(encoder))
    lineage = origin_ancestors(L, encoder->context);
  origin_prepend(L, encoder->context, &lineage);
  put_byte(encoder, RECORD_ORIGIN);
  put_byte(encoder, slot < encoder->first_spare_slot ? TAG_SLOT : TAG_SPARE);
  put_number(encoder, slot);
  put_lineage(encoder, &lineage);
  lua_pop(L, 1);
}

void encoder_mark_class(Encoder *encoder) {
  Node *node = encoder_node(encoder);
  if (node) encoder->has_classes = node->is_class = true;
}

/* The slots whose children are yet to be marked form a list through their `position`. */
static void mark_slot(Encoder *encoder, uint32_t slot, uint32_t *unvisited) {
  encoder->nodes[slot].is_class = true;
  encoder->nodes[slot].position = *unvisited;
  *unvisited = slot;
}

static void mark_child(Encoder *encoder, int index, uint32_t *unvisited) {
  int type = lua_type(encoder->L, index);
  if (type != LUA_TTABLE && type != LUA_TFUNCTION) return;
  uintptr_t address = (uintptr_t)lua_topointer(encoder->L, index);
  uint64_t number = map_get(&encoder->seen, address);
  if (!number && type == LUA_TTABLE) number = map_get(&encoder->seen, address + PARTIAL_KEY);
  if (number && !encoder->nodes[number - 1].is_class)
    mark_slot(encoder, (uint32_t)number - 1, unvisited);
}

static void mark_children(Encoder *encoder, uint32_t slot, uint32_t *unvisited) {
  lua_State *L = encoder->L;
  NodeKind kind = encoder->nodes[slot].kind;
  int parent = lua_gettop(L) + 1;
  slots_push(L, &encoder->slots, slot);
  if (kind == NODE_FUNCTION) {
    for (int i = 1; lua_getupvalue(L, parent, i); i++, lua_pop(L, 1))
      mark_child(encoder, -1, unvisited);
  } else if ((kind == NODE_TABLE || kind == NODE_PARTIAL) && !shape_weakness(L, parent)) {
    for (lua_pushnil(L); lua_next(L, parent); lua_pop(L, 1)) {
      mark_child(encoder, -2, unvisited);
      mark_child(encoder, -1, unvisited);
    }
    if (lua_getmetatable(L, parent)) mark_child(encoder, -1, unvisited);
  }
  lua_settop(L, parent - 1);
}

/* A class can come home only if all that it reaches has crossed with an origin. */
static void decline_if_base_lacks_origin(Encoder *encoder, uint32_t slot) {
  uint64_t number = encoder_find_in_base(encoder, encoder->nodes[slot].address);
  const Base *base = encoder->roots->base;
  if (number && !base->is_whole && base->slots[number - 1].lacks_origin)
    encoder_decline(encoder, DECLINED_FOR_BASE);
}

void put_origins(Encoder *encoder) {
  uint32_t unvisited = NO_SLOT;
  for (uint32_t slot = 0; slot < encoder->slots.count; slot++)
    if (encoder->nodes[slot].is_class) mark_slot(encoder, slot, &unvisited);
  while (unvisited != NO_SLOT) {
    uint32_t slot = unvisited;
    unvisited = encoder->nodes[slot].position;
    decline_if_base_lacks_origin(encoder, slot);
    mark_children(encoder, slot, &unvisited);
    put_origin(encoder, slot);
  }
}

/* Pushes a table from each variable of the functions that are coming home to one such function. */
static void push_returning_cells(Encoder *encoder) {
  lua_State *L = encoder->L;
  lua_newtable(L);
  int cells = lua_gettop(L);
  int verdicts = encoder_push_work(encoder, WORK_VERDICTS);
  for (lua_pushnil(L); lua_next(L, verdicts);) {
    bool is_returning = lua_toboolean(L, -1);
    lua_pop(L, 1);
    if (!is_returning || !lua_isfunction(L, -1) || !origin_is_copy(L, encoder->context)) continue;
    void *cell;
    for (int i = 1; (cell = lua_upvalueid(L, -1, i)); i++) {
      lua_pushvalue(L, -1);
      lua_rawsetp(L, cells, cell);
    }
  }
  lua_settop(L, cells);
}

/* With the function that is coming home on top. */
static void put_join(Encoder *encoder, uint32_t slot, int number, const void *cell) {
  int other_number = 1;
  while (lua_upvalueid(encoder->L, -1, other_number) != cell) other_number++;
  Lineage lineage = origin_ancestors(encoder->L, encoder->context);
  put_byte(encoder, RECORD_JOIN);
  put_number(encoder, slot);
  put_byte(encoder, (unsigned)number);
  put_byte(encoder, (unsigned)other_number);
  put_lineage(encoder, &lineage);
}

void put_joins(Encoder *encoder) {
  lua_State *L = encoder->L;
  int cells = 0;
  for (uint32_t slot = 0; slot < encoder->slots.count; slot++) {
    if (encoder->nodes[slot].kind != NODE_FUNCTION) continue;
    if (!cells) push_returning_cells(encoder);
    cells = lua_gettop(L);
    slots_push(L, &encoder->slots, slot);
    void *cell;
    for (int i = 1; (cell = lua_upvalueid(L, cells + 1, i)); i++, lua_pop(L, 1))
      if (lua_rawgetp(L, cells, cell) != LUA_TNIL) put_join(encoder, slot, i, cell);
    lua_settop(L, cells);
  }
  if (cells) lua_pop(L, 1);
}

/* ---- Userdata ---- */

/* A supplier is copied when its thread local first crosses, and may hold that thread local. */
static bool copy_supplier(Encoder *encoder, ThreadLocal *local) {
  static const char *const NAME[] = {"its supplier"};
  lua_State *L = encoder->L;
  const Roots *roots = encoder->roots;
  while (roots && roots->holder != local) roots = roots->outer;
  if (roots) return true;
  int handle = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_getiuservalue(L, handle, LOCAL_SUPPLIER);
  Roots supplier = {.names = NAME,
                    .outer = encoder->roots,
                    .holder = local,
                    .changes = CHANGES_LAST,
                    .called = 1};
  BoxedMessage *copy = encode_or_excuse(L, encoder->context, 1, &supplier);
  size_t length;
  const char *excuse = decode_excuse(message_in(copy), &length);
  if (!excuse && !local->supplier) local->supplier = object_retain(copy);
  if (excuse) {
    lua_pushlstring(L, excuse, length);
    encoder_refuse(encoder, handle, lua_tostring(L, -1));
  }
  lua_settop(L, handle);
  return !excuse;
}

/* An object of these kinds ends, or ends something else, when the last state lets go of it. */
static bool must_be_released(Kind kind) {
  return kind == KIND_POOL || kind == KIND_VIEW || kind == KIND_FUTURE || kind == KIND_PROMISE ||
         kind == KIND_LOCAL || kind == KIND_BUFFER;
}

static bool prepare_local(Encoder *encoder, ThreadLocal *local) {
  if (local->supplier && !local->is_unpinned) return true;
  if (!encoder_may_raise(encoder) || (!local->supplier && !copy_supplier(encoder, local)))
    return false;
  local_pin(encoder->L, encoder->context);
  return true;
}

/*
 * A reference from a message to the object that holds the message would keep both alive for ever.
 * But a spare or a change may be decoded when the holder has gone.
 */
static bool put_if_holder(Encoder *encoder, Object *object) {
  const Roots *roots = encoder->roots;
  Kind kind = object->type->kind;
  if (roots->promised &&
      (kind == KIND_PROMISE ? ((Promise *)object)->future : (Future *)object) == roots->promised) {
    put_byte(encoder, kind == KIND_PROMISE ? TAG_OWN_PROMISE : TAG_OWN_FUTURE);
    put_object(encoder, promise_weak_reference(roots->promised));
    return true;
  }
  if (object != roots->holder ||
      (kind != KIND_LOCAL && (encoder->is_in_spares || encoder->sent_changes)))
    return false;
  put_tagged(encoder, TAG_HOLDER, (const void *)&object, sizeof(Object *));
  return true;
}

/* In a small message a slot costs more than it saves. */
static void put_handle(Encoder *encoder, Kind kind) {
  Object *object = ((Handle *)lua_touserdata(encoder->L, -1))->object;
  if ((kind == KIND_OPAQUE && !encoder->roots->has_boxes) || kind == KIND_TASK_SET ||
      (encoder->roots->is_kept_for_loads && must_be_released(kind))) {
    encoder_refuse(encoder, -1, "it is private to its state; make it inside the task");
    return;
  }
  if (!object || object_is_stale(object)) {
    if (encoder->is_in_spares || encoder->sent_changes)
      encoder_refuse(encoder, -1, "it has been finalized, or was made before a fork");
    else if (encoder_may_raise(encoder))
      handle_object(encoder->L, -1);
    return;
  }
  if (put_if_holder(encoder, object)) return;
  if (kind == KIND_LOCAL && !prepare_local(encoder, (ThreadLocal *)object)) return;
  encoder->may_require |= kind == KIND_LOCAL || kind == KIND_FUTURE;
  if (encoder->is_protected) put_byte(encoder, TAG_KEEP);
  put_byte(encoder, kind == KIND_POOL ? TAG_POOL : TAG_HANDLE);
  put_object(encoder, kind == KIND_POOL ? lease_new((Pool *)object) : object_retain(object));
  if (encoder->is_protected) encoder_add_slot(encoder, NODE_LEAF);
}

/* As a handle, it takes a slot only in a message that may have weak tables. */
static void put_frozen(Encoder *encoder) {
  const FrozenTable *table = proxy_peek(encoder->L, -1);
  if (!table) {
    encoder_refuse(encoder, -1, "it has been finalized");
    return;
  }
  if (encoder->is_protected) put_byte(encoder, TAG_KEEP);
  put_tagged(encoder, TAG_FROZEN, (const void *)&table, sizeof(FrozenTable *));
  put_object(encoder, object_retain(table->snapshot));
  if (encoder->is_protected) encoder_add_slot(encoder, NODE_LEAF);
}

/* Takes the context, the encode function and the userdata; returns the box. */
static int box_encoded(lua_State *L) {
  static const Roots ENCODED = {.noun = "encoded value"};
  lua_call(L, 1, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  encode_boxed(L, lua_touserdata(L, 1), 2, lua_gettop(L) - 1, &ENCODED);
  return 1;
}

static bool is_in_own_codec(const Encoder *encoder) {
  for (const Roots *roots = encoder->roots; roots; roots = roots->outer)
    if (roots->defined == lua_topointer(encoder->L, -1) && roots->names == CODEC_NAMES) return true;
  return false;
}

/* With the registration above the userdata. False if the userdata has been refused. */
static bool put_by_codec(Encoder *encoder) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  if (is_in_own_codec(encoder)) {
    encoder_refuse(encoder, -2,
                   "a codec cannot carry a value of its own type; register the codec in the "
                   "receiving state too, as in threadFactory.init");
    return false;
  }
  lua_pushcfunction(L, box_encoded);
  lua_pushlightuserdata(L, encoder->context);
  lua_rawgeti(L, registration, CLASS_ENCODE);
  lua_pushvalue(L, registration - 1);
  if (!context_try(L, encoder->context, 3, 1)) {
    encoder_refuse(encoder, registration - 1,
                   lua_pushfstring(L, "its codec failed: %s", luaL_tolstring(L, -1, NULL)));
    return false;
  }
  Handle *box = lua_touserdata(L, -1);
  lua_pushvalue(L, registration);
  put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_CODEC);
  put_class_name(encoder);
  put_definition(encoder, CLASS_CODEC_DEFINITION, CLASS_ENCODE, 2);
  BoxedMessage *payload = box->object;
  box->object = NULL;
  encoder->weight += payload->weight;
  put_object(encoder, payload);
  return true;
}

static void foreign_clear(Object *object) {
  Foreign *foreign = (Foreign *)object;
  if (foreign->packed) host_call_release(foreign->type.release, foreign->packed);
  object_release(foreign->bytes);
}

static const ObjectType FOREIGN = {KIND_OPAQUE, .survives_fork = true, .clear = foreign_clear};

/* With the registration above the userdata. False if the userdata has been refused. */
static bool put_foreign(Encoder *encoder, const ForeignType *type) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  int userdata = registration - 1;
  Handle *box = handle_new(L, encoder->context, KIND_OPAQUE);
  Foreign *foreign = handle_fill(L, box, object_new(&FOREIGN, sizeof *foreign));
  foreign->type = *type;
  if (type->pack)
    foreign->packed = type->pack(L, userdata);
  else if (!(foreign->bytes = blob_new(lua_touserdata(L, userdata), lua_rawlen(L, userdata))))
    raise_no_memory(L);
  if (type->pack && !foreign->packed) {
    encoder_refuse(encoder, userdata,
                   "the host refused to pack it (see `pack` in executors_share_userdata)");
    return false;
  }
  lua_settop(L, registration + 1);
  lua_pushvalue(L, registration);
  put_byte(encoder, TAG_KEEP);
  put_byte(encoder, TAG_FOREIGN);
  put_class_name(encoder);
  box->object = NULL;
  encoder->weight += foreign->bytes ? foreign->bytes->size : 0;
  put_object(encoder, foreign);
  return true;
}

static void refuse_userdata(Encoder *encoder) {
  lua_State *L = encoder->L;
  int userdata = lua_gettop(L);
  const char *name = luaL_getmetafield(L, -1, "__name") == LUA_TSTRING ? lua_tostring(L, -1) : "?";
  if (!lua_isuserdata(L, userdata)) {
    encoder_refuse(encoder, userdata,
                   lua_pushfstring(L,
                                   "it is a %s, a type that standard Lua lacks; send its parts "
                                   "as numbers or in a table",
                                   luaL_typename(L, userdata)));
    return;
  }
  encoder_refuse(encoder, userdata,
                 lua_pushfstring(L,
                                 "it is a userdata (%s); send what it is made from, such as a path "
                                 "or a descriptor, make one for each worker with "
                                 "Executors.newThreadLocal, or carry its data with a codec from "
                                 "Executors.register%s",
                                 name,
                                 luaL_testudata(L, userdata, LUA_FILEHANDLE)
                                     ? ""
                                     : " (or from C, with executors_share_userdata)"));
}

void put_userdata(Encoder *encoder) {
  lua_State *L = encoder->L;
  Kind kind = handle_kind(L, encoder->context, -1);
  if (kind != KIND_COUNT) {
    kind == KIND_FROZEN ? put_frozen(encoder) : put_handle(encoder, kind);
    return;
  }
  if (!encoder_may_raise(encoder)) return;
  int userdata = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  bool is_registered = !encoder->roots->is_kept_for_loads && lua_getmetatable(L, -1) &&
                       class_find(L, encoder->context);
  bool has_codec = is_registered && lua_rawgeti(L, userdata + 1, CLASS_ENCODE) != LUA_TNIL;
  bool is_foreign = is_registered && lua_rawgeti(L, userdata + 1, CLASS_FOREIGN) != LUA_TNIL;
  const ForeignType *type = lua_touserdata(L, -1);
  lua_settop(L, userdata + (has_codec || is_foreign));
  bool is_copied = has_codec ? put_by_codec(encoder) : is_foreign && put_foreign(encoder, type);
  if (!has_codec && !is_foreign && encoder_update_names(encoder) && !put_if_named(encoder))
    refuse_userdata(encoder);
  lua_settop(L, userdata);
  encoder->may_require |= is_copied;
  if (is_copied) encoder_add_slot(encoder, NODE_LEAF);
}

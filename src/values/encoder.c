/* Writing a whole message, or a report of what the message would hold. */
#include "values/encode.h"

#include "shared_objects/buffer.h"
#include "state/error.h"
#include "state/handle.h"
#include "values/baseline.h"
#include "values/encode_changes.h"
#include "values/encode_named.h"
#include "values/encode_walk.h"
#include "values/encoder_state.h"
#include "values/owners.h"
#include "values/prelude.h"
#include "values/search.h"
#include "values/shape.h"

/* ---- The report ---- */

/* The report of explain_push is built while a message is written. */

/* WORK_SIZES has the bytes of each slot's records, WORK_NAMES the name of each named slot. */

#define MOST_PARTS 10
#define DEEPEST_PART 4 /* so that a linked list is not all that a report shows */
#define MOST_NAMES 1000

/* Calls put_body, and notes how many bytes the slot's records took. */
static void explain_body(Encoder *encoder, uint32_t slot) {
  size_t before = encoder_size(encoder);
  put_body(encoder, slot);
  int sizes = encoder_push_work(encoder, WORK_SIZES);
  lua_pushinteger(encoder->L, (lua_Integer)(encoder_size(encoder) - before));
  lua_rawseti(encoder->L, sizes, slot + 1);
  lua_pop(encoder->L, 1);
}

/* Pushes an array with the bytes of each slot and all that was first reached through that slot. */
static size_t *push_totals(Encoder *encoder) {
  lua_State *L = encoder->L;
  uint32_t count = encoder->slots.count;
  size_t *totals = lua_newuserdatauv(L, count * sizeof *totals, 0);
  if (count) memset(totals, 0, count * sizeof *totals);
  int sizes = encoder_push_work(encoder, WORK_SIZES);
  for (uint32_t slot = count; slot-- > 0; lua_settop(L, sizes)) {
    uint32_t parent = encoder->nodes[slot].parent;
    lua_rawgeti(L, sizes, slot + 1);
    totals[slot] += (size_t)lua_tointeger(L, -1);
    if (parent != NO_PARENT) totals[parent] += totals[slot];
    slots_push(L, &encoder->slots, slot);
    if (lua_type(L, -1) == LUA_TSTRING) totals[slot] = lua_rawlen(L, -1);
  }
  lua_pop(L, 1);
  return totals;
}

/* Pushes a new item for the list on top, with the slot's path. */
static void push_item(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  lua_createtable(L, 0, 3);
  lua_pushvalue(L, -1);
  lua_rawseti(L, -3, (lua_Integer)lua_rawlen(L, -3) + 1);
  slots_push(L, &encoder->slots, slot);
  encoder_push_path(encoder, encoder->nodes[slot].parent);
  lua_setfield(L, -2, "path");
}

static bool is_shown(const Encoder *encoder, uint32_t slot, const size_t *totals) {
  const Node *node = &encoder->nodes[slot];
  bool is_short = node->kind < NODE_TABLE && totals[slot] < 128;
  int depth = 0;
  for (; slot != NO_PARENT && depth <= DEEPEST_PART; slot = encoder->nodes[slot].parent) depth++;
  return !is_short && depth <= DEEPEST_PART;
}

static void push_parts(Encoder *encoder) {
  lua_State *L = encoder->L;
  const size_t *totals = push_totals(encoder);
  uint32_t largest[MOST_PARTS + 1];
  int count = 0;
  for (uint32_t slot = 0; slot < encoder->slots.count; slot++) {
    if (!totals[slot] || !is_shown(encoder, slot, totals)) continue;
    int place = count;
    for (; place > 0 && totals[largest[place - 1]] < totals[slot]; place--)
      largest[place] = largest[place - 1];
    largest[place] = slot;
    count += count < MOST_PARTS;
  }
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    push_item(encoder, largest[i]);
    lua_pushinteger(L, (lua_Integer)totals[largest[i]]);
    lua_setfield(L, -2, "bytes");
    slots_push(L, &encoder->slots, largest[i]);
    lua_setfield(L, -2, "value");
  }
  lua_replace(L, -2);
}

static void push_named(Encoder *encoder) {
  lua_State *L = encoder->L;
  int names = encoder_push_work(encoder, WORK_NAMES);
  lua_newtable(L);
  for (uint32_t slot = 0; slot < encoder->slots.count && lua_rawlen(L, -1) < MOST_NAMES; slot++) {
    bool is_named = lua_rawgeti(L, names, slot) != LUA_TNIL;
    lua_pop(L, 1);
    if (!is_named) continue;
    push_item(encoder, slot);
    lua_rawgeti(L, names, slot);
    lua_setfield(L, -2, "name");
    lua_pop(L, 1);
  }
  lua_replace(L, names);
}

static void push_refused(Encoder *encoder) {
  lua_State *L = encoder->L;
  int texts = encoder_push_work(encoder, WORK_REFUSALS);
  lua_newtable(L);
  for (lua_Integer i = 1; 2 * i <= (lua_Integer)lua_rawlen(L, texts); i++) {
    lua_createtable(L, 0, 2);
    lua_rawgeti(L, texts, 2 * i - 1);
    lua_setfield(L, -2, "path");
    lua_rawgeti(L, texts, 2 * i);
    lua_setfield(L, -2, "reason");
    lua_rawseti(L, -2, i);
  }
  lua_replace(L, texts);
}

/* Pops a path and a value into a new item of the list. */
static void add_report_item(lua_State *L, int list, const char *field) {
  lua_createtable(L, 0, 2);
  lua_insert(L, -3);
  lua_setfield(L, -3, field);
  lua_setfield(L, -2, "path");
  lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
}

/* For the change on top. */
static void report_change(Encoder *encoder, int settings, int staying) {
  lua_State *L = encoder->L;
  int change = lua_gettop(L), name = change + 1;
  int count = change_integer(L, change, CHANGE_COUNT);
  lua_rawgeti(L, change, CHANGE_NAME);
  place_push(L, encoder_push_verdicts(encoder), name);
  if (lua_isboolean(L, -1)) {
    lua_pushfstring(L, "global '%s'", lua_tostring(L, name));
    lua_pushliteral(L, "the task's code assigns it, so each worker has its own");
    add_report_item(L, staying, "reason");
  } else if (lua_rawgeti(L, change, CHANGE_REASON) != LUA_TNIL) {
    bool is_module = change_integer(L, change, CHANGE_KIND) == CHANGE_SETTINGS_STAYING;
    is_module ? lua_pushvalue(L, name) : (void)change_push_text(L, change, 0);
    lua_insert(L, -2);
    add_report_item(L, staying, "reason");
    return;
  }
  for (int i = 0; i < count; i++, lua_settop(L, name)) {
    int place = change_push_place(L, change, i);
    change_push_text(L, change, i);
    bool is_linked = !lua_isnil(L, place + PLACE_LINK);
    is_linked ? (void)baseline_push_at(L, encoder->context, place + PLACE_LINK)
              : lua_pushvalue(L, place + PLACE_VALUE);
    add_report_item(L, settings, "value");
  }
}

/* Adds `settings` and `staying` to the report on top. */
static void add_changes(Encoder *encoder) {
  lua_State *L = encoder->L;
  int report = lua_gettop(L);
  lua_newtable(L);
  lua_newtable(L);
  int changes = encoder_push_work(encoder, WORK_CHANGES);
  for (lua_Integer i = 1; lua_rawgeti(L, changes, i) != LUA_TNIL; i++, lua_settop(L, changes))
    report_change(encoder, report + 1, report + 2);
  lua_settop(L, report + 2);
  lua_setfield(L, report, "staying");
  lua_setfield(L, report, "settings");
}

/* Leaves the report on the stack, where the first slot was. */
static void explain_finish(Encoder *encoder) {
  lua_State *L = encoder->L;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_createtable(L, 0, 6);
  lua_pushinteger(L, (lua_Integer)encoder_size(encoder));
  lua_setfield(L, -2, "bytes");
  push_parts(encoder);
  lua_setfield(L, -2, "parts");
  push_named(encoder);
  lua_setfield(L, -2, "named");
  push_refused(encoder);
  lua_setfield(L, -2, "refused");
  add_changes(encoder);
  lua_replace(L, encoder->slots.base);
}

/* ---- Spares ---- */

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
                 "it is a module's private data, and too large to copy; let the "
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

/* Writes every part, the directory and the trailer, after the message's records. */
static void put_spares(Encoder *encoder) {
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

/* ---- Bases ---- */

void base_free(Base *base) {
  map_clear(&base->seen);
  memory_free(base->slots);
}

static void describe_slots(Encoder *encoder, Base *base) {
  lua_State *L = encoder->L;
  base->slots = memory_alloc(((size_t)base->slot_count + 1) * sizeof *base->slots);
  if (!base->slots) raise_no_memory(L);
  for (uint32_t slot = 0; slot < base->slot_count; slot++) {
    const Node *node = &encoder->nodes[slot];
    bool is_copy = node->kind == NODE_TABLE || node->kind == NODE_FUNCTION;
    base->slots[slot] = (BaseSlot){.lacks_origin = is_copy && !node->is_class};
    if (!base->may_change) continue;
    slots_push(L, &encoder->slots, slot);
    if (lua_istable(L, -1) || shape_is_lua_function(L, -1))
      base->slots[slot].digest = digest_contents(L, -1);
    lua_pop(L, 1);
  }
}

/* Leaves the table of the slots on the stack, where the first slot was. */
static void become_base(Encoder *encoder, Base *base) {
  base->slot_count = encoder->is_in_spares ? encoder->first_spare_slot : encoder->slots.count;
  base->lacks_entries = encoder->has_weak_tables && encoder_lacks_weak_entries(encoder);
  describe_slots(encoder, base);
  slots_push_all(encoder->L, &encoder->slots);
  lua_replace(encoder->L, encoder->slots.base);
  base->seen = encoder->seen;
  encoder->seen.size = 0;
  encoder->seen.table = NULL;
}

/* ---- Messages ---- */

/*
 * Most messages need nothing from Lua that can raise, so the first attempt runs without a protected
 * call. The encoder gives up that attempt at whatever might raise, and starts again within a
 * protected call.
 */

INTERNAL_VARIABLE const Roots TASK_ROOTS = {.noun = "argument",
                                            .changes = CHANGES_FOLLOW,
                                            .called = 1,
                                            .after_function = true,
                                            .takes_search = true};
INTERNAL_VARIABLE const Roots RESULT_ROOTS = {.noun = "result"};
/* Whether encoding pushes a value. */
static bool leaves_value(const Roots *roots) { return roots->is_explained || roots->new_base; }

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
  encoder->shape_size = encoder->kept_keys = encoder->named_count = encoder->refusals = 0;
  encoder->found_changes = encoder->sent_changes = encoder->reached = encoder->unchanged = 0;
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

/* First a table, and some steps later its entries. */
static inline void prefetch_after(const Encoder *encoder, uint32_t slot) {
  if (slot + 2 * PREFETCH_DISTANCE >= encoder->slots.count) return;
  const Node *soon = &encoder->nodes[slot + PREFETCH_DISTANCE];
  PREFETCH(soon[PREFETCH_DISTANCE].address);
  if (soon->kind == NODE_TABLE) layout_prefetch_entries(soon->address);
}

static void put_records(Encoder *encoder) {
  void (*put)(Encoder *, uint32_t) = encoder->roots->is_explained ? explain_body : put_body;
  uint32_t slot = 0;
  do {
    for (; encoder_goes_on(encoder) && slot < encoder->slots.count; slot++) {
      prefetch_after(encoder, slot);
      put(encoder, slot);
    }
  } while ((encoder->has_weak_tables && put_weak_entries(encoder)) || put_next_change(encoder));
  if (encoder->has_partials) encoder_check_partials(encoder);
  if (encoder->has_doubts) encoder_settle_doubts(encoder);
  if (encoder->has_classes) put_origins(encoder);
  if (encoder->has_returning) put_joins(encoder);
}

/*
 * The encoder's own bytes stand for the message that is yet to be made. A buffer counts against
 * whoever holds it, so the message gets a charge, to which no byte refers.
 */
static void put_charge(Encoder *encoder) {
  Pacing *pacing = &encoder->context->pacing;
  size_t bytes = 0;
  for (size_t i = 0; i < encoder->object_count; i++)
    if (encoder->objects[i]->type->kind == KIND_BUFFER)
      bytes += buffer_own_bytes((const Buffer *)encoder->objects[i]);
  if (encoder->must_restart || encoder->gave_up) return;
  if (pacing_is_short(pacing, bytes) && encoder_may_raise(encoder))
    pacing_require_room(encoder->L, pacing, bytes);
  if (bytes) put_object(encoder, charge_new(pacing->account, bytes));
}

/* Attachments come last among the objects, and no byte refers to an attachment. */
static void put_attachments(Encoder *encoder) {
  const Roots *roots = encoder->roots;
  if (roots->attachment) put_object(encoder, object_retain(roots->attachment));
  if (!encoder->may_require || encoder->gave_up || encoder->must_restart) return;
  Context *context = encoder->context;
  if (roots->changes != CHANGES_STAY && !roots->is_explained) {
    if (prelude_current(encoder->L, context, encoder->is_protected))
      put_object(encoder, credit_take(&transfer_of(context)->prelude));
    else if (context->is_host && !encoder_may_raise(encoder))
      return;
  }
  if (!roots->takes_search) return;
  Object *search = search_current(encoder->L, context, encoder->is_protected);
  if (search || encoder_may_raise(encoder))
    put_object(encoder, credit_take(&transfer_of(context)->search));
}

/* Writes the whole message, and leaves the stack as it was, but for what leaves_value allows. */
static void put_all(Encoder *encoder) {
  const Roots *roots = encoder->roots;
  encoder->slots.count = 0;
  put_byte(encoder, 0);
  put_number(encoder, (uint32_t)encoder->count);
  put_roots(encoder);
  if (leaves_value(roots)) encoder_make_slot_room(encoder);
  if (encoder->has_slot_room) {
    put_records(encoder);
    unsigned char room = slots_room(encoder->slots.count);
    if (encoder->has_candidates && !roots->is_explained && !encoder->must_restart)
      put_spares(encoder);
    if (roots->is_explained && !encoder->must_restart) explain_finish(encoder);
    if (roots->new_base && !encoder->must_restart) become_base(encoder, roots->new_base);
    encoder->bytes[0] = room | encoder->header;
    lua_settop(encoder->L, encoder->slots.base - (encoder->must_restart || !leaves_value(roots)));
  }

  if (encoder->context->pacing.account && memory_account() && !roots->is_uncharged)
    put_charge(encoder);
  if (encoder->may_require || roots->attachment) put_attachments(encoder);
}

static int encode_protected(lua_State *L) {
  Encoder *encoder = lua_touserdata(L, 1);
  luaL_checkstack(L, WORKING_ROOM, "too many values to hand over");
  encoder->first = 2;
  lua_pushnil(L);
  encoder->verdicts = lua_gettop(L);
  for (put_all(encoder); encoder->must_restart; put_all(encoder)) {
    abandon(encoder);
    begin(encoder, true);
  }
  return leaves_value(encoder->roots);
}

static int try_again_protected(Encoder *encoder) {
  lua_State *L = encoder->L;
  context_check_open(L, encoder->context);
  luaL_checkstack(L, encoder->count + 2, "too many values to hand over");
  lua_pushcfunction(L, encode_protected);
  lua_pushlightuserdata(L, encoder);
  for (int i = 0; i < encoder->count; i++) lua_pushvalue(L, encoder->first + i);
  begin(encoder, true);
  int status = compat_pcall(L, encoder->count + 1, leaves_value(encoder->roots), 0);
  map_clear(&encoder->decisions);
  if (status != LUA_OK) abandon(encoder);
  return status;
}

int encode_try(Encoder *encoder, lua_State *L, Context *context, int first, int count,
               const Roots *roots, Draft *draft) {
  STACK_MARK(L);
  encoder->L = L;
  encoder->context = context;
  encoder->roots = roots;
  encoder->first = first;
  encoder->count = count;
  encoder->comparison =
      roots->comparison ? roots->comparison : ++transfer_of(context)->last_comparison;
  encoder->decisions.size = 0;
  encoder->decisions.table = NULL;
  begin(encoder, false);
  encoder->gave_up = context->is_closed || leaves_value(roots) || !lua_checkstack(L, WORKING_ROOM);
  if (!encoder->gave_up) put_all(encoder);
  if (encoder->gave_up) {
    abandon(encoder);
    int status = try_again_protected(encoder);
    if (status != LUA_OK) return status;
  }
  ASSERT_PUSHED(L, leaves_value(roots));
  *draft = draft_of(encoder);
  return LUA_OK;
}

Draft encode(Encoder *encoder, lua_State *L, Context *context, int first, int count,
             const Roots *roots) {
  Draft draft = {0};
  if (encode_try(encoder, L, context, first, count, roots, &draft) != LUA_OK) lua_error(L);
  return draft;
}

Message *encode_message(lua_State *L, Context *context, int first, int count, const Roots *roots) {
  Encoder encoder;
  Draft draft = encode(&encoder, L, context, first, count, roots);
  Account *account = encoder_switch_account(&encoder);
  Message *message = message_new(&draft);
  memory_charge_to(account);
  encoder_free(&encoder);
  if (!message) raise_no_memory(L);
  return message;
}

BoxedMessage *encode_boxed(lua_State *L, Context *context, int first, int count,
                           const Roots *roots) {
  STACK_MARK(L);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  box->object = message_box(encode_message(L, context, first, count, roots));
  ASSERT_PUSHED(L, 1);
  return box->object;
}

static int box_values(lua_State *L) {
  int count = lua_gettop(L) - 2;
  encode_boxed(L, lua_touserdata(L, count + 1), 1, count, lua_touserdata(L, count + 2));
  return 1;
}

BoxedMessage *encode_or_excuse(lua_State *L, Context *context, int count, const Roots *roots) {
  STACK_MARK(L);
  int first = lua_gettop(L) - count + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushcfunction(L, box_values);
  lua_insert(L, first);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)roots);
  if (compat_pcall(L, count + 2, 1, 0) != LUA_OK) {
    if (!error_is(L, context, first, "transfer")) lua_error(L);
    lua_pushnil(L);
    lua_getfield(L, first, "message");
    encode_boxed(L, context, first + 1, 2, &RESULT_ROOTS);
    lua_replace(L, first);
    lua_settop(L, first);
  }
  ASSERT_PUSHED(L, 1 - count);
  return ((Handle *)lua_touserdata(L, first))->object;
}

Message *encode_text(const char *text) {
  static const unsigned char BYTES[] = {0, 1, TAG_BLOB};
  Object *blob = (Object *)blob_new(text, strlen(text));
  return blob ? message_new(&(Draft){BYTES, sizeof BYTES, &blob, 1, 0}) : NULL;
}

Draft encode_first_results(const FutureList *futures) {
  static const unsigned char BYTES[] = {0, 1, TAG_FIRST_RESULTS};
  for (size_t i = 0; i < futures->count; i++) object_retain(futures->items[i]);
  return (Draft){BYTES, sizeof BYTES, (Object *const *)futures->items, futures->count, 0};
}

/* ---- Explain ---- */

void explain_push(lua_State *L, Context *context, int first) {
  STACK_MARK(L);
  static const Roots ROOTS = {.noun = "argument",
                              .changes = CHANGES_FOLLOW,
                              .called = 1,
                              .after_function = true,
                              .is_explained = true};
  Encoder encoder;
  Draft draft = encode(&encoder, L, context, first, lua_gettop(L) - first + 1, &ROOTS);
  draft_discard(&draft);
  encoder_free(&encoder);
  ASSERT_PUSHED(L, 1);
}

/*
 * The entry points of encode.h, and the order of a message's sections. Most messages need nothing
 * from Lua that can raise, so the first attempt runs without a protected call. The encoder gives up
 * that attempt at whatever might raise, and starts again within a protected call.
 */
#include "transfer/encode.h"

#include "context/error.h"
#include "context/handle.h"
#include "shared/buffer.h"
#include "transfer/encode_changes.h"
#include "transfer/encode_origins.h"
#include "transfer/encode_report.h"
#include "transfer/encode_spares.h"
#include "transfer/encode_walk.h"
#include "transfer/refusal.h"

INTERNAL_VARIABLE const Roots TASK_ROOTS = {.noun = "argument",
                                            .changes = CHANGES_FOLLOW,
                                            .called = 1,
                                            .after_function = true,
                                            .takes_search = true,
                                            .is_charged = true};
INTERNAL_VARIABLE const Roots RESULT_ROOTS = {.noun = "result"};
INTERNAL_VARIABLE const Roots CHARGED_RESULT_ROOTS = {.noun = "result", .is_charged = true};

/* About what a task or a queue's entry takes beside its values, and what a shared object takes. */
#define CHARGE_FOR_EACH ((size_t)128)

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

static void put_records(Encoder *encoder) {
  void (*put)(Encoder *, uint32_t) = encoder->roots->is_explained ? explain_body : put_body;
  uint32_t slot = 0;
  do {
    for (; encoder_goes_on(encoder) && slot < encoder->slots.count; slot++) put(encoder, slot);
  } while ((encoder->has_weak_tables && put_weak_entries(encoder)) || put_next_change(encoder));
  if (encoder->has_partials) encoder_check_partials(encoder);
  if (encoder->has_doubts) encoder_settle_doubts(encoder);
  if (encoder->has_classes) put_origins(encoder);
  if (encoder->has_returning) put_joins(encoder);
}

/* No byte refers to the charge. */
static void put_charge(Encoder *encoder) {
  if (encoder->must_restart || encoder->gave_up || !encoder_may_raise(encoder)) return;
  size_t bytes = encoder_size(encoder) + 2 * CHARGE_FOR_EACH;
  for (size_t i = 0; i < encoder->object_count; i++) {
    const Object *object = encoder->objects[i];
    bytes += CHARGE_FOR_EACH +
             (object->type->kind == KIND_BUFFER ? buffer_own_bytes((const Buffer *)object) : 0);
  }
  put_object(encoder, pacing_charge(encoder->L, &encoder->context->pacing, bytes));
}

/* Attachments come last among the objects, and no byte refers to an attachment. */
static void put_attachments(Encoder *encoder) {
  const Roots *roots = encoder->roots;
  if (roots->attachment) put_object(encoder, object_retain(roots->attachment));
  if (!encoder->may_require || encoder->gave_up || encoder->must_restart) return;
  Context *context = encoder->context;
  if (roots->changes != CHANGES_STAY && !roots->is_explained) {
    if (context->library->prelude(encoder->L, context, encoder->is_protected))
      put_object(encoder, credit_take(&context->prelude));
    else if (context->is_host && !encoder_may_raise(encoder))
      return;
  }
  if (!roots->takes_search) return;
  Object *search = context->library->search_settings(encoder->L, context, encoder->is_protected);
  if (search || encoder_may_raise(encoder)) put_object(encoder, credit_take(&context->search));
}

/* Writes the whole message, and leaves the stack as it was but for the report of `explain`. */
static void put_all(Encoder *encoder) {
  encoder->slots.count = 0;
  put_byte(encoder, 0);
  put_number(encoder, (uint32_t)encoder->count);
  put_roots(encoder);
  if (encoder->roots->is_explained) encoder_make_slot_room(encoder);
  if (encoder->has_slot_room) {
    put_records(encoder);
    unsigned char room = slots_room(encoder->slots.count);
    bool has_report = encoder->roots->is_explained && !encoder->must_restart;
    if (has_report)
      explain_finish(encoder);
    else if (encoder->has_candidates && !encoder->must_restart)
      put_spares(encoder);
    encoder->bytes[0] = room | encoder->header;
    lua_settop(encoder->L, encoder->slots.base - !has_report);
  }
  if (encoder->context->pacing.account && encoder->roots->is_charged) put_charge(encoder);
  if (encoder->may_require || encoder->roots->attachment) put_attachments(encoder);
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
  int status = compat_pcall(L, encoder->count + 1, encoder->roots->is_explained, 0);
  map_clear(&encoder->decisions);
  if (status == LUA_OK) return;
  abandon(encoder);
  lua_error(L);
}

Draft encode(Encoder *encoder, lua_State *L, Context *context, int first, int count,
             const Roots *roots) {
  STACK_MARK(L);
  encoder->L = L;
  encoder->context = context;
  encoder->roots = roots;
  encoder->first = first;
  encoder->count = count;
  encoder->comparison = roots->comparison ? roots->comparison : ++context->last_comparison;
  encoder->decisions.size = 0;
  encoder->decisions.table = NULL;
  begin(encoder, false);
  encoder->gave_up = context->is_closed || roots->is_explained || !lua_checkstack(L, WORKING_ROOM);
  if (!encoder->gave_up) put_all(encoder);
  if (encoder->gave_up) {
    abandon(encoder);
    try_again_protected(encoder);
  }
  ASSERT_PUSHED(L, roots->is_explained);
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

/* Decodes the values that may be the receiver's own, and their spares if they are not. */
#include "context/error.h"
#include "transfer/decoder.h"
#include "transfer/name.h"
#include "transfer/origin.h"

static PartEntry part_at(const Decoder *decoder, uint32_t place) {
  const unsigned char *end = message_bytes(decoder->message) + decoder->message->size;
  PartEntry entry;
  memcpy(&entry, end - sizeof(Trailer) - (decoder->trailer.part_count - place) * sizeof entry,
         sizeof entry);
  return entry;
}

/* The place of the first part whose key is not below that key. */
static uint32_t find_part(const Decoder *decoder, uint32_t key) {
  uint32_t low = 0;
  for (uint32_t high = decoder->trailer.part_count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (part_at(decoder, middle).key < key)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static Decoder decoder_at(const Decoder *decoder, uint32_t offset, uint32_t object) {
  Decoder part = *decoder;
  part.at = message_bytes(decoder->message) + offset;
  part.object = decoder->message->objects + object;
  part.is_in_spares = true;
  return part;
}

static void append_integer(lua_State *L, int list, ptrdiff_t integer) {
  lua_pushinteger(L, integer);
  lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
}

/* A part's value is made at once, and filled later, so that depth needs no recursion. */
static void push_part(Decoder *decoder, uint32_t key) {
  lua_State *L = decoder->L;
  int parts = decoder_push_work(decoder, DECODER_WORK_PARTS);
  if (lua_rawgeti(L, parts, key) == LUA_TNIL) {
    PartEntry entry = part_at(decoder, find_part(decoder, key));
    Decoder part = decoder_at(decoder, entry.offset, entry.object);
    part.part_slot = key / 2;
    decoder_push_value(&part);
    lua_copy(L, -1, -2);
    lua_rawseti(L, parts, key);
    int unfilled = decoder_push_work(decoder, WORK_UNFILLED);
    append_integer(L, unfilled, part.at - message_bytes(decoder->message));
    append_integer(L, unfilled, part.object - decoder->message->objects);
    lua_pop(L, 1);
  }
  lua_replace(L, parts);
}

void push_spare(Decoder *decoder, uint32_t slot) { push_part(decoder, 2 * slot); }

static void push_spare_copy(Decoder *decoder) {
  push_part(decoder, 2 * (decoder->is_in_spares ? decoder->part_slot : decoder->slots.count) + 1);
}

/* Replaces all from the index on with an error, made from the path and the reason on top. */
static void fail_at(Decoder *decoder, int index) {
  error_push_transfer(decoder->L, decoder->context);
  lua_replace(decoder->L, index);
  lua_settop(decoder->L, index);
  decoder_fail(decoder);
}

/* With the reason on top. */
static void refuse_name(Decoder *decoder, const Name *name) {
  lua_State *L = decoder->L;
  name_push_text(L, name);
  lua_pushfstring(L,
                  name->pattern_size
                      ? "%s; it cannot be copied, so make it inside the task, or once for each "
                        "worker with Executors.newThreadLocal"
                      : "%s\nA module is never copied: make it load there, or send the "
                        "functions and data that the task needs in its place",
                  lua_tostring(L, -2));
  fail_at(decoder, lua_gettop(L) - 2);
}

static bool push_earlier_copy(const Decoder *decoder, const Name *name) {
  if (lua_isnil(decoder->L, decoder->memo)) return false;
  if (lua_rawgetp(decoder->L, decoder->memo, name) != LUA_TNIL) return true;
  lua_pop(decoder->L, 1);
  return false;
}

void push_owned(Decoder *decoder) {
  lua_State *L = decoder->L;
  bool has_spare = *decoder->at++;
  Name *name = get_object(decoder);
  if (push_earlier_copy(decoder, name) || name_resolve(L, decoder->context, name, decoder->memo))
    return;
  if (!has_spare) {
    refuse_name(decoder, name);
    return;
  }
  if (lua_isnil(L, decoder->memo)) {
    lua_newtable(L);
    lua_replace(L, decoder->memo);
  }
  decoder_push_work(decoder, WORK_MISMATCH);
  const char *reason = lua_tostring(L, -2);
  lua_pushfstring(L, "%s had to be copied, because %s", name_push_text(L, name), reason);
  lua_rawseti(L, -3, 1);
  lua_pop(L, 3);
  push_spare_copy(decoder);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, decoder->memo, name);
}

static Lineage get_lineage(Decoder *decoder) {
  Lineage lineage = {.count = *decoder->at++};
  get_bytes(decoder, lineage.identifiers, lineage.count * sizeof(lua_Integer));
  return lineage;
}

/* A task must get what its sender has, whatever has happened to an ancestor here since. */
static bool push_ancestor(Decoder *decoder) {
  lua_State *L = decoder->L;
  Lineage lineage = get_lineage(decoder);
  if (!decoder->task_serial && origin_push_task_copy(L, decoder->context, &lineage)) return true;
  if (!origin_push(L, decoder->context, &lineage)) return false;
  if (!decoder->task_serial || origin_is_as_sent(L, decoder->context)) return true;
  lua_pop(L, 1);
  return false;
}

void push_returning(Decoder *decoder) {
  if (!push_ancestor(decoder)) push_spare_copy(decoder);
  decoder_keep(decoder);
}

/* The copy may not be filled yet. */
void apply_origin(Decoder *decoder) {
  lua_State *L = decoder->L;
  int arrivals = decoder_push_work(decoder, WORK_ARRIVALS);
  decoder_push_value(decoder);
  lua_rawseti(L, arrivals, (lua_Integer)lua_rawlen(L, arrivals) + 1);
  append_integer(L, arrivals, decoder->at - message_bytes(decoder->message));
  get_lineage(decoder);
  lua_pop(L, 1);
}

void apply_join(Decoder *decoder) {
  lua_State *L = decoder->L;
  slots_push(L, &decoder->slots, get_number(decoder));
  int number = *decoder->at++;
  int ancestor_number = *decoder->at++;
  if (push_ancestor(decoder)) {
    lua_upvaluejoin(L, -2, number, -1, ancestor_number);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

void push_refusal_error(Decoder *decoder) {
  lua_State *L = decoder->L;
  size_t length;
  const char *path = get_name(decoder, &length);
  const char *reason = get_name(decoder, &length);
  lua_rawgeti(L, decoder_push_work(decoder, WORK_MISMATCH), 1);
  const char *mismatch = lua_tostring(L, -1);
  lua_pushstring(L, path);
  lua_pushfstring(L, mismatch ? "%s. %s" : "%s", reason, mismatch);
  fail_at(decoder, lua_gettop(L) - 3);
}

void set_spare_upvalue(Decoder *decoder, int number) {
  lua_State *L = decoder->L;
  int function = lua_gettop(L);
  lua_Integer cell;
  get_bytes(decoder, &cell, sizeof cell);
  decoder_push_value(decoder);
  lua_setupvalue(L, function, number);
  int cells = decoder_push_work(decoder, WORK_CELLS);
  if (lua_rawgeti(L, cells, cell) != LUA_TNIL) {
    lua_rawgeti(L, cells, -cell);
    lua_upvaluejoin(L, function, number, cells + 1, (int)lua_tointeger(L, -1));
  } else {
    lua_pushvalue(L, function);
    lua_rawseti(L, cells, cell);
    lua_pushinteger(L, number);
    lua_rawseti(L, cells, -cell);
  }
  lua_settop(L, function);
}

static void apply_spare_records(Decoder part) {
  while (decoder_apply_record(&part)) continue;
}

/* Applies each weak table's entry whose parts have all been decoded. True if there was any. */
static bool apply_conditional_parts(Decoder *decoder) {
  lua_State *L = decoder->L;
  int parts = decoder_push_work(decoder, DECODER_WORK_PARTS);
  bool has_applied = false;
  for (uint32_t place = find_part(decoder, FIRST_CONDITIONAL_PART);
       place < decoder->trailer.part_count; place++, lua_settop(L, parts)) {
    PartEntry entry = part_at(decoder, place);
    Decoder part = decoder_at(decoder, entry.offset, entry.object);
    bool applies = lua_rawgeti(L, parts, entry.key) == LUA_TNIL;
    for (int conditions = *part.at++; conditions > 0; conditions--)
      applies &= lua_rawgeti(L, parts, get_number(&part)) != LUA_TNIL;
    if (!applies) continue;
    lua_pushboolean(L, has_applied = true);
    lua_rawseti(L, parts, entry.key);
    apply_spare_records(part);
  }
  lua_pop(L, 1);
  return has_applied;
}

static void fill_parts(Decoder *decoder) {
  lua_State *L = decoder->L;
  int unfilled = decoder_push_work(decoder, WORK_UNFILLED);
  lua_Integer next = 1;
  do {
    for (; next < (lua_Integer)lua_rawlen(L, unfilled); next += 2, lua_pop(L, 2)) {
      lua_rawgeti(L, unfilled, next);
      lua_rawgeti(L, unfilled, next + 1);
      apply_spare_records(
          decoder_at(decoder, (uint32_t)lua_tointeger(L, -2), (uint32_t)lua_tointeger(L, -1)));
    }
  } while (next > 1 && apply_conditional_parts(decoder));
  lua_pop(L, 1);
}

void decoder_finish_work(Decoder *decoder) {
  lua_State *L = decoder->L;
  if (decoder->trailer.part_count) fill_parts(decoder);
  int arrivals = decoder_push_work(decoder, WORK_ARRIVALS);
  for (lua_Integer i = 1; lua_rawgeti(L, arrivals, i + 1) != LUA_TNIL; i += 2, lua_pop(L, 2)) {
    Decoder record = decoder_at(decoder, (uint32_t)lua_tointeger(L, -1), 0);
    Lineage lineage = get_lineage(&record);
    lua_rawgeti(L, arrivals, i);
    origin_note_arrival(L, decoder->context, &lineage, decoder->task_serial);
  }
  lua_pop(L, 2);
}

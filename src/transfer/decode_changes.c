/*
 * Decodes changes. A value of a change may fail to arrive, as a module that does not load here
 * does. That is no failure of the task, which may never read the value. So the error takes the
 * value's place for now, and each change that turns out to reach such an error is then refused.
 */
#include "transfer/decoder.h"
#include "transfer/graph.h"
#include "transfer/origin.h"
#include "transfer/place.h"

void apply_change(Decoder *decoder) {
  lua_State *L = decoder->L;
  int count = (int)get_number(decoder);
  int changes = decoder_push_work(decoder, DECODER_WORK_CHANGES);
  decoder->is_lenient = true;
  lua_createtable(L, count, 0);
  for (int field = 1; field <= count; field++) {
    decoder_push_value(decoder);
    lua_rawseti(L, changes + 1, field);
  }
  shape_append(L, changes);
  lua_pop(L, 1);
}

void decoder_fail(Decoder *decoder) {
  lua_State *L = decoder->L;
  if (!decoder->is_lenient) lua_error(L);
  int faults = decoder_push_work(decoder, WORK_FAULTS);
  lua_pushboolean(L, decoder->is_in_spares);
  place_set(L, faults, faults - 1);
  lua_pop(L, 1);
}

typedef struct {
  const Context *context;
  int faults;
} FaultSearch;

static WalkStep stop_at_fault(lua_State *L, void *argument) {
  const FaultSearch *search = argument;
  place_push(L, search->faults, lua_gettop(L));
  bool is_fault = !lua_isnil(L, -1);
  lua_pop(L, 1);
  return is_fault ? WALK_STOP : origin_is_part_of_copy(L, search->context) ? WALK_INTO : WALK_PAST;
}

/* If the value at the index reaches an error that stands for a value, that error is then on top. */
static bool finds_fault(lua_State *L, FaultSearch *search, int value) {
  lua_pushvalue(L, value);
  return !graph_walk(L, stop_at_fault, search);
}

/* With the error on top. A module's options are kept, to be reported. */
static void refuse_for_fault(lua_State *L, int change) {
  lua_getfield(L, -1, "message");
  const char *message = lua_tostring(L, -1);
  if (change_integer(L, change, CHANGE_KIND) < CHANGE_SETTINGS)
    lua_pushfstring(L, "%s has not arrived: %s", change_push_text(L, change, 0), message);
  change_refuse(L, change);
}

static bool has_fault_in_spare(lua_State *L, int faults) {
  bool is_found = false;
  for (lua_pushnil(L); lua_next(L, faults); lua_pop(L, 1)) is_found |= lua_toboolean(L, -1);
  return is_found;
}

/* The task's own values reach no value of a change, but they may share a spare with it. */
void decoder_push_changes(Decoder *decoder, int count) {
  lua_State *L = decoder->L;
  int changes = decoder_push_work(decoder, DECODER_WORK_CHANGES);
  FaultSearch search = {decoder->context, decoder_push_work(decoder, WORK_FAULTS)};
  int change = search.faults + 1;
  bool has_faults = !shape_is_empty(L, search.faults);
  if (has_faults && has_fault_in_spare(L, search.faults))
    for (int value = changes - count; value < changes; value++, lua_settop(L, search.faults))
      if (finds_fault(L, &search, value)) lua_error(L);
  for (lua_Integer i = 1; has_faults && lua_rawgeti(L, changes, i) != LUA_TNIL; i++) {
    if (finds_fault(L, &search, change)) refuse_for_fault(L, change);
    lua_settop(L, search.faults);
  }
  lua_settop(L, changes);
}

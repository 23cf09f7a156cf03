/* WORK_SIZES has the bytes of each slot's records, WORK_NAMES the name of each named slot. */
#include "transfer/encode_report.h"

#include "transfer/baseline.h"
#include "transfer/encode_walk.h"
#include "transfer/path.h"

#define MOST_PARTS 10
#define DEEPEST_PART 4 /* so that a linked list is not all that a report shows */
#define MOST_NAMES 1000

void explain_body(Encoder *encoder, uint32_t slot) {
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

void explain_finish(Encoder *encoder) {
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

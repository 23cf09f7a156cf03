#include "values/freeze.h"

#include "state/error.h"
#include "values/encoder_state.h"
#include "values/shape.h"

/* A string of this length is copied only once. A shorter one is, while it is among the recent. */
#define UNIQUE_LENGTH 128
#define RECENT_STRINGS 1024

/* A table that is nested no deeper than this is filled at once, while it is in the cache. */
#define FREEZE_DEPTH 8
#define SLOTS_FOR_FILLING 3

enum { QUEUE_ORIGINAL = 1, QUEUE_COPY, QUEUE_PARENT, QUEUE_FIELDS = QUEUE_PARENT };

/*
 * A table gets its room where it is first mentioned. A deep table is filled later, from the queue.
 * Nothing in between makes a Lua object, so no finalizer can run and change the table meanwhile.
 */
typedef struct {
  lua_State *L;
  Context *context;
  Snapshot *snapshot;
  /*
   * The stack index of a list with QUEUE_FIELDS values for each table that is unfilled or leads to
   * such a table. A filled table's copy is NULL there.
   */
  int queue;
  int depth;
  uint32_t queued, parent;
  struct {
    const char *original;
    const FrozenString *copy;
  } recent[RECENT_STRINGS];
} Freezer;

static void push_queued_field(const Freezer *freezer, uint32_t number, int field) {
  lua_rawgeti(freezer->L, freezer->queue, QUEUE_FIELDS * (lua_Integer)number + field);
}

static void push_queued(const void *freezer, uint32_t number) {
  push_queued_field(freezer, number, QUEUE_ORIGINAL);
}

static uint32_t parent_of_queued(const void *graph, uint32_t number) {
  const Freezer *freezer = graph;
  push_queued_field(freezer, number, QUEUE_PARENT);
  uint32_t parent = (uint32_t)lua_tointeger(freezer->L, -1);
  lua_pop(freezer->L, 1);
  return parent;
}

static _Noreturn void refuse_freezing(Freezer *freezer, int value, const char *reason) {
  lua_State *L = freezer->L;
  lua_pushvalue(L, value);
  path_push_steps(L, &(Ancestry){freezer, parent_of_queued, push_queued}, freezer->parent);
  const char *path = lua_pushfstring(L, "argument #1%s", lua_tostring(L, -1));
  lua_pushfstring(L, "%s cannot be frozen: %s", path, reason);
  error_make(L, freezer->context, "transfer");
  lua_pushstring(L, path);
  lua_setfield(L, -2, "path");
  error_locate(L);
  lua_error(L);
  UNREACHABLE();
}

static const void *copy_of(const Freezer *freezer, const void *original) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a Map's values are numbers */
  return (const void *)(uintptr_t)map_get(&freezer->snapshot->copies, (uintptr_t)original);
}

static const void *note_copy(Freezer *freezer, const void *original, const void *copy) {
  if (!copy || !map_add(&freezer->snapshot->copies, (uintptr_t)original, (uintptr_t)copy))
    raise_no_memory(freezer->L);
  return copy;
}

static const FrozenString *freeze_string(Freezer *freezer, int index) {
  size_t size;
  const char *bytes = lua_tolstring(freezer->L, index, &size);
  if (size >= UNIQUE_LENGTH) {
    const FrozenString *copy = copy_of(freezer, bytes);
    return copy ? copy
                : note_copy(freezer, bytes, snapshot_add_string(freezer->snapshot, bytes, size));
  }
  size_t place = (size_t)(digest_mix(0, (uintptr_t)bytes) % RECENT_STRINGS);
  if (freezer->recent[place].original != bytes) {
    freezer->recent[place].original = bytes;
    freezer->recent[place].copy = snapshot_add_string(freezer->snapshot, bytes, size);
  }
  if (!freezer->recent[place].copy) raise_no_memory(freezer->L);
  return freezer->recent[place].copy;
}

static size_t list_length_of(lua_State *L, int table) {
  size_t length = 0;
  for (; lua_rawgeti(L, table, (lua_Integer)length + 1) != LUA_TNIL; lua_pop(L, 1)) length++;
  lua_pop(L, 1);
  return length;
}

static void fill_frozen(Freezer *freezer, int table, FrozenTable *copy, uint32_t number);

static const FrozenTable *freeze_table(Freezer *freezer, int table) {
  lua_State *L = freezer->L;
  const FrozenTable *known = copy_of(freezer, lua_topointer(L, table));
  if (known) return known;
  if (shape_has_metatable(L, table))
    refuse_freezing(freezer, table,
                    "it has a metatable, which a frozen table would lose; freeze its data alone");
  size_t list_length = list_length_of(L, table), count = shape_count(L, table, SIZE_MAX);
  if (count > FROZEN_MOST_ENTRIES || freezer->queued == FROZEN_MOST_ENTRIES)
    refuse_freezing(freezer, table, "the limit is 2^31 - 1 tables, with as many entries each");
  FrozenTable *copy = snapshot_add_table(freezer->snapshot, list_length, count - list_length);
  note_copy(freezer, lua_topointer(L, table), copy);
  copy->length = (int64_t)lua_rawlen(L, table);
  uint32_t number = freezer->queued++;
  lua_Integer before = QUEUE_FIELDS * (lua_Integer)number;
  bool is_deep = freezer->depth == FREEZE_DEPTH;
  lua_pushvalue(L, table);
  lua_rawseti(L, freezer->queue, before + QUEUE_ORIGINAL);
  lua_pushlightuserdata(L, is_deep ? copy : NULL);
  lua_rawseti(L, freezer->queue, before + QUEUE_COPY);
  lua_pushinteger(L, freezer->parent);
  lua_rawseti(L, freezer->queue, before + QUEUE_PARENT);
  if (is_deep) return copy;
  fill_frozen(freezer, table, copy, number);
  if (freezer->queued == number + 1) freezer->queued = number;
  return copy;
}

/* A table that is frozen already stays where it is. */
static const FrozenTable *refer_to_frozen(Freezer *freezer, int index) {
  lua_State *L = freezer->L;
  const FrozenTable *table = proxy_test(L, freezer->context, index);
  if (!table)
    refuse_freezing(freezer, index,
                    lua_pushfstring(L,
                                    "it is a %s, and a frozen table holds only booleans, numbers, "
                                    "strings and tables; pass it beside the frozen table",
                                    luaL_typename(L, index)));
  if (copy_of(freezer, table->snapshot)) return table;
  if (!snapshot_hold(freezer->snapshot, object_retain(table->snapshot))) raise_no_memory(L);
  note_copy(freezer, table->snapshot, table->snapshot);
  return table;
}

static FrozenValue freeze_value(Freezer *freezer, int index) {
  lua_State *L = freezer->L;
  switch (lua_type(L, index)) {
  case LUA_TBOOLEAN: return (FrozenValue){{lua_toboolean(L, index)}, FROZEN_BOOLEAN};
  case LUA_TNUMBER:
    return lua_isinteger(L, index)
               ? (FrozenValue){{lua_tointeger(L, index)}, FROZEN_INTEGER}
               : (FrozenValue){{.number = lua_tonumber(L, index)}, FROZEN_FLOAT};
  case LUA_TSTRING: return (FrozenValue){{.string = freeze_string(freezer, index)}, FROZEN_STRING};
  case LUA_TTABLE: return frozen_table_value(freeze_table(freezer, index));
  default: return frozen_table_value(refer_to_frozen(freezer, index));
  }
}

/* An inline key needs no copy of its own: `text` then describes Lua's string. */
static FrozenValue freeze_key(Freezer *freezer, int index, FrozenString *text) {
  if (lua_type(freezer->L, index) != LUA_TSTRING) return freeze_value(freezer, index);
  text->bytes = lua_tolstring(freezer->L, index, &text->size);
  FrozenValue key = {{.string = text}, FROZEN_STRING};
  return frozen_is_inline(key) ? key : freeze_value(freezer, index);
}

static void fill_frozen(Freezer *freezer, int table, FrozenTable *copy, uint32_t number) {
  lua_State *L = freezer->L;
  uint32_t parent = freezer->parent;
  int top = lua_gettop(L);
  freezer->parent = number;
  freezer->depth++;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    FrozenString text;
    FrozenValue key = freeze_key(freezer, top + 1, &text);
    frozen_set(copy, key, freeze_value(freezer, top + 2));
    if (pacing_is_short(&freezer->context->pacing, 0))
      pacing_require_room(L, &freezer->context->pacing, 0);
  }
  freezer->depth--;
  freezer->parent = parent;
}

static void fill_deep_tables(Freezer *freezer) {
  lua_State *L = freezer->L;
  for (uint32_t number = 0; number < freezer->queued; number++, lua_pop(L, 2)) {
    push_queued_field(freezer, number, QUEUE_COPY);
    push_queued(freezer, number);
    FrozenTable *copy = lua_touserdata(L, -2);
    if (copy) fill_frozen(freezer, lua_gettop(L), copy, number);
  }
}

void freeze_push(lua_State *L, Context *context, int table) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK + SLOTS_FOR_FILLING * FREEZE_DEPTH, NULL);
  Snapshot *snapshot = proxy_push_new_snapshot(L, context);
  lua_newtable(L);
  Freezer freezer = {L, context, snapshot, .queue = lua_gettop(L), .parent = NO_PARENT};
  const FrozenTable *root = freeze_table(&freezer, table);
  fill_deep_tables(&freezer);
  map_clear(&snapshot->copies);
  lua_pop(L, 1);

  proxy_push(L, context, root);
  lua_replace(L, -2);
  pacing_look(L, &context->pacing);
  ASSERT_PUSHED(L, 1);
}

static void push_room_for(lua_State *L, const FrozenTable *table) {
  size_t others = ((size_t)table->slot_count + 1) / 3 * 2;
  bool has_holes = table->length != table->list_length;
  if (has_holes && !shape_fits_list((lua_Unsigned)table->length, table->list_length + others)) {
    lua_createtable(L, 0, (int)((table->list_length + others) & INT_MAX));
    return;
  }
  lua_createtable(L, (int)table->length, (int)(others & INT_MAX));
  if (has_holes) shape_fix_length(L, table->length);
}

/* `copies` has each table's copy under its address, and in its list the addresses to fill. */
static void push_thawed(lua_State *L, Context *context, int copies, FrozenValue value,
                        lua_Integer *queued) {
  if (value.type != FROZEN_TABLE) {
    proxy_push_value(L, context, value);
    return;
  }
  const FrozenTable *table = value.as.table;
  if (lua_rawgetp(L, copies, table) != LUA_TNIL) return;
  push_room_for(L, table);
  lua_copy(L, -1, -2);
  lua_rawsetp(L, copies, table);
  lua_pushlightuserdata(L, (void *)table);
  lua_rawseti(L, copies, ++*queued);
}

void thaw_push(lua_State *L, Context *context, const FrozenTable *table) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  int copies = lua_gettop(L);
  lua_Integer queued = 0;
  push_thawed(L, context, copies, frozen_table_value(table), &queued);
  for (lua_Integer filled = 1; filled <= queued; filled++, lua_pop(L, 2)) {
    lua_rawgeti(L, copies, filled);
    table = lua_touserdata(L, -1);
    lua_rawgetp(L, copies, table);
    FrozenEntry entry;
    for (size_t position = 0; frozen_next(table, &position, &entry); lua_rawset(L, -3)) {
      push_thawed(L, context, copies, entry.key, &queued);
      push_thawed(L, context, copies, entry.value, &queued);
    }
  }
  lua_replace(L, copies);
  ASSERT_PUSHED(L, 1);
}

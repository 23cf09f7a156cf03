#include "values/baseline.h"

#include "values/owners.h"
#include "values/place.h"

#include <string.h>

/* Pushes the holders of the baseline that has the holder. Returns where its fields start, or 0. */
static lua_Integer push_holders_with(lua_State *L, const Context *context, int holder) {
  if (!baseline_push(L, context, holder)) return 0;
  lua_getiuservalue(L, -1, BASELINE_HOLDERS);
  lua_replace(L, -2);
  lua_pushvalue(L, holder);
  lua_rawget(L, -2);
  lua_Integer first = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return first;
}

int baseline_push_field(lua_State *L, const Context *context, int holder, int field) {
  lua_Integer first = push_holders_with(L, context, holder);
  first ? (void)lua_rawgeti(L, -1, first + field) : lua_pushnil(L);
  lua_replace(L, -2);
  return lua_type(L, -1);
}

Baseline *baseline_push_named(lua_State *L, const Context *context, int name) {
  int loaded = lua_gettop(L) + 1;
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  place_push(L, loaded, name);
  Baseline *baseline = baseline_push(L, context, lua_isboolean(L, -1) ? name : loaded + 1);
  lua_replace(L, loaded);
  lua_settop(L, loaded);
  return baseline;
}

static bool can_have_shadow(lua_State *L, const Context *context, int holder, int path) {
  if (!lua_istable(L, holder)) return shape_is_lua_function(L, holder);
  bool is_module = strlen(lua_tostring(L, path)) == lua_rawlen(L, path);
  size_t most = is_module ? MOST_MODULE_FIELDS : MOST_TABLE_ENTRIES;
  return !shape_weakness(L, holder) && shape_count(L, holder, most) <= most &&
         !standard_of(L, context, holder) &&
         !(is_module && owners_is_standard(lua_tostring(L, path)));
}

/* For the holder whose fields start at `first` in the list on top. */
static void take_shadow(lua_State *L, const Context *context, lua_Integer first) {
  int holders = lua_gettop(L);
  int holder = holders + 1;
  lua_rawgeti(L, holders, first + HOLDER_VALUE);
  lua_rawgeti(L, holders, first + HOLDER_PATH);
  bool has_shadow = can_have_shadow(L, context, holder, holder + 1);
  has_shadow ? place_push_shadow(L, holder) : lua_pushboolean(L, false);
  lua_rawseti(L, holders, first + HOLDER_SHADOW);
  lua_pushinteger(L,
                  has_shadow && lua_istable(L, holder) ? (lua_Integer)place_digest(L, holder) : 0);
  lua_rawseti(L, holders, first + HOLDER_DIGEST);
  lua_settop(L, holders);
}

static void add_holder(lua_State *L, Context *context, int baseline, int path, int value) {
  int holders = lua_gettop(L) + 1;
  lua_getiuservalue(L, baseline, BASELINE_HOLDERS);
  lua_Integer first = (lua_Integer)lua_rawlen(L, holders) + 1;
  for (int field = 0; field < HOLDER_FIELDS; field++) {
    field == HOLDER_VALUE  ? lua_pushvalue(L, value)
    : field == HOLDER_PATH ? lua_pushvalue(L, path)
                           : lua_pushboolean(L, false);
    lua_rawseti(L, holders, first + field);
  }
  lua_pushinteger(L, first);
  place_set(L, holders, value);
  take_shadow(L, context, first);
  ((Baseline *)lua_touserdata(L, baseline))->is_surveyed = false;
  lua_pushvalue(L, baseline);
  context_set(L, context, TABLE_BASELINES, value);
  lua_pop(L, 1);
}

/* A C function without upvalues is never collected, and would keep its baseline alive. */
void baseline_add(lua_State *L, Context *context, int path, int value) {
  int name = lua_gettop(L) + 1;
  if (lua_iscfunction(L, value)) return;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushstring(L, lua_tostring(L, path));
  bool returned_nothing = context_get(L, context, TABLE_MEMBERS, name) == LUA_TBOOLEAN;
  if (baseline_push(L, context, returned_nothing ? name : name + 1))
    add_holder(L, context, name + 2, path, value);
  lua_settop(L, name - 1);
}

static void baseline_accept(lua_State *L, Context *context, int holder);

/* A table that is a module already has been completed under a further name. */
void baseline_add_module(lua_State *L, Context *context, int name, int value, bool is_early) {
  int baseline = lua_gettop(L) + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (owners_is_module(L, context, value) && baseline_push(L, context, value)) {
    if (!is_early) baseline_accept(L, context, value);
    lua_settop(L, baseline - 1);
    return;
  }
  lua_settop(L, baseline - 1);
  *(Baseline *)lua_newuserdatauv(L, sizeof(Baseline), BASELINE_VALUES) =
      (Baseline){.is_early = is_early};
  lua_pushvalue(L, name);
  lua_setiuservalue(L, baseline, BASELINE_NAME);
  lua_newtable(L);
  lua_setiuservalue(L, baseline, BASELINE_HOLDERS);
  lua_pushboolean(L, true);
  is_early ? lua_pop(L, 1) : context_set(L, context, TABLE_RECENT, baseline);
  lua_pushvalue(L, baseline);
  context_set(L, context, TABLE_BASELINES, lua_isboolean(L, value) ? name : value);
  if (!lua_isboolean(L, value)) add_holder(L, context, baseline, name, value);
  lua_pop(L, 1);
}

static void forget_survey(lua_State *L, const Context *context, int holder) {
  Baseline *baseline = baseline_push(L, context, holder);
  if (baseline) baseline->is_surveyed = false;
  lua_pop(L, 1);
}

static void baseline_accept(lua_State *L, Context *context, int holder) {
  lua_Integer first = push_holders_with(L, context, holder);
  if (first) take_shadow(L, context, first);
  lua_pop(L, 1);
  forget_survey(L, context, holder);
}

static bool stop_comparing(lua_State *L, void *unused) { return (void)L, (void)unused, false; }

/*
 * If other places differ too, the old digest stays, so that the table's entries are always
 * compared.
 */
void baseline_accept_place(lua_State *L, Context *context, int holder, int key) {
  int holders = lua_gettop(L) + 1;
  lua_Integer first = push_holders_with(L, context, holder);
  if (first && lua_rawgeti(L, holders, first + HOLDER_SHADOW) == LUA_TTABLE) {
    lua_pushvalue(L, key);
    place_push(L, holder, key);
    lua_rawset(L, holders + 1);
    if (lua_istable(L, holder)) {
      bool is_same = place_compare(L, holder, holders + 1, stop_comparing, NULL);
      lua_pushinteger(L, is_same ? (lua_Integer)place_digest(L, holder) : 1);
      lua_rawseti(L, holders, first + HOLDER_DIGEST);
    }
  }
  lua_settop(L, holders - 1);
  forget_survey(L, context, holder);
}

void baseline_push_original(lua_State *L, const Context *context, int holder, int key) {
  if (baseline_push_field(L, context, holder, HOLDER_SHADOW) == LUA_TTABLE) {
    lua_pushvalue(L, key);
    lua_rawget(L, -2);
  } else {
    place_push(L, holder, key);
  }
  lua_replace(L, -2);
}

void baseline_restore_place(lua_State *L, Context *context, int holder, int key) {
  int passing = lua_gettop(L);
  place_push(L, holder, key);
  lua_insert(L, passing);
  place_set(L, holder, key);
  Standard standard = standard_of(L, context, holder);
  if (standard >= STANDARD_WHOLE_TABLES) standard = STANDARD_NONE;
  if (standard) {
    standard_push_shadow(L, context, standard);
    place_push(L, passing + 1, key);
  } else {
    baseline_push_original(L, context, holder, key);
  }
  if (place_values_are_same(L, passing, -1))
    standard ? standard_accept(L, context, standard, key)
             : baseline_accept_place(L, context, holder, key);
  lua_settop(L, passing - 1);
}

/* Pushes the holder whose fields start at `first`. Returns whether its digest is the shadow's. */
static bool push_table_holder(lua_State *L, int holders, lua_Integer first) {
  lua_rawgeti(L, holders, first + HOLDER_DIGEST);
  uint64_t digest = (uint64_t)lua_tointeger(L, -1);
  lua_rawgeti(L, holders, first + HOLDER_VALUE);
  return place_digest(L, lua_gettop(L)) == digest;
}

/* Whether an upvalue of the function whose fields start at `first` differs from its shadow. */
static bool has_changed_upvalue(lua_State *L, int holders, lua_Integer first) {
  int function = lua_gettop(L) + 1;
  bool is_same = true;
  const char *name;
  lua_rawgeti(L, holders, first + HOLDER_VALUE);
  lua_rawgeti(L, holders, first + HOLDER_SHADOW);
  for (int i = 1; is_same && (name = lua_getupvalue(L, function, i)); i++, lua_pop(L, 2)) {
    place_push_upvalue_key(L, name, i);
    lua_rawget(L, function + 1);
    is_same = place_values_are_same(L, -1, -2);
  }
  lua_settop(L, function - 1);
  return !is_same;
}

typedef struct {
  Context *context;
  int baseline, holder; /* stack indices; the holder's shadow and path follow the holder */
  int count;
} Acceptance;

/* A new plain table becomes a holder too, so that later changes inside it are seen. */
static bool add_if_new_table(lua_State *L, void *argument) {
  Acceptance *acceptance = argument;
  int value = lua_gettop(L);
  bool is_field = lua_type(L, value - 1) == LUA_TSTRING;
  lua_pushvalue(L, value - 1);
  if ((is_field || lua_isinteger(L, -1)) && lua_rawget(L, acceptance->holder + 1) == LUA_TNIL &&
      lua_istable(L, value) && !shape_has_metatable(L, value) &&
      !baseline_push(L, acceptance->context, value) &&
      !owners_crosses_by_name(L, acceptance->context, value) &&
      acceptance->count++ < MOST_CHANGES) {
    lua_pushvalue(L, acceptance->holder + 2);
    lua_pushvalue(L, value - 1);
    lua_pushfstring(L, "%c%c%s", '\0', is_field ? BY_FIELD : BY_ITEM, lua_tostring(L, -1));
    lua_replace(L, -2);
    lua_concat(L, 2);
    add_holder(L, acceptance->context, acceptance->baseline, lua_gettop(L), value);
  }
  lua_settop(L, value);
  return true;
}

typedef enum { ACCEPT_ALL, ACCEPT_NEWLY_ALTERED, NOTE_ALTERED } Pass;

/* Takes new shadows of the holders that differ, or notes them. Returns whether it took any. */
static bool accept_changes(lua_State *L, Context *context, int baseline, Pass pass) {
  int holders = lua_gettop(L) + 1;
  Acceptance acceptance = {context, baseline, holders + 1, 0};
  bool has_changed = false;
  lua_getiuservalue(L, baseline, BASELINE_HOLDERS);
  lua_Integer known = (lua_Integer)lua_rawlen(L, holders);
  for (lua_Integer first = 1; first < (lua_Integer)lua_rawlen(L, holders); first += HOLDER_FIELDS) {
    lua_settop(L, holders);
    for (int field = HOLDER_VALUE; field <= HOLDER_PATH; field++)
      lua_rawgeti(L, holders, first + field);
    bool is_table = lua_istable(L, holders + 1);
    if (!lua_istable(L, holders + 2) || (!is_table && pass != ACCEPT_ALL)) continue;
    if (first > known) {
      lua_newtable(L);
      lua_replace(L, holders + 2);
    } else if (is_table ? push_table_holder(L, holders, first)
                        : !has_changed_upvalue(L, holders, first)) {
      continue;
    }
    if (pass == NOTE_ALTERED) {
      lua_pushboolean(L, true);
      context_set(L, context, TABLE_ALTERED, holders + 1);
    }
    if (pass != ACCEPT_ALL && context_get(L, context, TABLE_ALTERED, holders + 1) != LUA_TNIL)
      continue;
    has_changed = true;
    if (is_table) place_compare(L, holders + 1, holders + 2, add_if_new_table, &acceptance);
    baseline_accept(L, context, holders + 1);
  }
  lua_settop(L, holders - 1);
  return has_changed;
}

static void pass_over_modules(lua_State *L, Context *context, Pass pass) {
  int name = lua_gettop(L) + 2;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  context_push_modules(L, context);
  for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name))
    if (baseline_push_named(L, context, name)) accept_changes(L, context, lua_gettop(L), pass);
  lua_pop(L, 1);
}

void baseline_note_altered(lua_State *L, Context *context) {
  context_reset(L, context, TABLE_ALTERED);
  pass_over_modules(L, context, NOTE_ALTERED);
}

void baseline_accept_additions(lua_State *L, Context *context) {
  pass_over_modules(L, context, ACCEPT_NEWLY_ALTERED);
}

void baseline_end_load(lua_State *L, Context *context) {
  STACK_MARK(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  context_push(L, context, TABLE_RECENT);
  context_reset(L, context, TABLE_RECENT);
  int baseline = lua_gettop(L) + 1;
  bool has_several = shape_count(L, -1, 1) > 1;
  for (lua_pushnil(L); has_several && lua_next(L, baseline - 1); lua_settop(L, baseline)) {
    if (!accept_changes(L, context, baseline, ACCEPT_ALL) || !context->is_host) continue;
    ((Baseline *)lua_touserdata(L, baseline))->is_early = true;
    lua_pushnil(L);
    lua_setiuservalue(L, baseline, BASELINE_EARLY);
  }
  lua_settop(L, baseline - 2);
  ASSERT_PUSHED(L, 0);
}

static lua_Integer integer_at(lua_State *L, int list, lua_Integer place) {
  lua_rawgeti(L, list, place);
  lua_Integer integer = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return integer;
}

/* Pushes the cell's function, key and present value. Returns whether that is the shadow's value. */
static bool push_upvalue_place(lua_State *L, int holders, int cells, lua_Integer place) {
  lua_Integer first = integer_at(L, cells, place);
  int number = (int)integer_at(L, cells, place + 1);
  lua_rawgeti(L, holders, first + HOLDER_VALUE);
  lua_rawgeti(L, cells, place + 2);
  lua_getupvalue(L, -2, number);
  lua_rawgeti(L, holders, first + HOLDER_SHADOW);
  lua_pushvalue(L, -3);
  lua_rawget(L, -2);
  bool is_same = place_values_are_same(L, -1, -3);
  lua_pop(L, 2);
  return is_same;
}

/* Pushes the holders, the tables and the cells. Returns the index of the first. */
static int push_lists(lua_State *L, int baseline) {
  for (int value = BASELINE_HOLDERS; value <= BASELINE_CELLS; value++)
    lua_getiuservalue(L, baseline, value);
  return lua_gettop(L) - 2;
}

bool baseline_may_differ(lua_State *L, int baseline) {
  int holders = push_lists(L, baseline), tables = holders + 1, cells = holders + 2;
  bool is_same = true;
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, tables); is_same && i > 0; i--, lua_pop(L, 2))
    is_same = push_table_holder(L, holders, integer_at(L, tables, i));
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, cells); is_same && i > 0; i -= 3, lua_pop(L, 3))
    is_same = push_upvalue_place(L, holders, cells, i - 2);
  lua_settop(L, holders - 1);
  return !is_same;
}

void baseline_push_linked(lua_State *L, const Context *context, int value) {
  int first = lua_gettop(L) + 1;
  bool is_linked = (lua_istable(L, value) || lua_isfunction(L, value)) &&
                   baseline_push_field(L, context, value, HOLDER_PATH) == LUA_TSTRING &&
                   strlen(lua_tostring(L, first)) < lua_rawlen(L, first);
  if (is_linked) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
    shape_push_field(L, -1, lua_tostring(L, first));
    is_linked = baseline_push(L, context, first + 2) == baseline_push(L, context, value);
    lua_settop(L, first + 2);
    lua_replace(L, first + 1);
    lua_insert(L, first);
  }
  if (is_linked) return;
  lua_settop(L, first - 1);
  lua_pushvalue(L, value);
  lua_pushnil(L);
}

int baseline_push_at(lua_State *L, const Context *context, int path) {
  size_t length;
  const char *text = lua_tolstring(L, path, &length);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  bool is_loaded = shape_push_field(L, -1, text) != LUA_TNIL;
  lua_replace(L, -2);
  for (const char *step = text + strlen(text) + 1; is_loaded && step < text + length;
       step += strlen(step) + 1) {
    lua_pushlstring(L, text, (size_t)(step - text) + strlen(step));
    bool is_replaced = context_get(L, context, TABLE_REPLACED, -1) != LUA_TNIL;
    if (is_replaced) lua_copy(L, -1, -3);
    lua_pop(L, 2);
    if (!is_replaced) owners_follow(L, context, step);
  }
  return lua_type(L, -1);
}

typedef struct {
  const Context *context;
  int baseline, change, holder; /* stack indices */
  size_t entries;               /* towards MOST_CHANGES */
  size_t private_entries;       /* in the new values of private places */
} Comparison;

/*
 * With a public key and its value on top: whether that looks like an option. A module may well keep
 * its own state in a field, and the new entries of a nested table are likely to be a cache's.
 */
static bool is_option(lua_State *L, const Comparison *comparison, int path) {
  int key = lua_gettop(L) - 1;
  if (!comparison->context->is_host || lua_type(L, key) != LUA_TSTRING ||
      !(lua_isstring(L, -1) || lua_isboolean(L, -1)))
    return false;
  bool is_field = strlen(lua_tostring(L, path)) == lua_rawlen(L, path);
  lua_getiuservalue(L, comparison->baseline, BASELINE_STATE);
  is_field ? (void)place_push(L, key + 2, key)
           : baseline_push_original(L, comparison->context, comparison->holder, key);
  bool is_set = lua_isnil(L, -1) == is_field;
  lua_settop(L, key + 1);
  return is_set;
}

static PlaceRole role_of(lua_State *L, const Comparison *comparison, int path, int key) {
  if (lua_isfunction(L, comparison->holder)) return PLACE_IS_UPVALUE;
  if (!place_is_public(L, path, key)) return PLACE_IS_PRIVATE;
  lua_pushvalue(L, key);
  lua_pushvalue(L, key + 1);
  PlaceRole role = is_option(L, comparison, path) ? PLACE_IS_OPTION : PLACE_IS_PUBLIC;
  lua_pop(L, 2);
  return role;
}

/*
 * The key lies below the value. A table under a name is a single setting, however large. Under
 * any other key it is likely to be a cache's, and each of its entries counts.
 */
static void count_change(lua_State *L, Comparison *comparison, PlaceRole role, int value) {
  const Context *context = comparison->context;
  bool is_named =
      role == PLACE_IS_UPVALUE || shape_is_name(L, value - 1) || place_is_metatable(L, value - 1);
  comparison->entries++;
  if (!lua_istable(L, value) || owners_has(L, context, value)) return;
  if (!is_named)
    comparison->entries += graph_count(L, context, value, MOST_CHANGES);
  else if (role < PLACE_IS_PUBLIC)
    comparison->private_entries += graph_count(L, context, value, MOST_PRIVATE_ENTRIES);
}

static bool add_changed_place(lua_State *L, void *argument) {
  Comparison *comparison = argument;
  int value = lua_gettop(L);
  baseline_push_field(L, comparison->context, comparison->holder, HOLDER_PATH);
  PlaceRole role = role_of(L, comparison, value + 1, value - 1);
  lua_pushvalue(L, value - 1);
  baseline_push_linked(L, comparison->context, value);
  lua_pushinteger(L, role);
  change_add_place(L, comparison->change);
  count_change(L, comparison, role, value);
  if (comparison->entries > MOST_CHANGES)
    lua_pushfstring(L, "more than %d of its entries have changed", MOST_CHANGES);
  else if (comparison->private_entries > MOST_PRIVATE_ENTRIES)
    lua_pushfstring(L, "its locals hold more than %d new entries", MOST_PRIVATE_ENTRIES);
  else
    return true;
  change_refuse(L, comparison->change);
  return false;
}

#define BEFORE_MODULE_NAME "module '"

void baseline_push_change_name(lua_State *L, int baseline) {
  lua_getiuservalue(L, baseline, BASELINE_NAME);
  lua_pushfstring(L, BEFORE_MODULE_NAME "%s'", lua_tostring(L, -1));
  lua_replace(L, -2);
}

void baseline_rename_change(lua_State *L, const Context *context, int change) {
  int name = lua_gettop(L) + 1, module = name + 1;
  size_t start = strlen(BEFORE_MODULE_NAME);
  lua_rawgeti(L, change, CHANGE_NAME);
  lua_pushlstring(L, lua_tostring(L, name) + start, lua_rawlen(L, name) - start - 1);
  if (baseline_push_named(L, context, module)) {
    baseline_push_change_name(L, module + 1);
    lua_rawseti(L, change, CHANGE_NAME);
  }
  lua_settop(L, name - 1);
}

void baseline_push_empty_change(lua_State *L, int baseline) {
  baseline_push_change_name(L, baseline);
  change_make(L, CHANGE_SETTINGS);
}

void baseline_push_change(lua_State *L, Context *context, int baseline) {
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  baseline_push_empty_change(L, baseline);
  int holders = push_lists(L, baseline), tables = holders + 1, cells = holders + 2;
  Comparison comparison = {context, baseline, holders - 1, cells + 2, 0, 0};
  bool goes_on = true;
  for (lua_Integer i = 1; goes_on && i <= (lua_Integer)lua_rawlen(L, tables); i++) {
    lua_Integer first = integer_at(L, tables, i);
    if (!push_table_holder(L, holders, first)) {
      lua_rawgeti(L, holders, first + HOLDER_SHADOW);
      goes_on = place_compare(L, cells + 2, cells + 3, add_changed_place, &comparison);
    }
    lua_settop(L, cells);
  }
  comparison.holder = cells + 1;
  for (lua_Integer i = 1; goes_on && i < (lua_Integer)lua_rawlen(L, cells); i += 3, lua_pop(L, 3))
    goes_on = push_upvalue_place(L, holders, cells, i) || add_changed_place(L, &comparison);
  lua_settop(L, comparison.change);
}

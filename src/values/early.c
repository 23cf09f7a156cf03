/*
 * A description is two values. The first is a list with DESCRIBED_FIELDS values for each holder.
 * The second is a box with a list of the values that no module's code has made, such as stubs.
 */
#include "values/early.h"

#include "scheduler/pool.h"
#include "state/handle.h"
#include "values/baseline.h"
#include "values/bytecode.h"
#include "values/code.h"
#include "values/decode.h"
#include "values/encode.h"
#include "values/modules.h"
#include "values/overlay.h"
#include "values/owners.h"

#include <string.h>

/*
 * DESCRIBED_OTHERS is a list of a table's other paths, or `false` for a function. A table with no
 * other path is called lone. The scalars and the links are tables, indexed by a place's key. A link
 * is either a number in the boxed list, or a string: one byte for the value's kind, and then the
 * value's path if it has one.
 */
enum { DESCRIBED_PATH, DESCRIBED_OTHERS, DESCRIBED_SCALARS, DESCRIBED_LINKS, DESCRIBED_FIELDS };

/* A link's kind is a Lua type, or one of these. */
enum { LINK_C_FUNCTION = LUA_NUMTYPES, LINK_PLUG_IN /* a function from another module's file */ };

static bool is_portable_key(lua_State *L, int key) {
  return lua_isstring(L, key) || lua_isboolean(L, key) || place_is_metatable(L, key);
}

static int kind_of(lua_State *L, int value) {
  return lua_iscfunction(L, value) ? LINK_C_FUNCTION : lua_type(L, value);
}

/* For the C function on top: pushes its path and returns true, if it is a standard function. */
static bool push_standard_path(lua_State *L, Context *context) {
  if (!builtin_push_name(L, context)) return false;
  const char *library = lua_tostring(L, -1);
  if (strcmp(library, LUA_GNAME) != 0 && !owners_is_standard(library)) return false;
  lua_pushfstring(L, "%s%c%c%s", library, '\0', BY_FIELD, library + strlen(library) + 1);
  lua_replace(L, -2);
  return true;
}

/* Replaces the value on top with its link. */
static void make_link(lua_State *L, Context *context, const char *module, int copied) {
  int value = lua_gettop(L), kind = kind_of(L, value);
  bool has_path = kind == LINK_C_FUNCTION
                      ? push_standard_path(L, context)
                      : baseline_push_field(L, context, value, HOLDER_PATH) != LUA_TNIL;
  bool is_copied = kind == LUA_TFUNCTION ? !has_path || !owners_is_module_code(L, context, value)
                                         : kind == LUA_TTABLE && !has_path &&
                                               !owners_crosses_by_name(L, context, value);
  if (is_copied && graph_is_small(L, context, value, MOST_PRIVATE_ENTRIES)) {
    lua_pushvalue(L, value);
    shape_append(L, copied);
    lua_pushinteger(L, (lua_Integer)lua_rawlen(L, copied));
  } else {
    bool is_plug_in = kind == LUA_TFUNCTION && !owners_is_defined_by(L, value, module);
    lua_pushfstring(L, "%c", is_plug_in ? LINK_PLUG_IN : kind);
    has_path ? lua_pushvalue(L, value + 1) : (void)lua_pushliteral(L, "");
    lua_concat(L, 2);
  }
  lua_replace(L, value);
  lua_settop(L, value);
}

/* Whether the path on top is that path, or leads from there to the class's own __index. */
static bool is_own_path(lua_State *L, int path) {
  static const char SELF[] = "\0.__index";
  size_t length = lua_rawlen(L, path), rest = lua_rawlen(L, -1) - length;
  const char *other = lua_tostring(L, -1);
  return (rest == 0 || (rest == sizeof SELF - 1 && memcmp(other + length, SELF, rest) == 0)) &&
         memcmp(other, lua_tostring(L, path), length) == 0;
}

static void push_other_paths(lua_State *L, const Context *context, int holder, int path) {
  int others = lua_gettop(L) + 1;
  lua_newtable(L);
  if (context_get(L, context, TABLE_DETOURS, holder) != LUA_TNIL)
    for (lua_Integer i = 1; lua_rawgeti(L, others + 1, i) != LUA_TNIL; i++)
      is_own_path(L, path) ? lua_pop(L, 1) : shape_append(L, others);
  lua_settop(L, others);
}

/* With a holder, its shadow and its path on top. */
static void describe_holder(lua_State *L, Context *context, int list, int copied) {
  int path = lua_gettop(L), shadow = path - 1, key = path + DESCRIBED_FIELDS;
  lua_isfunction(L, path - 2) ? lua_pushboolean(L, false)
                              : push_other_paths(L, context, path - 2, path);
  lua_newtable(L);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, shadow); lua_settop(L, key)) {
    if (!is_portable_key(L, key)) continue;
    bool is_scalar = lua_isstring(L, -1) || lua_isboolean(L, -1);
    if (!is_scalar) make_link(L, context, lua_tostring(L, path), copied);
    lua_pushvalue(L, key);
    lua_insert(L, -2);
    lua_rawset(L, path + (is_scalar ? DESCRIBED_SCALARS : DESCRIBED_LINKS));
  }
  for (int field = 0; field < DESCRIBED_FIELDS; field++) {
    lua_pushvalue(L, path + field);
    shape_append(L, list);
  }
}

static void push_description_of(lua_State *L, Context *context, int baseline) {
  static const Roots COPIED = {.noun = "setting", .is_kept_for_loads = true};
  static const Roots DESCRIPTION = {.noun = "module", .has_boxes = true};
  int list = lua_gettop(L) + 1, copied = list + 1, holders = list + 2;
  lua_newtable(L);
  lua_newtable(L);
  lua_getiuservalue(L, baseline, BASELINE_HOLDERS);
  for (lua_Integer first = 1; first < (lua_Integer)lua_rawlen(L, holders); first += HOLDER_FIELDS) {
    for (int field = HOLDER_VALUE; field <= HOLDER_PATH; field++)
      lua_rawgeti(L, holders, first + field);
    if (lua_istable(L, holders + 2) &&
        (lua_istable(L, holders + 1) || owners_is_module_code(L, context, holders + 1)))
      describe_holder(L, context, list, copied);
    lua_settop(L, holders);
  }
  lua_pop(L, 1);
  encode_or_excuse(L, context, 1, &COPIED);
  encode_boxed(L, context, list, 2, &DESCRIPTION);
  lua_replace(L, list);
  lua_settop(L, list);
}

/* A closing state may have finalized a box already. */
void early_push_descriptions(lua_State *L, Context *context) {
  int descriptions = lua_gettop(L) + 1, name = descriptions + 2, baseline = name + 2;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_newtable(L);
  context_push_modules(L, context);
  for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name)) {
    const Baseline *found = baseline_push_named(L, context, name);
    if (!found || !found->is_early || lua_type(L, name) != LUA_TSTRING ||
        owners_is_standard(lua_tostring(L, name)))
      continue;
    lua_getiuservalue(L, baseline, BASELINE_NAME);
    if (!lua_rawequal(L, -1, name)) {
      lua_pushboolean(L, true); /* the description's paths start with the module's other name */
    } else if (lua_getiuservalue(L, baseline, BASELINE_EARLY) == LUA_TNIL ||
               !((Handle *)lua_touserdata(L, -1))->object) {
      push_description_of(L, context, baseline);
      lua_pushvalue(L, -1);
      lua_setiuservalue(L, baseline, BASELINE_EARLY);
    }
    place_set(L, descriptions, name);
  }
  lua_settop(L, descriptions);
}

/* Makes one module like its description. */
typedef struct {
  lua_State *L;
  Context *context;
  /* Stack indices. */
  int list, copied;  /* `copied` is the box until its list is needed */
  int holders;       /* a described path -> this state's holder; and each such holder -> true */
  int made;          /* each table that has been made for a holder -> its path */
  int renewed;       /* the set of the paths of the lone tables that are to be made anew */
  int plan;          /* a change, whose PLACE_LINK holds the holder */
  uint64_t balance;  /* 0 if the planned values are the present ones in another order */
  bool is_in_use;    /* the sender's module holds what cannot cross */
  bool is_unmatched; /* it has a function that a fresh load lacks, or a replaced shared table */
  bool lacks_plug_in;
} Matching;

static bool is_in(lua_State *L, int set, int key) {
  lua_pushvalue(L, key);
  lua_rawget(L, set);
  bool is_found = !lua_isnil(L, -1);
  lua_pop(L, 1);
  return is_found;
}

/* Pushes the described holder's fields. Returns the index of the first, or 0 past the end. */
static int push_described(const Matching *matching, lua_Integer number) {
  lua_State *L = matching->L;
  lua_settop(L, matching->plan);
  for (int field = 1; field <= DESCRIBED_FIELDS; field++)
    lua_rawgeti(L, matching->list, number * DESCRIBED_FIELDS + field);
  return lua_isnil(L, -1) ? 0 : matching->plan + 1;
}

/* A sum, so that values which are only in another order have the same digest. */
static uint64_t digest_scalars(lua_State *L, int table) {
  uint64_t digest = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
    if (lua_isstring(L, -1) || lua_isboolean(L, -1)) digest += digest_value(L, -1);
  return digest;
}

/* Pushes the path less its last step, and returns that step. */
static const char *push_parent_path(lua_State *L, int path) {
  const char *text = lua_tostring(L, path), *step = text + lua_rawlen(L, path);
  while (step > text && step[-1] != '\0') step--;
  lua_pushlstring(L, text, (size_t)(step - text) - (step > text));
  return step > text ? step : NULL;
}

static bool is_lone(lua_State *L, int described) {
  return lua_istable(L, described + DESCRIBED_OTHERS) &&
         lua_rawlen(L, described + DESCRIBED_OTHERS) == 0;
}

/* Whether the table on top, unless it has been changed here, differs from its description. */
static bool differs_from(const Matching *matching, int described, uint64_t *balance) {
  lua_State *L = matching->L;
  int holder = lua_gettop(L);
  if (!lua_istable(L, holder) || !lua_istable(L, described + DESCRIBED_OTHERS)) return false;
  baseline_push_field(L, matching->context, holder, HOLDER_DIGEST);
  if ((uint64_t)lua_tointeger(L, -1) != place_digest(L, holder)) return false;
  uint64_t difference =
      digest_scalars(L, holder) - digest_scalars(L, described + DESCRIBED_SCALARS);
  for (lua_pushnil(L); lua_next(L, described + DESCRIBED_LINKS); lua_pop(L, 1))
    difference += lua_isinteger(L, -1);
  *balance += difference;
  return difference != 0;
}

/*
 * The script may have changed a table or replaced it, and in this state the old table may be held
 * elsewhere too. So a lone table that differs is made anew, as are the lone tables that lead to it.
 * A holder is described after its parent.
 */
static void find_renewed(const Matching *matching) {
  lua_State *L = matching->L;
  uint64_t balance = 0;
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, matching->list) / DESCRIBED_FIELDS; i-- > 0;) {
    int described = push_described(matching, i), path = described + DESCRIBED_PATH;
    baseline_push_at(L, matching->context, path);
    bool differs = differs_from(matching, described, &balance) || is_in(L, matching->renewed, path);
    const char *step = push_parent_path(L, path);
    bool is_renewed = differs && step && *step != BY_UPVALUE && is_lone(L, described);
    is_renewed ? lua_pushboolean(L, true) : lua_pushnil(L);
    lua_pushvalue(L, -1);
    place_set(L, matching->renewed, path);
    if (is_renewed) place_set(L, matching->renewed, lua_gettop(L) - 1);
  }
  if (balance) return;
  lua_newtable(L);
  lua_replace(L, matching->renewed);
}

/* With the parent on top: whether that is a function which only ever reads the table. */
static bool is_constant(const Matching *matching, const char *step) {
  lua_State *L = matching->L;
  int parent = lua_gettop(L);
  lua_pushstring(L, *step == BY_UPVALUE ? step + 1 : "");
  int number = place_find_upvalue(L, parent, parent + 1);
  lua_pop(L, 1);
  return number && !cells_usage(L, matching->context, parent, number);
}

static bool leads_through_renewed(const Matching *matching) {
  lua_State *L = matching->L;
  int path = lua_gettop(L);
  bool leads = false;
  for (lua_pushvalue(L, path); !leads && push_parent_path(L, path + 1); lua_replace(L, path + 1))
    leads = is_in(L, matching->renewed, path + 2);
  lua_settop(L, path);
  return leads;
}

/* A table that has been replaced says nothing of where a shared table is here. */
static void push_by_other_path(const Matching *matching, int described) {
  lua_State *L = matching->L;
  int others = described + DESCRIBED_OTHERS;
  lua_Integer i = 1;
  for (; lua_rawgeti(L, others, i) != LUA_TNIL && leads_through_renewed(matching); i++)
    lua_pop(L, 1);
  baseline_push_at(L, matching->context,
                   lua_isnil(L, -1) ? described + DESCRIBED_PATH : lua_gettop(L));
}

/* Pushes this state's holder, which may be a new table; or anything else if it has none. */
static void push_holder(const Matching *matching, int described) {
  lua_State *L = matching->L;
  int path = described + DESCRIBED_PATH;
  bool is_table = lua_istable(L, described + DESCRIBED_OTHERS);
  const char *step = push_parent_path(L, path);
  bool has_parent = lua_rawget(L, matching->holders) != LUA_TNIL;
  bool is_in_made = is_in(L, matching->made, lua_gettop(L));
  if (step && (!has_parent || (is_table && is_lone(L, described) && is_constant(matching, step)))) {
    lua_pushnil(L);
    return;
  }
  if (step && !is_in_made)
    owners_follow(L, matching->context, step);
  else if (step && is_table)
    is_lone(L, described) ? lua_pushnil(L) : push_by_other_path(matching, described);
  else
    baseline_push_at(L, matching->context, path);
  if (!is_table || (lua_istable(L, -1) && !is_in(L, matching->renewed, path))) return;
  lua_newtable(L);
  lua_pushvalue(L, path);
  place_set(L, matching->made, lua_gettop(L) - 1);
}

/* If two of the sender's tables are one table here, the script has replaced one of them. */
static void find_holder(Matching *matching, int described) {
  lua_State *L = matching->L;
  bool is_table = lua_istable(L, described + DESCRIBED_OTHERS);
  push_holder(matching, described);
  int holder = lua_gettop(L);
  if (is_table ? !lua_istable(L, holder) : !shape_is_lua_function(L, holder)) return;
  matching->is_unmatched |= is_table && is_in(L, matching->holders, holder);
  place_add_to_set(L, matching->holders, holder);
  place_set(L, matching->holders, described + DESCRIBED_PATH);
}

static int decode_box(lua_State *L) {
  return decode(L, lua_touserdata(L, 1), message_in(handle_object(L, 2)));
}

/* Decoding may load modules, and the task's settings must not be applied after those loads. */
static bool push_copied(const Matching *matching, lua_Integer number) {
  lua_State *L = matching->L;
  if (lua_isuserdata(L, matching->copied)) {
    lua_pushcfunction(L, decode_box);
    lua_pushlightuserdata(L, matching->context);
    lua_pushvalue(L, matching->copied);
    bool was_matching = transfer_of(matching->context)->is_matching_early;
    transfer_of(matching->context)->is_matching_early = true;
    if (!context_try(L, matching->context, 2, 1)) lua_pushnil(L);
    transfer_of(matching->context)->is_matching_early = was_matching;
    lua_replace(L, matching->copied);
  }
  return lua_istable(L, matching->copied) && lua_rawgeti(L, matching->copied, number) != LUA_TNIL;
}

typedef enum { LINK_FOUND, LINK_LEFT, LINK_WAITS, LINK_UNMATCHED, LINK_UNCROSSABLE } LinkOutcome;

/* With LINK_FOUND, the value is on top. A value of the right kind is taken for the linked value. */
static LinkOutcome follow_link(const Matching *matching, int link, int present) {
  lua_State *L = matching->L;
  if (lua_isinteger(L, link))
    return push_copied(matching, lua_tointeger(L, link)) ? LINK_FOUND : LINK_UNCROSSABLE;
  int kind = (unsigned char)lua_tostring(L, link)[0];
  int type = kind == LINK_PLUG_IN ? LUA_TFUNCTION : kind;
  const char *module = lua_pushlstring(L, lua_tostring(L, link) + 1, lua_rawlen(L, link) - 1);
  int path = lua_gettop(L);
  place_push(L, matching->holders, path);
  if (lua_isnil(L, -1) && module[0]) baseline_push_at(L, matching->context, path);
  if (kind_of(L, -1) == type) return LINK_FOUND;
  if (kind_of(L, present) == type) return LINK_LEFT;
  lua_pushstring(L, module);
  bool is_unloaded = module[0] && !baseline_push_named(L, matching->context, lua_gettop(L));
  if (kind == LINK_PLUG_IN || is_unloaded) return LINK_WAITS;
  return kind == LUA_TFUNCTION ? LINK_UNMATCHED : LINK_UNCROSSABLE;
}

/* An upvalue that no function assigns cannot be a setting, however it differs between loads. */
static bool may_be_set(const Matching *matching, int holder, int key) {
  lua_State *L = matching->L;
  if (lua_istable(L, holder)) return !overlay_is_kept(L, matching->context, holder, key);
  int number = place_find_upvalue(L, holder, key);
  return number && cells_usage(L, matching->context, holder, number) & CELL_IS_ASSIGNED;
}

/* With the new value on top. */
static void plan_place(Matching *matching, int described, int holder, int key, int present) {
  lua_State *L = matching->L;
  int value = lua_gettop(L), path = described + DESCRIBED_PATH;
  bool is_option = strlen(lua_tostring(L, path)) == lua_rawlen(L, path) && lua_istable(L, holder) &&
                   place_is_public(L, path, key) &&
                   (lua_isstring(L, value) || lua_isboolean(L, value));
  matching->balance += digest_value(L, value) - digest_value(L, present);
  const int fields[] = {path, key, value, holder};
  for (int field = 0; field < PLACE_ROLE; field++) lua_pushvalue(L, fields[field]);
  lua_pushinteger(L, is_option ? PLACE_IS_OPTION : PLACE_IS_PRIVATE);
  change_add_place(L, matching->plan);
}

/* For the key on top. A place that another module or a task has changed here stays as it is. */
static void match_place(Matching *matching, int described, int holder) {
  lua_State *L = matching->L;
  int key = lua_gettop(L), present = key + 1, link = key + 3;
  bool is_made = is_in(L, matching->made, holder);
  place_push(L, holder, key);
  baseline_push_original(L, matching->context, holder, key);
  if (!place_values_are_same(L, present, key + 2)) return;
  lua_pushvalue(L, key);
  LinkOutcome outcome = LINK_FOUND;
  if (lua_rawget(L, described + DESCRIBED_LINKS) == LUA_TNIL) {
    lua_pushvalue(L, key);
    lua_rawget(L, described + DESCRIBED_SCALARS);
  } else if (lua_isinteger(L, link) && !may_be_set(matching, holder, key)) {
    return;
  } else {
    outcome = follow_link(matching, link, present);
  }
  if (outcome == LINK_LEFT || (outcome == LINK_FOUND && place_values_are_same(L, -1, present)) ||
      !may_be_set(matching, holder, key))
    return;
  matching->is_in_use |= outcome == LINK_UNCROSSABLE;
  matching->is_unmatched |= outcome == LINK_UNMATCHED;
  matching->lacks_plug_in |= outcome == LINK_WAITS && is_made;
  if (outcome != LINK_FOUND) return;
  is_made ? place_set(L, holder, key) : plan_place(matching, described, holder, key, present);
}

static bool is_described(lua_State *L, int described, int key) {
  bool is_found = false;
  for (int field = DESCRIBED_SCALARS; field <= DESCRIBED_LINKS; field++, lua_pop(L, 1)) {
    lua_pushvalue(L, key);
    is_found |= lua_rawget(L, described + field) != LUA_TNIL;
  }
  return is_found;
}

static void match_holder(Matching *matching, int described) {
  lua_State *L = matching->L;
  int holder = described + DESCRIBED_FIELDS, shadow = holder + 1, key = holder + 2;
  place_push(L, matching->holders, described + DESCRIBED_PATH);
  if (lua_isnil(L, holder)) return;
  bool has_shadow = baseline_push_field(L, matching->context, holder, HOLDER_SHADOW) == LUA_TTABLE;
  if (!has_shadow && !is_in(L, matching->made, holder)) return;
  for (int field = DESCRIBED_SCALARS; field <= DESCRIBED_LINKS; field++) {
    for (lua_pushnil(L); lua_next(L, described + field); lua_settop(L, key)) {
      lua_pop(L, 1);
      match_place(matching, described, holder);
    }
  }
  if (!has_shadow) return;
  for (lua_pushnil(L); lua_next(L, shadow); lua_settop(L, key)) {
    lua_pop(L, 1);
    if (is_portable_key(L, key) && !is_described(L, described, key))
      match_place(matching, described, holder);
  }
}

/* Later settings may have paths that lead through a function that was copied into its place. */
static void carry_out(const Matching *matching, int place) {
  lua_State *L = matching->L;
  Context *context = matching->context;
  int holder = place + PLACE_LINK, key = place + PLACE_KEY, value = place + PLACE_VALUE;
  int applied = lua_gettop(L) + 1;
  context_push_writable(L, context, TABLE_EARLY);
  lua_pushvalue(L, holder);
  lua_pushvalue(L, key);
  place_push(L, holder, key);
  lua_pushnil(L);
  lua_pushnil(L);
  change_add_place(L, applied);
  lua_pushvalue(L, value);
  place_set(L, holder, key);
  baseline_accept_place(L, context, holder, key);
  if (lua_type(L, key) != LUA_TSTRING || owners_has(L, context, value) ||
      !shape_is_lua_function(L, value))
    return;
  lua_pushvalue(L, place + PLACE_PATH);
  lua_pushfstring(L, "%c%c%s", '\0', lua_istable(L, holder) ? BY_FIELD : BY_UPVALUE,
                  lua_tostring(L, key));
  lua_concat(L, 2);
  lua_pushvalue(L, value);
  context_set(L, context, TABLE_REPLACED, -2);
}

/* TABLE_EARLY has the form of a change, with each place's holder and its other value. */
void early_set_aside(lua_State *L, Context *context, bool is_aside) {
  if (transfer_of(context)->has_early_aside == is_aside) return;
  int applied = lua_gettop(L) + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  context_push(L, context, TABLE_EARLY);
  int count = change_integer(L, applied, CHANGE_COUNT);
  for (int i = 0; i < count; i++, lua_settop(L, applied)) {
    int number = is_aside ? count - 1 - i : i;
    int holder = change_push_place(L, applied, number), key = holder + PLACE_KEY;
    place_push(L, holder, key);
    lua_rawseti(L, applied, CHANGE_HEAD + number * PLACE_FIELDS + PLACE_VALUE + 1);
    lua_pushvalue(L, holder + PLACE_VALUE);
    is_aside ? place_set(L, holder, key) : baseline_restore_place(L, context, holder, key);
  }
  transfer_of(context)->has_early_aside = is_aside;
  lua_pop(L, 1);
}

/* After a reload the differences may be those of a new version of the module's file. */
static const char *obstacle_of(const Matching *matching) {
  if (matching->is_in_use) return "that module holds a value that cannot cross states";
  if (matching->is_unmatched) return "the script used that module before it required executors";
  if (matching->lacks_plug_in) return "they have not loaded a plug-in of that module";
  return matching->context->own_pool->reloads
             ? "the pool has been reloaded, and the module was loaded before executors"
             : NULL;
}

static void conclude_matching(const Matching *matching, Baseline *baseline, int name) {
  lua_State *L = matching->L;
  Context *context = matching->context;
  const char *obstacle = obstacle_of(matching);
  int count = matching->balance ? change_integer(L, matching->plan, CHANGE_COUNT) : 0;
  baseline->is_apart = matching->is_in_use || matching->is_unmatched;
  for (int i = 0; i < count; i++) {
    lua_settop(L, matching->plan);
    int place = change_push_place(L, matching->plan, i);
    if (!obstacle)
      carry_out(matching, place);
    else if (lua_tointeger(L, place + PLACE_ROLE) == PLACE_IS_OPTION)
      overlay_note_missing(L, context, change_push_text(L, matching->plan, i), obstacle);
  }
  /* Without the bytecode every upvalue counts as a setting, so many modules seem to have some. */
  if (matching->is_unmatched && !matching->is_in_use && bytecode_is_readable())
    overlay_note_missing(L, context, lua_pushfstring(L, "up module '%s'", lua_tostring(L, name)),
                         obstacle);
  if (obstacle || count == 0) return;
  int made = lua_gettop(L) + 1, path = made + 1;
  for (lua_pushnil(L); lua_next(L, matching->made); lua_pop(L, 1)) {
    baseline_add(L, context, path, made);
    lua_pushvalue(L, made);
    context_set(L, context, TABLE_REPLACED, path);
  }
}

static void match_module(lua_State *L, Context *context, Baseline *baseline, int name, int box) {
  int list = lua_gettop(L) + 1;
  Matching matching = {L, context, list, list + 1, list + 2, list + 3, list + 4, .plan = list + 5};
  decode(L, context, message_in(handle_object(L, box)));
  luaL_checkstack(L, 3 * LUA_MINSTACK, NULL);
  lua_newtable(L);
  lua_newtable(L);
  lua_newtable(L);
  lua_pushliteral(L, "");
  change_make(L, CHANGE_SETTINGS);
  find_renewed(&matching);
  int described;
  for (lua_Integer i = 0; (described = push_described(&matching, i)); i++)
    find_holder(&matching, described);
  for (lua_Integer i = 0; (described = push_described(&matching, i)); i++)
    match_holder(&matching, described);
  conclude_matching(&matching, baseline, name);
}

/* A worker's BASELINE_EARLY is the description that it has applied. */
void early_apply(lua_State *L, Context *context) {
  int name = lua_gettop(L) + 1, box = name + 1, found = name + 2;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name)) {
    Baseline *baseline = baseline_push_named(L, context, name);
    if (!baseline || baseline->is_settled || lua_isboolean(L, box)) continue;
    lua_getiuservalue(L, found, BASELINE_EARLY);
    const Handle *applied = lua_touserdata(L, -1);
    if (applied && applied->object == handle_object(L, box)) continue;
    lua_pushvalue(L, box);
    lua_setiuservalue(L, found, BASELINE_EARLY);
    match_module(L, context, baseline, name, box);
  }
  lua_pop(L, 1);
}

void early_exempt_loaded(lua_State *L, const Context *context) {
  context_push(L, context, TABLE_BASELINES);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    ((Baseline *)lua_touserdata(L, -1))->is_settled = true;
  lua_pop(L, 1);
}

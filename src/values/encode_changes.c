/*
 * WORK_PENDING is a list of each change that has been found: as a name, a Standard and a key; as a
 * name, a baseline and `false`; or as a name, a change that this worker passes on, and `false`. The
 * list also leads from a name to the change's number there.
 */
#include "values/encode_changes.h"

#include "values/bytecode.h"
#include "values/classes.h"
#include "values/overlay.h"
#include "values/owners.h"
#include "values/prelude.h"
#include "values/uses.h"

enum { PENDING_NAME, PENDING_WHERE, PENDING_KEY, PENDING_FIELDS };

/* Bits of Encoder.reached, above those for the Standard tables that have been reached whole. */
enum {
  REACHED_SMALL_GLOBALS = 1 << 16,
  REACHED_MODULES = 1 << 17,
  REACHED_FILES = 1 << 18,
  REACHED_RECEIVED = 1 << 19,
  REACHED_EMPTY = 1 << 20
};

/* False if the first attempt is over. */
static bool has_room(Encoder *encoder) {
  if (!lua_checkstack(encoder->L, LUA_MINSTACK)) encoder_out_of_memory(encoder);
  return !encoder->gave_up;
}

static bool is_first_reach(Encoder *encoder, unsigned bit) {
  bool is_first = !(encoder->reached & bit);
  encoder->reached |= bit;
  return is_first && has_room(encoder);
}

/* Pops PENDING_FIELDS values. Returns the number of the change of that name, counted from 0. */
static lua_Integer add_pending_change(Encoder *encoder) {
  lua_State *L = encoder->L;
  int name = lua_gettop(L) - PENDING_FIELDS + 1;
  int pending = encoder_push_work(encoder, WORK_PENDING);
  place_push(L, pending, name);
  lua_Integer number = lua_isnil(L, -1) ? encoder->found_changes : lua_tointeger(L, -1);
  if (lua_isnil(L, -1)) {
    lua_pushinteger(L, number);
    place_set(L, pending, name);
    for (int field = 0; field < PENDING_FIELDS; field++) {
      lua_pushvalue(L, name + field);
      lua_rawseti(L, pending, number * PENDING_FIELDS + field + 1);
    }
    encoder->found_changes++;
  }
  lua_settop(L, name - 1);
  return number;
}

static lua_Integer add_pending_place(Encoder *encoder, Standard standard, int key) {
  standard_push_name(encoder->L, standard, key);
  lua_pushinteger(encoder->L, standard);
  lua_pushvalue(encoder->L, key);
  return add_pending_change(encoder);
}

/* What `init` has set in one worker, it has set in the pool's other workers too. */
static bool is_set_by_init(const Encoder *encoder, Standard standard, int key) {
  lua_State *L = encoder->L;
  const Context *context = encoder->context;
  if (context->is_host || (encoder->roots->pool && encoder->roots->pool != context->own_pool))
    return false;
  standard_push_table(L, context, standard);
  bool is_kept = overlay_is_kept(L, context, lua_gettop(L), key);
  lua_pop(L, 1);
  return is_kept;
}

/* A worker passes on a global's change even if it has no value for the global. */
static bool must_send(const Encoder *encoder, Standard standard, int key) {
  const Context *context = encoder->context;
  if (standard_must_send(encoder->L, context, standard, key))
    return !is_set_by_init(encoder, standard, key);
  if (standard != STANDARD_GLOBALS ||
      (!transfer_of(context)->overlay && !transfer_of(context)->has_lasting_changes))
    return false;
  bool is_in_force = overlay_push_change(encoder->L, context, key) != LUA_TNIL;
  lua_pop(encoder->L, 1);
  return is_in_force;
}

static void reach_place(Encoder *encoder, Standard standard, int key) {
  if (must_send(encoder, standard, key) && encoder_may_raise(encoder))
    add_pending_place(encoder, standard, key);
}

/* Pushes the set of the table's changed keys. If the first attempt is over, pushes nothing. */
static bool push_changed_keys(Encoder *encoder, Standard standard) {
  standard_push_changed(encoder->L, encoder->context, standard, encoder->is_protected);
  if (!lua_isnil(encoder->L, -1)) return true;
  lua_pop(encoder->L, 1);
  return encoder_may_raise(encoder);
}

static bool is_small_global(const Encoder *encoder, int name) {
  lua_State *L = encoder->L;
  lua_pushglobaltable(L);
  place_push(L, lua_gettop(L), name);
  bool is_small = graph_is_small(L, encoder->context, lua_gettop(L), MOST_PRELUDE_ENTRIES);
  lua_pop(L, 2);
  return is_small;
}

/* Reaches the changed places whose keys are in the set at `wanted`, or with 0 all of them. */
static void reach_places(Encoder *encoder, Standard standard, int wanted) {
  lua_State *L = encoder->L;
  if (encoder->unchanged & 1U << standard || !push_changed_keys(encoder, standard)) return;
  int key = lua_gettop(L) + 1;
  bool is_empty = true;
  for (lua_pushnil(L); lua_next(L, key - 1); lua_settop(L, key), is_empty = false)
    if (!wanted || (place_push(L, wanted, key) && !lua_isnil(L, -1)))
      reach_place(encoder, standard, key);
  encoder->unchanged |= (unsigned)is_empty << standard;
  lua_pop(L, 1);
}

static void reach_table(Encoder *encoder, Standard standard) {
  if (is_first_reach(encoder, 1U << standard)) reach_places(encoder, standard, 0);
}

/* For code that may read any global, but is not likely to need a large one. */
static void reach_small_globals(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!is_first_reach(encoder, REACHED_SMALL_GLOBALS) || !encoder_may_raise(encoder)) return;
  push_changed_keys(encoder, STANDARD_GLOBALS);
  int key = lua_gettop(L) + 1;
  for (lua_pushnil(L); lua_next(L, key - 1); lua_settop(L, key))
    if (is_small_global(encoder, key)) reach_place(encoder, STANDARD_GLOBALS, key);
  lua_pop(L, 1);
}

/* A state's shadow of the default files has their keys, so no string need be made. */
static void reach_default_files(Encoder *encoder) {
  lua_State *L = encoder->L;
  int key = lua_gettop(L) + 2;
  if (!is_first_reach(encoder, REACHED_FILES)) return;
  if (standard_push_shadow(L, encoder->context, STANDARD_FILES) != LUA_TNIL)
    for (lua_pushnil(L); lua_next(L, key - 1); lua_settop(L, key))
      reach_place(encoder, STANDARD_FILES, key);
  lua_pop(L, 1);
}

/* Pushes the module's change, which is found once for all the messages of one comparison. */
static int push_module_change(Encoder *encoder, int index) {
  lua_State *L = encoder->L;
  Baseline *baseline = lua_touserdata(L, index);
  reach_survey(L, encoder->context, index);
  if (baseline->comparison != encoder->comparison) {
    baseline_push_change(L, encoder->context, index);
    int change = lua_gettop(L);
    baseline->differs = change_integer(L, change, CHANGE_COUNT) > 0;
    if (baseline->differs && change_integer(L, change, CHANGE_KIND) == CHANGE_SETTINGS &&
        reach_is_running(L, encoder->context, baseline)) {
      lua_pushliteral(L, "one of its functions is running in the submitter");
      change_refuse(L, change);
    }
    lua_setiuservalue(L, index, BASELINE_CHANGE);
    baseline->comparison = encoder->comparison;
  } else if (!baseline->differs) {
    baseline_push_empty_change(L, index);
    return lua_gettop(L);
  }
  lua_getiuservalue(L, index, BASELINE_CHANGE);
  return lua_gettop(L);
}

static bool module_differs(Encoder *encoder, int index) {
  Baseline *baseline = lua_touserdata(encoder->L, index);
  if (baseline->comparison == encoder->comparison) return baseline->differs;
  if (baseline_may_differ(encoder->L, index)) return true;
  baseline->comparison = encoder->comparison;
  return baseline->differs = false;
}

static void reach_reads(Encoder *encoder, int index) {
  lua_State *L = encoder->L;
  const Baseline *baseline = lua_touserdata(L, index);
  int reads = lua_gettop(L) + 1;
  lua_getiuservalue(L, index, BASELINE_READS);
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++) {
    if (!(baseline->libraries & 1U << standard)) continue;
    bool is_whole = lua_rawgeti(L, reads, standard) == LUA_TBOOLEAN;
    is_whole ? reach_table(encoder, standard) : reach_places(encoder, standard, reads + 1);
    lua_settop(L, reads);
  }
  lua_pop(L, 1);
  if (baseline->indexes_globals) reach_small_globals(encoder);
}

/* Pushes the baseline for a key of BASELINE_USES, or nil. */
static Baseline *push_used(const Encoder *encoder, int key) {
  if (lua_type(encoder->L, key) == LUA_TSTRING)
    return baseline_push_named(encoder->L, encoder->context, key);
  lua_pushvalue(encoder->L, key);
  return lua_touserdata(encoder->L, -1);
}

static void reach_module(Encoder *encoder);

static void pass_on_change(Encoder *encoder, int change) {
  lua_rawgeti(encoder->L, change, CHANGE_NAME);
  lua_pushvalue(encoder->L, change);
  lua_pushboolean(encoder->L, false);
  add_pending_change(encoder);
}

/* For the change on top. If its module is not loaded here, the change goes on as it came. */
static void reach_received_change(Encoder *encoder) {
  lua_State *L = encoder->L;
  int change = lua_gettop(L), place = change_push_place(L, change, 0);
  if (change_integer(L, change, CHANGE_KIND) < CHANGE_SETTINGS) {
    reach_place(encoder, (Standard)lua_tointeger(L, place + PLACE_PATH), place + PLACE_KEY);
    return;
  }
  lua_pushstring(L, lua_tostring(L, place + PLACE_PATH));
  bool is_loaded = baseline_push_named(L, encoder->context, lua_gettop(L));
  is_loaded ? reach_module(encoder) : pass_on_change(encoder, change);
}

/* A module that this worker has not loaded may need any change that is in force here. */
static void reach_received(Encoder *encoder) {
  lua_State *L = encoder->L;
  const Context *context = encoder->context;
  if ((!transfer_of(context)->overlay && !transfer_of(context)->has_lasting_changes) ||
      !is_first_reach(encoder, REACHED_RECEIVED) || !encoder_may_raise(encoder))
    return;
  int top = lua_gettop(L);
  if (transfer_of(context)->overlay)
    lua_rawgeti(L, LUA_REGISTRYINDEX, transfer_of(context)->overlay);
  context_push(L, context, TABLE_LASTING);
  for (int name = lua_gettop(L) + 1; name > top + 1; lua_pop(L, 1), name--)
    for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name))
      if (change_integer(L, name + 1, CHANGE_COUNT) > 0) reach_received_change(encoder);
}

/* For the baseline or nil on top. The recursion is as deep as a chain of modules is long. */
static void reach_module(Encoder *encoder) {
  lua_State *L = encoder->L;
  int index = lua_gettop(L), key = index + 2;
  const Baseline *baseline = lua_touserdata(L, index);
  if (!baseline || map_get(&encoder->seen, (uintptr_t)baseline) || !has_room(encoder)) return;
  if (!map_add(&encoder->seen, (uintptr_t)baseline, 1)) encoder_out_of_memory(encoder);
  if (!baseline->is_surveyed && !encoder_may_raise(encoder)) return;
  reach_survey(L, encoder->context, index);
  if ((module_differs(encoder, index) || baseline->is_marked) && encoder_may_raise(encoder)) {
    lua_rawgeti(L, push_module_change(encoder, index), CHANGE_NAME);
    lua_pushvalue(L, index);
    lua_pushboolean(L, false);
    add_pending_change(encoder);
    lua_settop(L, index);
  }
  reach_reads(encoder, index);
  lua_getiuservalue(L, index, BASELINE_USES);
  for (lua_pushnil(L); !encoder->gave_up && lua_next(L, index + 1); lua_settop(L, key)) {
    if (lua_type(L, key) == LUA_TSTRING) reach_place(encoder, STANDARD_LOADED, key);
    push_used(encoder, key) ? reach_module(encoder) : reach_received(encoder);
  }
  lua_settop(L, index);
}

static void reach_named_module(Encoder *encoder, int name) {
  lua_State *L = encoder->L;
  reach_place(encoder, STANDARD_LOADED, name);
  baseline_push_named(L, encoder->context, name);
  reach_module(encoder);
  lua_pop(L, 1);
}

/* With `name` 0 the module's name is computed. A module that is not loaded may read anything. */
static void reach_required(Encoder *encoder, int name) {
  lua_State *L = encoder->L;
  int key = lua_gettop(L) + 2;
  if (!encoder_update_names(encoder)) return;
  lua_rawgeti(L, LUA_REGISTRYINDEX, encoder->context->loaded);
  bool is_loaded = name && place_push(L, key - 1, name) && !lua_isnil(L, -1);
  lua_settop(L, key - 2);
  if (is_loaded) {
    reach_named_module(encoder, name);
    return;
  }
  reach_small_globals(encoder);
  reach_received(encoder);
  if (!name && is_first_reach(encoder, REACHED_MODULES) && encoder_may_raise(encoder)) {
    context_push_modules(L, encoder->context);
    for (lua_pushnil(L); lua_next(L, key - 1); lua_settop(L, key))
      if (lua_type(L, key) == LUA_TSTRING) reach_named_module(encoder, key);
  }
  lua_settop(L, key - 2);
}

void changes_reach_all_globals(Encoder *encoder) {
  encoder->may_require = true;
  if (!encoder_finds_changes(encoder)) return;
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++)
    reach_table(encoder, standard);
}

/*
 * A global that the task's code assigns stays the worker's own. A function inside a table counts
 * only if it also reads the global, since a method that only sets the global may never be called.
 */
static void reach_assigned(Encoder *encoder, const NameUse *name) {
  lua_State *L = encoder->L;
  uint32_t holder = encoder->nodes[encoder->function].parent;
  bool is_method = holder != NO_PARENT && encoder->nodes[holder].kind != NODE_FUNCTION;
  if ((is_method && !(name->flags & NAME_IS_READ)) ||
      !must_send(encoder, STANDARD_GLOBALS, name->key) || !encoder_may_raise(encoder))
    return;
  bool is_written = add_pending_place(encoder, STANDARD_GLOBALS, name->key) < encoder->sent_changes;
  int verdicts = encoder_push_verdicts(encoder);
  place_push(L, verdicts, name->key);
  encoder->must_restart |= is_written && !lua_isboolean(L, -1);
  place_add_to_set(L, verdicts, name->key);
  lua_settop(L, verdicts - 1);
}

/* Takes a name. The read is made by Lua code, since a strict guard treats C code differently. */
static int read_global(lua_State *L) {
  if (luaL_loadstring(L, "return _ENV[...]") != LUA_OK) return lua_error(L);
  lua_insert(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

/* A metatable of the script's globals may have defaults, or load modules, as Penlight's does. */
static void let_globals_supply(Encoder *encoder, int name) {
  lua_State *L = encoder->L;
  int globals = lua_gettop(L) + 1, value = globals + 2;
  lua_pushglobaltable(L);
  place_push(L, globals, name);
  if (lua_isnil(L, -1) && shape_has_metatable(L, globals) && encoder_may_raise(encoder)) {
    lua_pushcfunction(L, read_global);
    lua_pushvalue(L, name);
    encoder->names_are_current = false;
    if (context_try(L, encoder->context, 1, 1) && !lua_isnil(L, value)) {
      int supplied = encoder_push_work(encoder, WORK_SUPPLIED);
      lua_pushvalue(L, value);
      place_set(L, supplied, name);
      add_pending_place(encoder, STANDARD_GLOBALS, name);
    }
  }
  lua_settop(L, globals - 1);
}

static void reach_global(Encoder *encoder, const NameUse *name) {
  unsigned flags = name->flags;
  bool has_detail = lua_toboolean(encoder->L, name->detail);
  encoder->may_require |= !(flags & NAME_IS_STANDARD) || flags & NAME_IS_REQUIRE ||
                          strcmp(lua_tostring(encoder->L, name->key), LUA_LOADLIBNAME) == 0;
  if (flags & NAME_IS_WRITTEN) reach_assigned(encoder, name);
  if (!(flags & NAME_IS_READ)) return;
  if (!(flags & (NAME_IS_STANDARD | NAME_IS_WRITTEN)) && encoder->context->is_host)
    let_globals_supply(encoder, name->key);
  reach_place(encoder, STANDARD_GLOBALS, name->key);
  if (flags & NAME_OPENS_GLOBALS) changes_reach_all_globals(encoder);
  if (flags & NAME_IS_REQUIRE) reach_required(encoder, has_detail ? name->detail : 0);
}

static void reach_library(Encoder *encoder, const NameUse *name) {
  Standard standard = name_library(name->flags);
  if (standard == STANDARD_IO) reach_default_files(encoder);
  if (lua_toboolean(encoder->L, name->detail))
    reach_place(encoder, standard, name->detail);
  else
    reach_table(encoder, standard);
}

/* Pushes the code's uses, and above them the upvalue's list; or, if it returns false, nothing. */
static bool push_names(Encoder *encoder, const Blob *code, int upvalue, unsigned *usage) {
  lua_State *L = encoder->L;
  if (!encoder_finds_changes(encoder) || !has_room(encoder)) return false;
  if (!uses_push(L, encoder->context, code, encoder->is_protected))
    return encoder_may_raise(encoder);
  *usage = uses_push_list(L, lua_gettop(L), upvalue);
  return true;
}

void changes_reach_strings(Encoder *encoder, const Blob *code) {
  lua_State *L = encoder->L;
  unsigned usage = 0;
  if (!push_names(encoder, code, STRING_USES, &usage)) return;
  int list = lua_gettop(L);
  for (NameUse name = {0}; uses_next(L, list, &name);) reach_library(encoder, &name);
  lua_pop(L, 2);
}

void changes_note_fallback(Encoder *encoder, int name) {
  int fallbacks = encoder_push_work(encoder, WORK_FALLBACKS);
  place_add_to_set(encoder->L, fallbacks, name);
  lua_pop(encoder->L, 1);
}

static bool falls_back(Encoder *encoder, const NameUse *name) {
  place_push(encoder->L, encoder_push_work(encoder, WORK_FALLBACKS), name->key);
  bool is_noted = !lua_isnil(encoder->L, -1);
  lua_pop(encoder->L, 2);
  return is_noted || name->flags & NAME_IS_INDIRECT;
}

void changes_reach_globals(Encoder *encoder, const Blob *code, int upvalue, bool is_partial) {
  lua_State *L = encoder->L;
  unsigned usage = 0;
  encoder->may_require |= !encoder_finds_changes(encoder);
  if (!push_names(encoder, code, upvalue, &usage)) return;
  int list = lua_gettop(L);
  if (usage & (UPVALUE_IS_INDEXED | UPVALUE_IS_PASSED_ON)) changes_reach_all_globals(encoder);
  for (NameUse name = {0}; !encoder->gave_up && uses_next(L, list, &name);) {
    if (name.flags & NAME_IS_ARGUMENT) continue;
    if (!is_partial || falls_back(encoder, &name)) reach_global(encoder, &name);
    if (name_library(name.flags)) reach_library(encoder, &name);
  }
  lua_settop(L, list - 2);
}

void changes_reach_owner(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!encoder_finds_changes(encoder) || !has_room(encoder)) return;
  int value = lua_gettop(L);
  Standard standard = standard_of(L, encoder->context, value);
  if (standard) reach_table(encoder, standard);
  baseline_push(L, encoder->context, value);
  if (!standard) reach_module(encoder);
  lua_pop(L, 1);
}

void changes_reach_builtin(Encoder *encoder, const char *name, size_t length) {
  if (!encoder_finds_changes(encoder) || strcmp(name, LUA_GNAME) != 0 || strlen(name) == length)
    return;
  unsigned flags = uses_flags_of_global(name + sizeof LUA_GNAME);
  if (flags & NAME_OPENS_GLOBALS) changes_reach_all_globals(encoder);
  if (flags & NAME_IS_REQUIRE && has_room(encoder)) reach_required(encoder, 0);
}

void changes_reach_class(Encoder *encoder) {
  lua_State *L = encoder->L;
  int registration = lua_gettop(L);
  if (!encoder_finds_changes(encoder) || !has_room(encoder)) return;
  if (lua_rawgeti(L, registration, CLASS_REACH) == LUA_TNIL && encoder_may_raise(encoder) &&
      encoder_update_names(encoder)) {
    lua_rawgeti(L, registration, CLASS_METATABLE);
    reach_survey_class(L, encoder->context);
    lua_pushvalue(L, -1);
    lua_rawseti(L, registration, CLASS_REACH);
  }
  reach_module(encoder);
  lua_settop(L, registration);
}

/* Pushes what an earlier pass has found out about a change, or a name. Returns the type. */
static int push_verdict(Encoder *encoder, int name) {
  lua_State *L = encoder->L;
  place_push(L, encoder_push_verdicts(encoder), name);
  lua_replace(L, -2);
  return lua_type(L, -1);
}

static bool is_standard_stream(lua_State *L, int value) {
  const luaL_Stream *stream = luaL_testudata(L, value, LUA_FILEHANDLE);
  return stream && stream->closef &&
         (stream->f == stdin || stream->f == stdout || stream->f == stderr);
}

/* Pushes why the value of that place does not cross, or nil, or `true` if it is assigned. */
static int push_place_verdict(Encoder *encoder, Standard standard, int name, int value) {
  lua_State *L = encoder->L;
  if (standard != STANDARD_FILES || is_standard_stream(L, value))
    return push_verdict(encoder, name);
  lua_pushfstring(L,
                  "the script has made %s a file, which cannot cross states. Return the text from "
                  "the task or pass it in, name the stream as in io.stdout:write, or set the file "
                  "in threadFactory.init",
                  lua_tostring(L, name));
  return LUA_TSTRING;
}

/* A global goes by name, so that it has a spare. Returns with the change on top. */
static void push_place_change(Encoder *encoder, int name, Standard standard, int key) {
  lua_State *L = encoder->L;
  Context *context = encoder->context;
  if (encoder->roots->changes == CHANGES_LAST) standard_mark(L, context, standard, key);
  if (overlay_push_change(L, context, name) != LUA_TNIL &&
      change_integer(L, -1, CHANGE_KIND) == CHANGE_REFUSED &&
      (standard != STANDARD_GLOBALS || !standard_differs(L, context, standard, key)))
    return;
  place_push(L, encoder_push_work(encoder, WORK_SUPPLIED), name);
  bool is_supplied = !lua_isnil(L, -1);
  if (!is_supplied) {
    standard_push_table(L, context, standard);
    place_push(L, lua_gettop(L), key);
  }
  int value = lua_gettop(L), verdict = value + 1, change = value + 2;
  int type = push_place_verdict(encoder, standard, name, value);
  lua_pushvalue(L, name);
  change_make(L, CHANGE_VALUE);
  if (type == LUA_TBOOLEAN || (!is_supplied && !standard_differs(L, context, standard, key)))
    return;
  lua_pushinteger(L, standard);
  lua_pushvalue(L, key);
  if (type == LUA_TNIL && standard != STANDARD_GLOBALS) {
    baseline_push_linked(L, context, value);
  } else {
    type == LUA_TNIL ? lua_pushvalue(L, value) : lua_pushnil(L);
    lua_pushnil(L);
  }
  lua_pushinteger(L, PLACE_IS_PUBLIC);
  change_add_place(L, change);
  if (type == LUA_TNIL) return;
  lua_pushvalue(L, verdict);
  change_refuse(L, change);
}

/* Pushes why the module whose change is at the index is in use, or nil. Returns the type. */
static int push_reason_of_use(Encoder *encoder, int change) {
  lua_State *L = encoder->L;
  if (lua_rawgeti(L, change, CHANGE_REASON) != LUA_TNIL) return LUA_TSTRING;
  lua_rawgeti(L, change, CHANGE_NAME);
  int type = push_verdict(encoder, lua_gettop(L));
  lua_replace(L, -3);
  lua_pop(L, 1);
  return type;
}

/* Pushes why the module stays because of a module that it uses, and returns true; or nothing. */
static bool push_reason_of_user(Encoder *encoder, int baseline) {
  lua_State *L = encoder->L;
  int uses = lua_gettop(L) + 1, key = uses + 1, used = uses + 3;
  lua_getiuservalue(L, baseline, BASELINE_USES);
  for (lua_pushnil(L); lua_next(L, uses); lua_settop(L, key)) {
    const Baseline *other = push_used(encoder, key);
    if (!other || (other->is_surveyed && !module_differs(encoder, used))) continue;
    int change = push_module_change(encoder, used);
    if (push_reason_of_use(encoder, change) == LUA_TNIL) continue;
    lua_rawgeti(L, change, CHANGE_NAME);
    lua_pushfstring(L, "it uses %s, where %s", lua_tostring(L, -1), lua_tostring(L, -2));
    lua_replace(L, uses);
    lua_settop(L, uses);
    return true;
  }
  lua_pop(L, 1);
  return false;
}

/* With the reason on top: pushes a change with only the options that will not arrive. */
static void push_staying(lua_State *L, int change) {
  int staying = lua_gettop(L) + 1;
  lua_rawgeti(L, change, CHANGE_NAME);
  change_make(L, CHANGE_SETTINGS);
  for (int i = 0; i < change_integer(L, change, CHANGE_COUNT); i++, lua_settop(L, staying))
    if (lua_tointeger(L, change_push_place(L, change, i) + PLACE_ROLE) == PLACE_IS_OPTION)
      change_add_place(L, staying);
  lua_pushvalue(L, staying - 1);
  change_refuse(L, staying);
}

/* If the module is in use in a worker, that worker passes on the settings that it got. */
static void push_settings_change(Encoder *encoder, int name, int baseline) {
  lua_State *L = encoder->L;
  ((Baseline *)lua_touserdata(L, baseline))->is_marked |= encoder->roots->changes == CHANGES_LAST;
  int change = push_module_change(encoder, baseline);
  if (change_integer(L, change, CHANGE_COUNT) == 0) return;
  bool is_refused = push_reason_of_use(encoder, change) != LUA_TNIL;
  if (!is_refused && !push_reason_of_user(encoder, baseline)) {
    lua_settop(L, change);
    return;
  }
  int reason = lua_gettop(L);
  if (overlay_push_change(L, encoder->context, name) != LUA_TNIL &&
      push_verdict(encoder, reason + 1) == LUA_TNIL) {
    lua_settop(L, reason + 1);
    return;
  }
  lua_settop(L, reason);
  push_staying(L, change);
}

/* A change with no places undoes a lasting change, which the receiver may have too. */
static void reach_empty_changes(Encoder *encoder) {
  lua_State *L = encoder->L;
  int name = lua_gettop(L) + 2;
  if (!is_first_reach(encoder, REACHED_EMPTY)) return;
  lua_rawgeti(L, LUA_REGISTRYINDEX, transfer_of(encoder->context)->overlay);
  for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name))
    if (change_integer(L, name + 1, CHANGE_COUNT) == 0 && encoder_may_raise(encoder))
      pass_on_change(encoder, name + 1);
  lua_pop(L, 1);
}

/* Where the bytecode cannot be read, code may reach anything. */
static void reach_everything(Encoder *encoder) {
  changes_reach_all_globals(encoder);
  if (has_room(encoder)) reach_required(encoder, 0);
}

bool changes_push_next(Encoder *encoder) {
  lua_State *L = encoder->L;
  if (!bytecode_is_readable() && encoder->may_require && encoder_finds_changes(encoder))
    reach_everything(encoder);
  if (encoder->may_require && encoder_finds_changes(encoder)) reach_default_files(encoder);
  if (transfer_of(encoder->context)->overlay && encoder->sent_changes == encoder->found_changes &&
      encoder_finds_changes(encoder))
    reach_empty_changes(encoder);
  if (encoder->gave_up || encoder->sent_changes == encoder->found_changes) return false;
  int pending = encoder_push_work(encoder, WORK_PENDING), name = pending + 1;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  for (int field = 1; field <= PENDING_FIELDS; field++)
    lua_rawgeti(L, pending, (lua_Integer)encoder->sent_changes * PENDING_FIELDS + field);
  encoder->sent_changes++;
  if (lua_isinteger(L, name + PENDING_WHERE))
    push_place_change(encoder, name, (Standard)lua_tointeger(L, name + PENDING_WHERE),
                      name + PENDING_KEY);
  else if (!lua_istable(L, name + PENDING_WHERE))
    push_settings_change(encoder, name, name + PENDING_WHERE);
  else if (change_integer(L, name + PENDING_WHERE, CHANGE_COUNT) == 0 ||
           push_verdict(encoder, name) == LUA_TNIL)
    lua_pushvalue(L, name + PENDING_WHERE);
  else
    push_staying(L, name + PENDING_WHERE);
  lua_replace(L, pending);
  lua_settop(L, pending);
  return true;
}

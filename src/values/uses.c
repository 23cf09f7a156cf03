#include "values/uses.h"

#include <string.h>

#include "values/bytecode.h"
#include "values/code.h"
#include "values/modules.h"
#include "values/owners.h"
#include "values/shape.h"

/* ---- Uses ---- */

typedef struct {
  lua_State *L;
  /* Stack indices; `places` leads from a name's identity to the place of its flags. */
  int uses, places;
} Collector;

unsigned uses_flags_of_global(const char *name) {
  if (!builtin_is_global(name)) return 0;
  bool opens = strcmp(name, "load") == 0 || strcmp(name, "loadfile") == 0 ||
               strcmp(name, "dofile") == 0 || strcmp(name, LUA_GNAME) == 0;
  return NAME_IS_STANDARD | (opens ? NAME_OPENS_GLOBALS : 0) |
         (strcmp(name, "require") == 0 ? NAME_IS_REQUIRE : 0) |
         standard_named(name) << NAME_LIBRARY_SHIFT;
}

static void add_flags(lua_State *L, int list, lua_Integer place, unsigned flags) {
  lua_rawgeti(L, list, place);
  lua_pushinteger(L, lua_tointeger(L, -1) | flags);
  lua_rawseti(L, list, place);
  lua_pop(L, 1);
}

/* Adds a name to the list on top, or adds the flags to those that the name has there. */
static void add_name(const Collector *collector, ChunkString key, unsigned flags,
                     ChunkString detail) {
  lua_State *L = collector->L;
  int list = lua_gettop(L);
  lua_pushlstring(L, key.bytes, key.length);
  detail.bytes ? (void)lua_pushlstring(L, detail.bytes, detail.length) : lua_pushboolean(L, false);
  lua_pushfstring(L, "%p %d %s %s", lua_topointer(L, list),
                  (int)(flags & (NAME_IS_INDIRECT | NAME_IS_ARGUMENT)), lua_tostring(L, list + 1),
                  detail.bytes ? lua_tostring(L, list + 2) : "");
  lua_pushvalue(L, -1);
  lua_rawget(L, collector->places);
  lua_Integer first = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (!first) {
    first = (lua_Integer)lua_rawlen(L, list) + 1;
    lua_pushinteger(L, first);
    lua_rawset(L, collector->places);
    lua_rawseti(L, list, first + NAME_DETAIL);
    lua_rawseti(L, list, first + NAME_KEY);
  }
  add_flags(L, list, first + NAME_FLAGS, flags);
  lua_settop(L, list);
}

static unsigned flags_of_key(lua_State *L, ChunkString key) {
  unsigned flags = uses_flags_of_global(lua_pushlstring(L, key.bytes, key.length));
  lua_pop(L, 1);
  return flags;
}

static bool is_globals_key(ChunkString key) {
  return key.length == strlen(LUA_GNAME) && memcmp(key.bytes, LUA_GNAME, key.length) == 0;
}

static void add_key(const Collector *collector, const UpvalueUse *use) {
  unsigned flags = flags_of_key(collector->L, use->key);
  ChunkString detail = name_library(flags)       ? use->field
                       : flags & NAME_IS_REQUIRE ? use->argument
                                                 : (ChunkString){0};
  if (is_globals_key(use->key) && use->field.bytes) {
    unsigned way = use->writes_field ? NAME_IS_WRITTEN : NAME_IS_READ;
    add_name(collector, use->field, flags_of_key(collector->L, use->field) | way | NAME_IS_INDIRECT,
             (ChunkString){0});
    flags &= ~NAME_OPENS_GLOBALS;
  } else if (is_globals_key(use->key) && use->indexes_value) {
    flags |= NAME_INDEXES_GLOBALS;
  }
  flags |= use->kind == USE_READ ? NAME_IS_READ : NAME_IS_WRITTEN;
  add_name(collector, use->key, flags | (use->writes_parameter ? NAME_GETS_PARAMETER : 0), detail);
}

static void collect_use(void *argument, const UpvalueUse *use) {
  const Collector *collector = argument;
  lua_State *L = collector->L;
  if (lua_rawgeti(L, collector->uses, use->upvalue) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawseti(L, collector->uses, use->upvalue);
  }
  if (!use->upvalue) {
    Standard standard = use->kind == USE_METHOD ? STANDARD_STRING : STANDARD_STRING_METATABLE;
    add_name(collector, (ChunkString){"", 0}, standard << NAME_LIBRARY_SHIFT, use->key);
  } else if (use->key.bytes) {
    add_key(collector, use);
  } else {
    add_flags(L, lua_gettop(L), 0,
              use->kind == USE_ASSIGN ? UPVALUE_IS_ASSIGNED
              : use->kind == USE_READ ? UPVALUE_IS_INDEXED
                                      : UPVALUE_IS_PASSED_ON);
    if (use->argument.bytes) add_name(collector, use->argument, NAME_IS_ARGUMENT, (ChunkString){0});
  }
  lua_pop(L, 1);
}

static void push_uses_of_code(lua_State *L, const char *code, size_t size) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  lua_newtable(L);
  Collector collector = {L, lua_gettop(L) - 1, lua_gettop(L)};
  bytecode_visit_uses(L, code, size, collect_use, &collector);
  lua_pop(L, 1);
}

void uses_push_of_function(lua_State *L, Context *context) {
  const char *code = code_push_dump(L, context);
  push_uses_of_code(L, code, lua_rawlen(L, -1));
  lua_replace(L, -2);
}

/* Scanning may run finalizers that use the cache, so the entry is looked up again after it. */
bool uses_push(lua_State *L, Context *context, const Blob *code, bool may_raise) {
  CodeEntry *entry = code_entry_of(context, code);
  if (entry && entry->uses) return lua_rawgeti(L, LUA_REGISTRYINDEX, entry->uses);
  if (!may_raise) return false;
  push_uses_of_code(L, code->bytes, code->size);
  entry = code_entry_of(context, code);
  if (!entry || entry->uses) return true;
  entry->uses_nothing = shape_is_empty(L, -1);
  lua_pushvalue(L, -1);
  entry->uses = luaL_ref(L, LUA_REGISTRYINDEX);
  return true;
}

unsigned uses_push_list(lua_State *L, int uses, int upvalue) {
  if (lua_rawgeti(L, uses, upvalue) == LUA_TNIL) return 0;
  lua_rawgeti(L, -1, 0);
  unsigned usage = (unsigned)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return usage;
}

bool uses_next(lua_State *L, int list, NameUse *name) {
  lua_Integer first = name->next + 1;
  lua_settop(L, list);
  if (lua_isnil(L, list) || lua_rawgeti(L, list, first + NAME_FLAGS) == LUA_TNIL) {
    lua_settop(L, list);
    return false;
  }
  *name = (NameUse){name->next + NAME_FIELDS, list + 1, list + 2, (unsigned)lua_tointeger(L, -1)};
  lua_pop(L, 1);
  lua_rawgeti(L, list, first + NAME_KEY);
  lua_rawgeti(L, list, first + NAME_DETAIL);
  return true;
}

/* ---- Reach ---- */

/* lua_getstack takes time in proportion to the level, so the search for a running function ends. */
#define DEEPEST_RUNNING 500

typedef struct {
  lua_State *L;
  Context *context;
  Baseline *baseline;
  const void *module;
  /* Stack indices. The first five are in the order of the baseline's user values. */
  int tables, cells, reads, uses, state;
  int known_cells; /* the set of the upvalues that are in `cells` */
} ModuleSurvey;

/* With `key` 0, or `false` at that index, all of the table is read. */
static void note_read(const ModuleSurvey *survey, Standard standard, int key) {
  lua_State *L = survey->L;
  survey->baseline->libraries |= 1U << standard;
  if (!key || !lua_toboolean(L, key)) {
    lua_pushboolean(L, true);
    lua_rawseti(L, survey->reads, standard);
    return;
  }
  if (lua_rawgeti(L, survey->reads, standard) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawseti(L, survey->reads, standard);
  }
  if (lua_istable(L, -1)) place_add_to_set(L, lua_gettop(L), key);
  lua_pop(L, 1);
}

/* For a value that the module holds. */
static void note_held(const ModuleSurvey *survey, int value) {
  lua_State *L = survey->L;
  if (!shape_is_reference(lua_type(L, value))) return;
  Standard standard = standard_of(L, survey->context, value);
  if (standard > STANDARD_GLOBALS) note_read(survey, standard, 0);
  const Baseline *other = baseline_push(L, survey->context, value);
  if (other && other != survey->baseline && !standard)
    place_add_to_set(L, survey->uses, lua_gettop(L));
  lua_pop(L, 1);
}

/* For the list on top, of an upvalue that holds the globals, or of the uses of strings. */
static void note_names(const ModuleSurvey *survey) {
  lua_State *L = survey->L;
  int list = lua_gettop(L);
  for (NameUse name = {0}; uses_next(L, list, &name);) {
    if (name.flags & NAME_IS_READ) note_read(survey, STANDARD_GLOBALS, name.key);
    if (name_library(name.flags)) note_read(survey, name_library(name.flags), name.detail);
    if (name.flags & NAME_IS_REQUIRE && lua_toboolean(L, name.detail))
      place_add_to_set(L, survey->uses, name.detail);
    survey->baseline->indexes_globals |= (name.flags & NAME_INDEXES_GLOBALS) != 0;
  }
}

/* For the list on top, of an upvalue that holds a library, the module itself, or `require`. */
static void note_keys(const ModuleSurvey *survey, int value, const char *variable) {
  lua_State *L = survey->L;
  int list = lua_gettop(L);
  Standard standard = standard_of(L, survey->context, value);
  bool is_module = lua_topointer(L, value) == survey->module;
  bool is_require = strcmp(variable, "require") == 0;
  for (NameUse name = {0}; uses_next(L, list, &name);) {
    unsigned writing = name.flags & (NAME_IS_WRITTEN | NAME_GETS_PARAMETER);
    if (standard && name.flags & NAME_IS_READ) note_read(survey, standard, name.key);
    if (is_module && writing == NAME_IS_WRITTEN) place_add_to_set(L, survey->state, name.key);
    if (is_require && name.flags & NAME_IS_ARGUMENT) place_add_to_set(L, survey->uses, name.key);
  }
}

/* Several functions may share an upvalue, which is listed once. */
static void add_cell(const ModuleSurvey *survey, lua_Integer first, int function,
                     const char *variable, int number) {
  lua_State *L = survey->L;
  void *cell = lua_upvalueid(L, function, number);
  if (lua_rawgetp(L, survey->known_cells, cell) != LUA_TNIL) return;
  lua_pushboolean(L, true);
  lua_rawsetp(L, survey->known_cells, cell);
  lua_pushinteger(L, first);
  shape_append(L, survey->cells);
  lua_pushinteger(L, number);
  shape_append(L, survey->cells);
  place_push_upvalue_key(L, variable, number);
  shape_append(L, survey->cells);
}

/*
 * For the Lua function on top, whose fields start at `first`, or 0 if it is no holder. The script
 * may assign to any upvalue of a function that the script has made.
 */
static void survey_function(const ModuleSurvey *survey, lua_Integer first) {
  lua_State *L = survey->L;
  int function = lua_gettop(L), uses = function + 1, value = function + 2;
  bool may_assign_all =
      !bytecode_is_readable() || !owners_is_module_code(L, survey->context, function);
  const char *variable;
  uses_push_of_function(L, survey->context);
  for (int i = 1; (variable = lua_getupvalue(L, function, i)); i++, lua_settop(L, uses)) {
    unsigned usage = uses_push_list(L, uses, i);
    Standard standard = standard_of(L, survey->context, value);
    if (standard == STANDARD_GLOBALS || strcmp(variable, "_ENV") == 0) {
      survey->baseline->indexes_globals |= (usage & UPVALUE_IS_INDEXED) != 0;
      note_names(survey);
      continue;
    }
    note_keys(survey, value, variable);
    if (!standard || usage) note_held(survey, value);
    if (first && (may_assign_all || usage & UPVALUE_IS_ASSIGNED))
      add_cell(survey, first, function, variable, i);
  }
  uses_push_list(L, uses, STRING_USES);
  note_names(survey);
  lua_settop(L, function);
}

/* For the shadow on top. */
static void survey_table(const ModuleSurvey *survey, lua_Integer first) {
  lua_State *L = survey->L;
  int shadow = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, shadow); lua_pop(L, 1)) note_held(survey, shadow + 2);
  lua_pushinteger(L, first);
  shape_append(L, survey->tables);
}

static ModuleSurvey begin_survey(lua_State *L, Context *context, int baseline) {
  int top = lua_gettop(L);
  ModuleSurvey survey = {
      L,       context, lua_touserdata(L, baseline), NULL, top + 1, top + 2, top + 3, top + 4,
      top + 5, top + 6};
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  while (lua_gettop(L) < survey.known_cells) lua_newtable(L);
  return survey;
}

static void end_survey(const ModuleSurvey *survey, int baseline) {
  lua_settop(survey->L, survey->state);
  for (int value = BASELINE_STATE; value >= BASELINE_TABLES; value--)
    lua_setiuservalue(survey->L, baseline, value);
  survey->baseline->is_surveyed = true;
  survey->baseline->comparison = 0;
}

void reach_survey(lua_State *L, Context *context, int baseline) {
  if (((Baseline *)lua_touserdata(L, baseline))->is_surveyed) return;
  STACK_MARK(L);
  ModuleSurvey survey = begin_survey(L, context, baseline);
  int holders = survey.known_cells + 1;
  lua_getiuservalue(L, baseline, BASELINE_HOLDERS);
  for (lua_Integer first = 1; lua_rawgeti(L, holders, first + HOLDER_VALUE) != LUA_TNIL;
       first += HOLDER_FIELDS, lua_settop(L, holders)) {
    if (first == 1) survey.module = lua_topointer(L, -1);
    /* A finalizer may survey a holder whose shadow is still being made. */
    if (lua_rawgeti(L, holders, first + HOLDER_SHADOW) != LUA_TTABLE) continue;
    if (lua_istable(L, -2)) {
      survey_table(&survey, first);
    } else {
      lua_pop(L, 1);
      survey_function(&survey, first);
    }
  }
  end_survey(&survey, baseline);
  ASSERT_PUSHED(L, 0);
}

static WalkStep survey_part_of_class(lua_State *L, void *argument) {
  const ModuleSurvey *survey = argument;
  note_held(survey, lua_gettop(L));
  if (owners_crosses_by_name(L, survey->context, -1)) return WALK_PAST;
  if (lua_isfunction(L, -1)) survey_function(survey, 0);
  return WALK_INTO;
}

void reach_survey_class(lua_State *L, Context *context) {
  int baseline = lua_gettop(L) + 1;
  *(Baseline *)lua_newuserdatauv(L, sizeof(Baseline), BASELINE_VALUES) = (Baseline){0};
  lua_newtable(L);
  lua_setiuservalue(L, baseline, BASELINE_HOLDERS);
  ModuleSurvey survey = begin_survey(L, context, baseline);
  lua_pushvalue(L, baseline - 1);
  graph_walk(L, survey_part_of_class, &survey);
  end_survey(&survey, baseline);
  lua_replace(L, -2);
}

static bool is_running_in(lua_State *L, lua_State *thread, const Context *context,
                          const Baseline *baseline) {
  lua_Debug frame;
  bool is_running = false;
  for (int level = 0; !is_running && level < DEEPEST_RUNNING && lua_checkstack(thread, 1) &&
                      lua_getstack(thread, level, &frame);
       level++, lua_pop(L, 2)) {
    lua_getinfo(thread, "f", &frame);
    lua_xmove(thread, L, 1);
    is_running = baseline_push(L, context, lua_gettop(L)) == baseline;
  }
  return is_running;
}

bool reach_is_running(lua_State *L, const Context *context, const Baseline *baseline) {
  return is_running_in(L, L, context, baseline) ||
         (L != context->main_thread && is_running_in(L, context->main_thread, context, baseline));
}

#include "transfer/reach.h"

#include "transfer/chunk.h"
#include "transfer/graph.h"
#include "transfer/owners.h"
#include "transfer/uses.h"

#include <string.h>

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
      !chunk_is_readable() || !owners_is_module_code(L, survey->context, function);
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

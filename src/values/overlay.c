#include "values/overlay.h"

#include "state/error.h"
#include "values/uses.h"

/* A record in TABLE_APPLIED has the change at 0, its length at -1, and these for each place. */
enum { UNDO_HOLDER, UNDO_KEY, UNDO_VALUE, UNDO_PREVIOUS, UNDO_ROLE, UNDO_FIELDS };
enum { UNDO_CHANGE = 0, UNDO_COUNT = -1 };

int overlay_push_change(lua_State *L, const Context *context, int name) {
  if (transfer_of(context)->overlay) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, transfer_of(context)->overlay);
    place_push(L, lua_gettop(L), name);
    lua_replace(L, -2);
    if (!lua_isnil(L, -1)) return LUA_TTABLE;
    lua_pop(L, 1);
  }
  return context_get(L, context, TABLE_LASTING, name);
}

bool overlay_is_kept(lua_State *L, const Context *context, int holder, int key) {
  int set = lua_gettop(L) + 1;
  bool is_kept = context_get(L, context, TABLE_KEPT, holder) != LUA_TNIL &&
                 !place_is_metatable(L, key) && place_push(L, set, key) && !lua_isnil(L, -1);
  lua_settop(L, set - 1);
  return is_kept;
}

bool overlay_module_stays(lua_State *L, const Context *context, int value) {
  int baseline = lua_gettop(L) + 1, name = baseline + 1, change = baseline + 2;
  const Baseline *found = baseline_push(L, context, value);
  bool stays = found && found->is_apart;
  if (found && !stays) {
    baseline_push_change_name(L, baseline);
    stays = overlay_push_change(L, context, name) != LUA_TNIL &&
            change_integer(L, change, CHANGE_KIND) == CHANGE_SETTINGS_STAYING;
  }
  lua_settop(L, baseline - 1);
  return stays;
}

int overlay_raise(lua_State *L, Context *context, int change) {
  lua_rawgeti(L, change, CHANGE_REASON);
  error_make(L, context, "transfer");
  change_push_text(L, change, 0);
  lua_setfield(L, -2, "path");
  error_locate(L);
  return lua_error(L);
}

/* Stands for a function that could not cross. Its upvalue is the change. */
static int raise_when_called(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return overlay_raise(L, context_find(L), lua_gettop(L));
}

/* To the io library this stand-in is a closed file. Its user value is the change. */
static void push_refused_file(lua_State *L, int change) {
  *(luaL_Stream *)lua_newuserdatauv(L, sizeof(luaL_Stream), 1) = (luaL_Stream){0};
  luaL_setmetatable(L, LUA_FILEHANDLE);
  lua_pushvalue(L, change);
  lua_setiuservalue(L, -2, 1);
}

void overlay_check_file(lua_State *L, int index) {
  const luaL_Stream *stream = lua_touserdata(L, index);
  if (!stream || lua_rawlen(L, index) != sizeof *stream || stream->closef || stream->f) return;
  if (lua_getiuservalue(L, index, 1) == LUA_TTABLE)
    overlay_raise(L, context_find(L), lua_gettop(L));
  lua_pop(L, 1);
}

void overlay_note_missing(lua_State *L, Context *context, const char *place, const char *reason) {
  lua_pushstring(L, place);
  int text = lua_gettop(L);
  lua_pushfstring(L,
                  "the script has set %s, but the workers keep their own, because %s. Set it in "
                  "threadFactory.init too, or pass it to the task as an argument",
                  place, reason);
  context_set(L, context, TABLE_NOTICES, text);
  transfer_of(context)->has_notices = true;
  lua_pop(L, 1);
}

/* Pushes the fields of one place of the record. Returns the index of the first. */
static int push_undo(lua_State *L, int record, int number) {
  for (int field = 1; field <= UNDO_FIELDS; field++)
    lua_rawgeti(L, record, number * UNDO_FIELDS + field);
  return lua_gettop(L) - UNDO_FIELDS + 1;
}

/* Pops UNDO_FIELDS values. */
static void add_undo(lua_State *L, int record) {
  int count = change_integer(L, record, UNDO_COUNT);
  for (int field = UNDO_FIELDS; field > 0; field--)
    lua_rawseti(L, record, count * UNDO_FIELDS + field);
  lua_pushinteger(L, count + 1);
  lua_rawseti(L, record, UNDO_COUNT);
}

static bool holds_value(lua_State *L, int holder, int key, int value) {
  place_push(L, holder, key);
  bool holds = place_values_are_same(L, -1, value);
  lua_pop(L, 1);
  return holds;
}

/* Whether the worker has changed a place of the record with at most that role. */
static bool is_overwritten(lua_State *L, int record, PlaceRole most) {
  bool is_found = false;
  for (int i = change_integer(L, record, UNDO_COUNT); !is_found && i-- > 0;) {
    int undo = push_undo(L, record, i);
    is_found = lua_tointeger(L, undo + UNDO_ROLE) <= most &&
               !holds_value(L, undo + UNDO_HOLDER, undo + UNDO_KEY, undo + UNDO_VALUE);
    lua_pop(L, UNDO_FIELDS);
  }
  return is_found;
}

/*
 * Once the worker has built on a module's settings, they all stay: taking back only some would
 * leave the module inconsistent.
 */
static void take_back(lua_State *L, Context *context, int record, PlaceRole binding) {
  if (is_overwritten(L, record, binding)) return;
  for (int i = change_integer(L, record, UNDO_COUNT); i-- > 0; lua_pop(L, UNDO_FIELDS)) {
    int undo = push_undo(L, record, i);
    if (!holds_value(L, undo + UNDO_HOLDER, undo + UNDO_KEY, undo + UNDO_VALUE)) continue;
    lua_pushvalue(L, undo + UNDO_PREVIOUS);
    baseline_restore_place(L, context, undo + UNDO_HOLDER, undo + UNDO_KEY);
  }
}

/* Pushes the value for the place whose fields start at the index. False if its link is broken. */
static bool push_new_value(lua_State *L, const Context *context, int place) {
  if (lua_isnil(L, place + PLACE_LINK)) return lua_pushvalue(L, place + PLACE_VALUE), true;
  return baseline_push_at(L, context, place + PLACE_LINK) != LUA_TNIL;
}

/*
 * With the holder and the key on top: pushes what takes the place of a value that could not cross.
 * A global that is nil raises by itself when it is read (prelude.h). False if the place is to stay.
 */
static bool push_refusal(lua_State *L, Context *context, int change, Standard standard) {
  int key = lua_gettop(L);
  place_push(L, key - 1, key);
  int type = lua_type(L, -1);
  lua_pop(L, 1);
  if (standard == STANDARD_FILES) {
    push_refused_file(L, change);
  } else if (standard == STANDARD_GLOBALS && type != LUA_TFUNCTION) {
    return false;
  } else if (standard != STANDARD_LOADED && (type == LUA_TFUNCTION || type == LUA_TNIL)) {
    lua_pushvalue(L, change);
    lua_pushcclosure(L, raise_when_called, 1);
  } else {
    const char *place = change_push_text(L, change, 0);
    lua_rawgeti(L, change, CHANGE_REASON);
    overlay_note_missing(L, context, place, lua_tostring(L, -1));
    return false;
  }
  return true;
}

static void plan_standard_place(lua_State *L, Context *context, int change, int record) {
  int place = change_push_place(L, change, 0);
  int key = place + PLACE_KEY;
  Standard standard = (Standard)lua_tointeger(L, place + PLACE_PATH);
  if (standard_push_table(L, context, standard) == LUA_TNIL ||
      (standard != STANDARD_LOADED && standard_differs(L, context, standard, key)))
    return;
  int holder = lua_gettop(L);
  lua_pushvalue(L, key);
  if (change_integer(L, change, CHANGE_KIND) == CHANGE_REFUSED
          ? !push_refusal(L, context, change, standard)
          : !push_new_value(L, context, place))
    return;
  place_push(L, holder, key);
  lua_pushinteger(L, PLACE_IS_PUBLIC);
  add_undo(L, record);
}

typedef enum { SETTING_APPLIES, SETTING_IS_NEEDLESS, SETTING_CLASHES, SETTING_HAS_NO_PLACE } Fit;

/* Pushes the fields of an undo for one of the module's places, above the fields of that place. */
static Fit push_setting(lua_State *L, const Context *context, int change, int number) {
  int place = change_push_place(L, change, number);
  int holder = place + PLACE_FIELDS, key = holder + 1, value = holder + 2, present = holder + 3;
  lua_Integer role = lua_tointeger(L, place + PLACE_ROLE);
  bool is_function = baseline_push_at(L, context, place + PLACE_PATH) == LUA_TFUNCTION;
  lua_pushvalue(L, place + PLACE_KEY);
  if (is_function != (role == PLACE_IS_UPVALUE) || lua_isnil(L, key) ||
      !push_new_value(L, context, place) || !place_push(L, holder, key))
    return SETTING_HAS_NO_PLACE;
  if (place_values_are_same(L, value, present) ||
      (role >= PLACE_IS_PUBLIC && overlay_is_kept(L, context, holder, key)))
    return SETTING_IS_NEEDLESS;
  baseline_push_original(L, context, holder, key);
  bool is_fresh = place_values_are_same(L, -1, present);
  lua_copy(L, place + PLACE_ROLE, -1);
  return is_fresh ? SETTING_APPLIES : SETTING_CLASHES;
}

/* Fills the record, or pushes the reason why the module stays as it is and returns false. */
static bool plan_settings(lua_State *L, const Context *context, int change, int record) {
  int top = lua_gettop(L);
  for (int i = 0; i < change_integer(L, change, CHANGE_COUNT); i++, lua_settop(L, top)) {
    Fit fit = push_setting(L, context, change, i);
    if (fit == SETTING_APPLIES) add_undo(L, record);
    if (fit < SETTING_CLASHES) continue;
    lua_pushfstring(L,
                    fit == SETTING_CLASHES ? "both the script and a worker have changed %s"
                                           : "the module of a worker has no place for %s",
                    change_push_text(L, change, i));
    return false;
  }
  return true;
}

/* With the reason on top. */
static void note_missing_options(lua_State *L, Context *context, int change) {
  int reason = lua_gettop(L);
  for (int i = 0; i < change_integer(L, change, CHANGE_COUNT); i++, lua_settop(L, reason))
    if (push_setting(L, context, change, i) != SETTING_IS_NEEDLESS &&
        lua_tointeger(L, reason + 1 + PLACE_ROLE) == PLACE_IS_OPTION)
      overlay_note_missing(L, context, change_push_text(L, change, i), lua_tostring(L, reason));
}

/* False if the module is not loaded yet. */
static bool plan_module(lua_State *L, Context *context, int change, int record) {
  int path = change_push_place(L, change, 0) + PLACE_PATH;
  lua_pushstring(L, lua_tostring(L, path));
  const Baseline *baseline = baseline_push_named(L, context, lua_gettop(L));
  if (!baseline) return false;
  if (change_integer(L, change, CHANGE_KIND) == CHANGE_SETTINGS_STAYING)
    lua_rawgeti(L, change, CHANGE_REASON);
  else if (baseline->is_apart)
    lua_pushliteral(L, "the module was in use before the script had loaded all its modules");
  else if (plan_settings(L, context, change, record))
    return true;
  note_missing_options(L, context, change);
  lua_pushinteger(L, 0);
  lua_rawseti(L, record, UNDO_COUNT);
  return true;
}

/* The record is complete before any place is set. */
static void apply(lua_State *L, Context *context, int name, int change) {
  int record = lua_gettop(L) + 1;
  lua_createtable(L, UNDO_FIELDS, 2);
  lua_pushvalue(L, change);
  lua_rawseti(L, record, UNDO_CHANGE);
  if (change_integer(L, change, CHANGE_COUNT) == 0) return;
  if (change_integer(L, change, CHANGE_KIND) < CHANGE_SETTINGS)
    plan_standard_place(L, context, change, record);
  else if (!plan_module(L, context, change, record))
    return;
  lua_settop(L, record);
  lua_pushvalue(L, record);
  context_set(L, context, TABLE_APPLIED, name);
  for (int i = 0; i < change_integer(L, record, UNDO_COUNT); i++, lua_settop(L, record)) {
    int undo = push_undo(L, record, i);
    lua_pushvalue(L, undo + UNDO_VALUE);
    place_set(L, undo + UNDO_HOLDER, undo + UNDO_KEY);
  }
}

/* Pops a table of changes, and applies those that are in force and not applied yet. */
static void apply_all(lua_State *L, Context *context) {
  int name = lua_gettop(L) + 1;
  for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name)) {
    overlay_push_change(L, context, name);
    if (lua_rawequal(L, -1, -2) && context_get(L, context, TABLE_APPLIED, name) == LUA_TNIL)
      apply(L, context, name, name + 1);
  }
  lua_pop(L, 1);
}

typedef enum { UPDATE_PLAINLY, UPDATE_AFTER_LOAD, UPDATE_AFTER_INIT } Update;

/*
 * A module that sets a global while it loads has only set a default, which the sender's value now
 * replaces.
 */
static bool accept_if_overwritten(lua_State *L, Context *context, int record) {
  int undo = push_undo(L, record, 0);
  Standard standard = standard_of(L, context, undo + UNDO_HOLDER);
  bool is_accepted = standard && is_overwritten(L, record, PLACE_IS_OPTION);
  if (is_accepted) standard_accept(L, context, standard, undo + UNDO_KEY);
  return is_accepted;
}

static void take_back_unwanted(lua_State *L, Context *context, Update update) {
  int name = lua_gettop(L) + 2, record = name + 1;
  context_push(L, context, TABLE_APPLIED);
  for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name)) {
    overlay_push_change(L, context, name);
    lua_rawgeti(L, record, UNDO_CHANGE);
    bool stays = lua_rawequal(L, -1, -2) && update != UPDATE_AFTER_INIT;
    if (stays && (update == UPDATE_PLAINLY || !accept_if_overwritten(L, context, record))) continue;
    if (!stays)
      take_back(L, context, record,
                update == UPDATE_AFTER_INIT ? PLACE_IS_PRIVATE : PLACE_IS_OPTION);
    lua_pushnil(L);
    place_set(L, name - 1, name);
  }
  lua_pop(L, 1);
}

static void keep_place(lua_State *L, Context *context, int holder, int key) {
  if (place_is_metatable(L, key) || lua_isnil(L, holder)) return;
  if (context_get(L, context, TABLE_KEPT, holder) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    context_set(L, context, TABLE_KEPT, holder);
  }
  place_add_to_set(L, lua_gettop(L), key);
  lua_pop(L, 1);
}

typedef struct {
  Context *context;
  int holder;
} Keeping;

static bool keep_visited_place(lua_State *L, void *argument) {
  const Keeping *keeping = argument;
  keep_place(L, keeping->context, keeping->holder, lua_gettop(L) - 1);
  return true;
}

/* For the table and its shadow on top, either of which may be no table. */
static void keep_changed_places(lua_State *L, Context *context) {
  Keeping keeping = {context, lua_gettop(L) - 1};
  if (lua_istable(L, -2) && lua_istable(L, -1))
    place_compare(L, keeping.holder, keeping.holder + 1, keep_visited_place, &keeping);
}

static void keep_all_changed_places(lua_State *L, Context *context) {
  int holder = lua_gettop(L) + 2;
  context_push(L, context, TABLE_BASELINES);
  for (lua_pushnil(L); lua_next(L, holder - 1); lua_settop(L, holder)) {
    lua_pushvalue(L, holder);
    baseline_push_field(L, context, holder, HOLDER_SHADOW);
    keep_changed_places(L, context);
  }
  for (Standard standard = STANDARD_GLOBALS; standard < STANDARD_WHOLE_TABLES; standard++) {
    standard_push_table(L, context, standard);
    standard_push_shadow(L, context, standard);
    keep_changed_places(L, context);
    lua_settop(L, holder - 2);
  }
}

/* Takes the context and an Update. */
static int update_overlay(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  Update update = (Update)lua_tointeger(L, 2);
  luaL_checkstack(L, 3 * LUA_MINSTACK, NULL);
  take_back_unwanted(L, context, update);
  if (update == UPDATE_AFTER_INIT) keep_all_changed_places(L, context);
  context_push(L, context, TABLE_LASTING);
  apply_all(L, context);
  if (!transfer_of(context)->overlay) return 0;
  lua_rawgeti(L, LUA_REGISTRYINDEX, transfer_of(context)->overlay);
  apply_all(L, context);
  return 0;
}

/*
 * The work has a coroutine of its own, since a task's coroutine may be suspended, or have hooks. A
 * finalizer that runs meanwhile starts no second update.
 */
static bool run_update(Context *context, Update update) {
  lua_State *L = transfer_of(context)->overlay_thread;
  lua_Debug frame;
  if (lua_getstack(L, 0, &frame)) return true;
  lua_pushcfunction(L, update_overlay);
  lua_pushlightuserdata(L, context);
  lua_pushinteger(L, update);
  bool is_done = lua_pcall(L, 2, 0, 0) == LUA_OK;
  lua_settop(L, 0);
  return is_done;
}

static void update_or_raise(lua_State *L, Context *context, Update update) {
  if (!transfer_of(context)->overlay_thread) {
    lua_State *thread = lua_newthread(L);
    lua_sethook(thread, NULL, 0, 0);
    luaL_ref(L, LUA_REGISTRYINDEX);
    transfer_of(context)->overlay_thread = thread;
  }
  if (!run_update(context, update)) raise_no_memory(L);
}

bool overlay_switch(Context *context) {
  transfer_of(context)->overlay =
      transfer_of(context)->arriving ? transfer_of(context)->arriving->changes : 0;
  return !transfer_of(context)->overlay_thread || run_update(context, UPDATE_PLAINLY);
}

void overlay_add(lua_State *L, Context *context, Arriving *task) {
  int list = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (!task)
    context_push_writable(L, context, TABLE_LASTING);
  else
    task->changes ? (void)lua_rawgeti(L, LUA_REGISTRYINDEX, task->changes) : lua_newtable(L);
  for (lua_Integer i = 1; lua_rawgeti(L, list, i) != LUA_TNIL; i++) {
    if (change_integer(L, list + 2, CHANGE_KIND) >= CHANGE_SETTINGS)
      baseline_rename_change(L, context, list + 2);
    lua_rawgeti(L, -1, CHANGE_NAME);
    lua_insert(L, -2);
    lua_rawset(L, list + 1);
  }
  lua_settop(L, list + 1);
  if (task && !task->changes)
    transfer_of(context)->overlay = task->changes = luaL_ref(L, LUA_REGISTRYINDEX);
  transfer_of(context)->has_lasting_changes |= !task;
  lua_settop(L, list - 1);
  update_or_raise(L, context, UPDATE_PLAINLY);
}

void overlay_forget(lua_State *L, const Arriving *task) {
  if (task->changes && lua_checkstack(L, 2)) luaL_unref(L, LUA_REGISTRYINDEX, task->changes);
}

void overlay_end_load(lua_State *L, Context *context) {
  if ((!transfer_of(context)->overlay && !transfer_of(context)->has_lasting_changes) ||
      transfer_of(context)->is_matching_early)
    return;
  update_or_raise(L, context,
                  transfer_of(context)->is_setting_up ? UPDATE_PLAINLY : UPDATE_AFTER_LOAD);
}

void overlay_keep_own(lua_State *L, Context *context) {
  update_or_raise(L, context, UPDATE_AFTER_INIT);
}

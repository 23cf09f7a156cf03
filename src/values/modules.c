#include "values/modules.h"

#include <stdio.h>
#include <string.h>

#include "state/error.h"
#include "state/handle.h"
#include "values/baseline.h"
#include "values/owners.h"
#include "values/owners_walk.h"
#include "values/place.h"

/* ---- Modules ---- */

/* lua_getstack takes time in proportion to the level, so a deeper stack is searched at its ends. */
#define LEVELS_AT_EACH_END 500

enum { LAST_MISSING = 1 }; /* in TABLE_MODULES */

static _Atomic lua_Integer last_load_time;

/*
 * `require` keeps the module's name in its first stack slot, and package.loaded in its second. A
 * name of NULL stands for any module.
 */
static bool is_require_of(lua_State *thread, int level, const void *loaded, const char *name) {
  lua_Debug frame;
  if (!lua_getstack(thread, level, &frame) || !lua_checkstack(thread, 2)) return false;
  lua_getinfo(thread, "S", &frame);
  int top = lua_gettop(thread);
  bool matches = frame.what[0] == 'C' && lua_getlocal(thread, &frame, 2) &&
                 lua_topointer(thread, -1) == loaded && lua_getlocal(thread, &frame, 1) &&
                 lua_type(thread, -1) == LUA_TSTRING &&
                 (!name || strcmp(lua_tostring(thread, -1), name) == 0);
  lua_settop(thread, top);
  return matches;
}

static int stack_depth(lua_State *thread) {
  lua_Debug frame;
  int depth = 0;
  for (int step = 1 << 20; step > 0; step /= 2)
    if (lua_getstack(thread, depth + step - 1, &frame)) depth += step;
  return depth;
}

static bool is_required_in(lua_State *thread, int level, const void *loaded, const char *name) {
  int depth = stack_depth(thread);
  for (; level < depth; level++) {
    if (level == LEVELS_AT_EACH_END && depth - level > level) level = depth - level;
    if (is_require_of(thread, level, loaded, name)) return true;
  }
  return false;
}

static const void *loaded_address(lua_State *L, const Context *context) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  const void *address = lua_topointer(L, -1);
  lua_pop(L, 1);
  return address;
}

static bool is_loading(lua_State *L, const Context *context, const char *name) {
  const void *loaded = loaded_address(L, context);
  return is_required_in(L, 0, loaded, name) ||
         (L != context->main_thread && is_required_in(context->main_thread, 0, loaded, name));
}

/* Whether the coroutine has a call of `require` at that level of its stack or further out. */
static bool is_any_loading(lua_State *L, const Context *context, int level) {
  return is_required_in(L, level, loaded_address(L, context), NULL);
}

/* An error may have ended the load unnoticed, so this checks the stack. */
bool modules_task_is_loading(lua_State *L, const Context *context) {
  const lua_State *loader =
      transfer_of(context)->arriving ? transfer_of(context)->arriving->loader : L;
  return loader && (loader != L || is_any_loading(L, context, 1));
}

static bool is_own_module(const char *name) {
  return strcmp(name, MODULE_NAME) == 0 || strcmp(name, INTERNAL_MODULE_NAME) == 0;
}

static void add_pending(lua_State *L, Context *context, int name) {
  if (lua_type(L, name) != LUA_TSTRING || strlen(lua_tostring(L, name)) != lua_rawlen(L, name) ||
      is_own_module(lua_tostring(L, name)) || strcmp(lua_tostring(L, name), LUA_GNAME) == 0)
    return;
  lua_pushboolean(L, true);
  context_set(L, context, TABLE_PENDING, name);
  transfer_of(context)->has_new_modules = true;
}

/*
 * A value that is stored over a loaded module, such as a mock, is not a module. But where no
 * metatable tells of new entries, it cannot be told from a module that was loaded anew.
 */
static void find_new_entries(lua_State *L, Context *context, bool is_watched) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  int loaded = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, loaded); lua_settop(L, loaded + 1)) {
    bool is_new = context_get(L, context, TABLE_MODULES, loaded + 1) == LUA_TNIL;
    if (!is_new && !is_watched && shape_is_reference(lua_type(L, loaded + 2))) {
      context_get(L, context, TABLE_MEMBERS, loaded + 1);
      is_new = !lua_rawequal(L, -1, loaded + 2) && !owners_crosses_by_name(L, context, loaded + 2);
    }
    if (is_new) add_pending(L, context, loaded + 1);
  }
  lua_pop(L, 1);
}

/* A loader may have been replaced in order to load the module anew. */
static void stamp(lua_State *L, Context *context, int name) {
  bool is_reload = context_get(L, context, TABLE_MODULES, name) != LUA_TNIL;
  transfer_of(context)->has_new_settings |= is_reload;
  lua_Integer time = ++last_load_time;
  lua_pushinteger(L, is_reload ? -time : time);
  context_set(L, context, TABLE_MODULES, name);
  lua_pop(L, 1);
}

/* Takes the context, and the name of a module that `require` is just storing, or nil for all. */
static int index_pending(lua_State *L) {
  enum { FINISHED = 2, PENDING, LOADED, READY, NAME };
  Context *context = lua_touserdata(L, 1);
  bool has_ready = false;
  context_push(L, context, TABLE_PENDING);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, PENDING); lua_settop(L, NAME)) {
    if (lua_isnil(L, FINISHED) ? is_loading(L, context, lua_tostring(L, NAME))
                               : !lua_rawequal(L, NAME, FINISHED))
      continue;
    has_ready = true;
    lua_pushvalue(L, NAME);
    lua_pushvalue(L, NAME);
    /* The entry has gone again, so use `true`. */
    if (lua_rawget(L, LOADED) == LUA_TNIL) lua_copy(L, NAME + 1, -1);
    lua_rawset(L, READY);
  }
  if (has_ready) {
    lua_pushvalue(L, READY);
    owners_add_modules(L, context, lua_isnil(L, FINISHED));
    context_reset(L, context, TABLE_CELLS); /* last, since a finalizer may have sent values */
    transfer_of(context)->modules_epoch++;
  }
  for (lua_pushnil(L); lua_next(L, READY); lua_settop(L, NAME)) {
    stamp(L, context, NAME);
    lua_pushnil(L);
    context_set(L, context, TABLE_PENDING, NAME);
  }
  transfer_of(context)->has_new_modules = !shape_is_empty(L, PENDING);
  return 0;
}

/* `finished` is the stack index of a module's name, or 0. */
static void index_now(lua_State *L, Context *context, int finished) {
  if (!transfer_of(context)->has_new_modules || transfer_of(context)->is_indexing) return;
  if (!transfer_of(context)->has_scanned) find_new_entries(L, context, true);
  transfer_of(context)->has_scanned = true;
  lua_pushcfunction(L, index_pending);
  lua_pushlightuserdata(L, context);
  if (finished)
    lua_pushvalue(L, finished);
  else
    lua_pushnil(L);
  transfer_of(context)->is_indexing = true;
  int status = compat_pcall(L, 2, 0, 0);
  transfer_of(context)->is_indexing = false;
  if (status != LUA_OK) lua_error(L);
}

/*
 * The __newindex of package.loaded and package.preload. Only a module that `require` stores is
 * indexed at once, since a table that is stored in any other way may not be filled yet.
 */
static int store_entry(lua_State *L) {
  Context *context = lua_touserdata(L, lua_upvalueindex(1));
  lua_settop(L, 3);
  luaL_checktype(L, 1, LUA_TTABLE);
  const void *loaded = loaded_address(L, context);
  bool is_entry = lua_topointer(L, 1) == loaded && lua_type(L, 2) == LUA_TSTRING &&
                  !lua_isnil(L, 3) && !context->is_closed;
  if (lua_topointer(L, 1) != loaded) transfer_of(context)->has_new_settings = true;
  bool is_finished = is_entry && is_require_of(L, 1, loaded, lua_tostring(L, 2));
  /* Each module that was stored earlier is indexed apart, since the order of loading is known. */
  if (is_finished) index_now(L, context, 0);
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 3);
  lua_rawset(L, 1);
  if (is_entry) add_pending(L, context, 2);
  if (is_finished) index_now(L, context, 2);
  if (is_finished && context->is_host && !transfer_of(context)->is_indexing &&
      !is_any_loading(L, context, 2))
    baseline_end_load(L, context);
  return 0;
}

void modules_index(lua_State *L, Context *context) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (!modules_are_watched(L, context)) find_new_entries(L, context, false);
  index_now(L, context, 0);
  ASSERT_PUSHED(L, 0);
}

void modules_rescan(lua_State *L, Context *context) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  find_new_entries(L, context, modules_are_watched(L, context));
  index_now(L, context, 0);
  ASSERT_PUSHED(L, 0);
}

/* Pops a table, and gives it the metatable below it unless it has a metatable already. */
static void watch(lua_State *L) {
  if (!shape_has_metatable(L, -1)) {
    lua_pushvalue(L, -2);
    lua_setmetatable(L, -2);
  }
  lua_pop(L, 1);
}

void modules_watch(lua_State *L, Context *context) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_createtable(L, 0, 1);
  lua_pushlightuserdata(L, context);
  lua_pushcclosure(L, store_entry, 1);
  lua_setfield(L, -2, "__newindex");
  transfer_of(context)->loaded_watcher = lua_topointer(L, -1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  watch(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  watch(L);
  luaL_ref(L, LUA_REGISTRYINDEX); /* so that no other table can take the metatable's address */
  standard_open(L, context);
  transfer_of(context)->has_new_modules = true;
  if (context->is_host) index_now(L, context, 0);
  ASSERT_PUSHED(L, 0);
}

lua_Integer modules_load_time(lua_State *L, const Context *context, const char *name) {
  STACK_MARK(L);
  context_push(L, context, TABLE_MODULES);
  lua_getfield(L, -1, name);
  lua_Integer time = lua_tointeger(L, -1);
  lua_pop(L, 2);
  ASSERT_PUSHED(L, 0);
  return time;
}

/* Pushes the remedy for the error of a `require`, which may come from a module further in. */
static const char *push_remedy(lua_State *L, const char *text) {
  const char *end = strstr(text, "' not found"), *start = end;
  while (start && start > text && start[-1] != '\'') start--;
  if (!end) return lua_pushliteral(L, "");
  const char *name = lua_pushlstring(L, start, (size_t)(end - start));
  return lua_pushfstring(L, "\nIf the host has '%s' built in, call Executors.shareModule(\"%s\")",
                         name, name);
}

/* Replaces the reason on top. */
static ModuleOutcome fail(lua_State *L, const char *name) {
  int reason = lua_gettop(L);
  const char *text = luaL_tolstring(L, reason, NULL);
  const char *not_found = lua_pushfstring(L, "module '%s' not found", name);
  bool is_missing = strncmp(text, not_found, strlen(not_found)) == 0;
  lua_pushfstring(L, "module '%s' failed to load in the receiving state: %s%s", name, text,
                  push_remedy(L, text));
  lua_replace(L, reason);
  lua_settop(L, reason);
  return is_missing ? MODULE_NOT_FOUND : MODULE_FAILED;
}

static ModuleOutcome push_module(lua_State *L, Context *context, const char *name) {
  if (strcmp(name, LUA_GNAME) == 0) {
    lua_pushglobaltable(L);
    return MODULE_LOADED;
  }
  if (is_own_module(name)) {
    luaL_requiref(L, MODULE_NAME, context->library->open, false);
    lua_pop(L, 1);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_getfield(L, -1, name);
  lua_replace(L, -2);
  if (lua_toboolean(L, -1)) return MODULE_LOADED;
  lua_pop(L, 1);
  bool is_only_sought =
      transfer_of(context)->sought_module && strcmp(transfer_of(context)->sought_module, name) == 0;
  if (is_only_sought) transfer_of(context)->sought_module = NULL;
  if (!is_only_sought && is_loading(L, context, name)) {
    lua_pushliteral(L, "it is needed in order to load itself");
  } else if (lua_getglobal(L, "require") != LUA_TFUNCTION) {
    lua_pushliteral(L, "that state has no 'require' (add \"package\" to threadFactory.libs)");
    lua_replace(L, -2);
  } else {
    lua_pushstring(L, name);
    if (context_try(L, context, 1, 1)) return MODULE_LOADED;
  }
  return fail(L, name);
}

/* Loads the parents of a module such as "a.b.c", from "a" on. True if any parent was new. */
static bool load_parents(lua_State *L, Context *context, const char *name) {
  int top = lua_gettop(L);
  bool has_loaded = false;
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'), lua_settop(L, top)) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
    const char *parent = lua_pushlstring(L, name, (size_t)(dot - name));
    if (!shape_has_field(L, top + 1, parent))
      has_loaded |= push_module(L, context, parent) == MODULE_LOADED;
  }
  return has_loaded;
}

/* Some submodules load only while their parent loads, or only after it. */
ModuleOutcome modules_require(lua_State *L, Context *context, const char *name) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  ModuleOutcome outcome = push_module(L, context, name);
  if (outcome != MODULE_LOADED && load_parents(L, context, name)) {
    lua_pop(L, 1);
    outcome = push_module(L, context, name);
  }
  ASSERT_PUSHED(L, 1);
  return outcome;
}

void modules_note_missing(lua_State *L, Context *context) {
  STACK_MARK(L);
  context_push_writable(L, context, TABLE_MODULES);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, LAST_MISSING);
  lua_pop(L, 1);
  ASSERT_PUSHED(L, 0);
}

bool modules_push_missing(lua_State *L, const Context *context) {
  STACK_MARK(L);
  context_push(L, context, TABLE_MODULES);
  bool has_text = lua_rawgeti(L, -1, LAST_MISSING) != LUA_TNIL;
  lua_copy(L, -1, -2);
  lua_pop(L, 2 - has_text);
  ASSERT_PUSHED(L, has_text);
  return has_text;
}

/* ---- Builtin ---- */

#define LONGEST_NAME 32

typedef struct {
  lua_CFunction function;
  char module[LONGEST_NAME], field[LONGEST_NAME]; /* empty until the function is found */
} Query;

bool builtin_is_global(const char *name) {
  static const char *const NAMES[] = {
      "_G",       "_VERSION", "assert",   "collectgarbage", "dofile",  "error",  "getmetatable",
      "ipairs",   "load",     "loadfile", "next",           "pairs",   "pcall",  "print",
      "rawequal", "rawget",   "rawlen",   "rawset",         "require", "select", "setmetatable",
      "tonumber", "tostring", "type",     "warn",           "xpcall",  NULL};
  const char *const *global = NAMES;
  while (*global && strcmp(*global, name) != 0) global++;
  return *global || owners_is_standard(name);
}

static void remember(lua_State *L, Context *context, int value) {
  transfer_note_name(L, context, value);
  context_set(L, context, TABLE_KNOWN, value);
}

void builtin_name(lua_State *L, Context *context, const char *name, size_t length) {
  lua_pushlstring(L, name, length);
  remember(L, context, lua_gettop(L) - 1);
}

static const StandIn *find_stand_in(const Context *context, lua_CFunction function) {
  for (int i = 0; function && i < MOST_STAND_INS; i++)
    if (transfer_of(context)->stand_ins[i].function == function)
      return &transfer_of(context)->stand_ins[i];
  return NULL;
}

bool builtin_is_stand_in(const Context *context, lua_CFunction function) {
  return find_stand_in(context, function) != NULL;
}

/* Of several names for one function, the first in the alphabet is taken. */
static int search_standard_libraries(lua_State *L) {
  Query *query = lua_touserdata(L, 1);
  luaL_openlibs(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      if (lua_tocfunction(L, -1) != query->function) continue;
      if (query->field[0] && strcmp(query->field, lua_tostring(L, -2)) < 0) continue;
      snprintf(query->module, sizeof query->module, "%s", lua_tostring(L, -4));
      snprintf(query->field, sizeof query->field, "%s", lua_tostring(L, -2));
    }
  }
  return 0;
}

/* A new state is asked, since the program may have changed this state's libraries. */
static bool push_standard_name(lua_State *L, lua_CFunction function) {
  Query query = {.function = function};
  lua_State *pristine = compat_new_state(memory_resize_for_lua, NULL);
  if (!pristine) raise_no_memory(L);
  lua_pushcfunction(pristine, search_standard_libraries);
  lua_pushlightuserdata(pristine, &query);
  int status = lua_pcall(pristine, 1, 0, 0);
  lua_close(pristine);
  if (status != LUA_OK) raise_no_memory(L);
  if (query.field[0]) lua_pushfstring(L, "%s%c%s", query.module, '\0', query.field);
  return query.field[0];
}

/* Pops a table. If the value at the index is in that table, pushes the value's name. */
static bool push_member_name(lua_State *L, int value, const char *module) {
  int table = lua_gettop(L);
  bool found = false;
  if (lua_istable(L, table))
    for (lua_pushnil(L); !found && lua_next(L, table); lua_pop(L, 1))
      found = lua_rawequal(L, -1, value) && lua_type(L, -2) == LUA_TSTRING;
  if (found) lua_pushfstring(L, "%s%c%s", module, '\0', lua_tostring(L, -1));
  lua_copy(L, -1, table);
  lua_settop(L, table - !found);
  return found;
}

static bool push_library_name(lua_State *L, Context *context, int function) {
  for (Kind kind = 0; kind < KIND_COUNT; kind++) {
    if (!context->metatables[kind]) continue;
    handle_push_methods(L, context, kind);
    if (push_member_name(L, function, handle_type_name(kind))) return true;
  }
  lua_pushcfunction(L, context->library->open);
  lua_call(L, 0, 1);
  if (push_member_name(L, function, MODULE_NAME)) return true;
  lua_getfield(L, LUA_REGISTRYINDEX, INTERNAL_MODULE_NAME);
  return push_member_name(L, function, INTERNAL_MODULE_NAME);
}

static bool push_file_name(lua_State *L, int index) {
  const luaL_Stream *stream = luaL_testudata(L, index, LUA_FILEHANDLE);
  const FILE *file = stream && stream->closef ? stream->f : NULL;
  const char *field = file == stdin    ? "stdin"
                      : file == stdout ? "stdout"
                      : file == stderr ? "stderr"
                                       : NULL;
  if (field) lua_pushfstring(L, "%s%c%s", LUA_IOLIBNAME, '\0', field);
  return field != NULL;
}

bool builtin_push_name(lua_State *L, Context *context) {
  int value = lua_gettop(L);
  lua_CFunction function = lua_tocfunction(L, value);
  const StandIn *stand_in = find_stand_in(context, function);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (stand_in && stand_in->module)
    lua_pushfstring(L, "%s%c%s", stand_in->module, '\0', stand_in->field);
  else if (function ? !push_standard_name(L, function) && !push_library_name(L, context, value)
                    : !push_file_name(L, value))
    return false;
  lua_pushvalue(L, -1);
  remember(L, context, value);
  return true;
}

static bool push_if_methods(lua_State *L, Context *context, const char *module) {
  Kind kind = 0;
  while (kind < KIND_COUNT && strcmp(handle_type_name(kind), module) != 0) kind++;
  if (kind < KIND_COUNT) handle_push_methods(L, context, kind);
  return kind < KIND_COUNT;
}

/* With the reason on top. */
static void refuse(lua_State *L, Context *context, const char *module) {
  lua_pushfstring(L, "module '%s'", module);
  lua_insert(L, -2);
  error_raise_transfer(L, context);
}

void builtin_resolve(lua_State *L, Context *context, const char *name, size_t length) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  if (lua_getfield(L, -1, name) == LUA_TNIL) {
    lua_pop(L, 1);
    if (!push_if_methods(L, context, name) && modules_require(L, context, name) != MODULE_LOADED)
      refuse(L, context, name);
  }
  size_t module_length = strlen(name);
  int depth = 1;
  if (module_length < length) {
    const char *field = name + module_length + 1;
    if (!lua_istable(L, -1) || lua_getfield(L, -1, field) == LUA_TNIL) {
      lua_pushfstring(L, "in the receiving state it has no '%s' (see threadFactory.libs)", field);
      refuse(L, context, name);
    }
    depth++;
  }
  lua_copy(L, -1, -1 - depth);
  lua_pop(L, depth);
}

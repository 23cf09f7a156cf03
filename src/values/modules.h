/* Keeping track of the modules that a state has loaded, and of the values that every state has. */
#ifndef VALUES_MODULES_H
#define VALUES_MODULES_H

#include "values/transfer.h"

/* ---- Modules ---- */

/*
 * Follows package.loaded, so that each module enters the index of owners.h as soon as it has
 * finished loading. A metatable on package.loaded tells of each new entry; if the program has put a
 * metatable of its own there, every hand-over searches for new entries instead.
 *
 *   TABLE_MODULES  a name -> when the module was indexed, negated if it had been indexed before
 *   TABLE_PENDING  the set of names that have been stored and not yet indexed
 */

/* Starts to follow package.loaded. A host's state indexes its loaded modules at once. */
INTERNAL void modules_watch(lua_State *L, Context *context);

/* Whether package.loaded still has the metatable from modules_watch. Never raises. */
static inline bool modules_are_watched(lua_State *L, const Context *context) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  bool has_metatable = lua_getmetatable(L, -1);
  bool is_watched = has_metatable && lua_topointer(L, -1) == transfer_of(context)->loaded_watcher;
  lua_pop(L, 1 + has_metatable);
  return is_watched;
}

/* Whether modules_index has nothing to do. Never raises. */
static inline bool modules_are_indexed(lua_State *L, const Context *context) {
  return !transfer_of(context)->has_new_modules && modules_are_watched(L, context);
}

/* Indexes the new modules, except the modules that are still loading. */
INTERNAL void modules_index(lua_State *L, Context *context);

/* Like modules_index, and also finds entries that were stored raw. */
INTERNAL void modules_rescan(lua_State *L, Context *context);

/*
 * When the module was indexed, as a number that rises across all states of the process; negative
 * if this state had loaded the module before; 0 if the module is unknown.
 */
INTERNAL lua_Integer modules_load_time(lua_State *L, const Context *context, const char *name);

/* In a worker, for a C function: whether a module that the running task has required is loading. */
INTERNAL bool modules_task_is_loading(lua_State *L, const Context *context);

typedef enum { MODULE_LOADED, MODULE_NOT_FOUND, MODULE_FAILED } ModuleOutcome;

/* Pushes the module, which is loaded if need be; or else a text that says why loading failed. */
INTERNAL ModuleOutcome modules_require(lua_State *L, Context *context, const char *name);

/* Notes the text on top, which stays there and says why a module's extension failed to load. */
INTERNAL void modules_note_missing(lua_State *L, Context *context);

/* Pushes the last text of modules_note_missing and returns true, or pushes nothing. */
INTERNAL bool modules_push_missing(lua_State *L, const Context *context);

/* ---- Builtin ---- */

/*
 * Values that every state has: the standard functions and files, and this library's modules,
 * functions and methods. A built-in name is a module's name, and for a member then a zero byte and
 * the field. The methods of a handle go by the name of the handle's type, as if that were a module.
 */

/* Gives the value on top, which stays there, that name. */
INTERNAL void builtin_name(lua_State *L, Context *context, const char *name, size_t length);

/*
 * If the C function or userdata on top is built in, pushes its name, keeps the name in TABLE_KNOWN
 * and returns true. A function is recognised wherever the program may have moved it.
 */
INTERNAL bool builtin_push_name(lua_State *L, Context *context);

INTERNAL bool builtin_is_stand_in(const Context *context, lua_CFunction function);

/* Whether this is the name of a global in a new Lua state. */
INTERNAL bool builtin_is_global(const char *name);

/* Pushes this state's value of that name, which ends in a zero byte; or raises "transfer". */
INTERNAL void builtin_resolve(lua_State *L, Context *context, const char *name, size_t length);

#endif

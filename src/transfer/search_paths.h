/*
 * Search paths: package.path, package.cpath, and those of Lua searchers, such as fennel.path. A
 * list of paths is three strings for each path: the module, the field and the templates.
 */
#ifndef TRANSFER_SEARCH_PATHS_H
#define TRANSFER_SEARCH_PATHS_H

#include "context/context.h"

/* Pushes a list of the package library's paths, and with `all_modules` those of any module too. */
INTERNAL void search_paths_push(lua_State *L, const Context *context, bool all_modules);

/*
 * Pops a list from another state, and sets those paths in the modules that are loaded here. The
 * templates that this state added itself stay. The table at `history` remembers which those are; a
 * new state has added none, and may give 0.
 */
INTERNAL void search_paths_adopt(lua_State *L, const Context *context, int history);

/* Pops the list that was adopted with no history, and enters it in the empty table at `history`. */
INTERNAL void search_paths_start_history(lua_State *L, int history);

#endif

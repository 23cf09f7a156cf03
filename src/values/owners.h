/* Which module owns a value, and walks over what a value can reach. */
#ifndef VALUES_OWNERS_H
#define VALUES_OWNERS_H

#include "values/shape.h"
#include "values/transfer.h"

/* ---- Owners ---- */

/*
 * The index of what each module owns: the functions, tables and userdata that could be reached from
 * the module when it had finished loading. What a program stores in a module afterwards is not the
 * module's, and what a program replaces there still is. So the index depends only on what has been
 * loaded, and keys are visited in sorted order, so it does not depend on Lua's hash order.
 *
 * A path is a module's name and then steps, each of a zero byte, a PathStep and a key. The index
 * holds every value weakly, in these of the context's tables:
 *
 *   TABLE_OWNERS      a value -> the first path that reached the value
 *   TABLE_MEMBERS     a holder's path and one step -> the value that was there
 *   TABLE_DETOURS     a value -> a few other paths, for a receiver that lacks the first
 *   TABLE_EXTENSIONS  a module -> the set of names of the module's extensions
 *   TABLE_REGISTRIES  the set of owned tables with weak keys
 *   TABLE_GLOBALS     a table in the globals or the registry -> its size at the last look
 */

/* A module with more fields than this is treated as data, and owns nothing. */
#define MOST_MODULE_FIELDS 8192

/* Any other table with more entries is not entered. */
#define MOST_TABLE_ENTRIES 4096

/* Whether the value at `index` is a table with at most MOST_MODULE_FIELDS fields. */
static inline bool owners_is_module_sized(lua_State *L, int index) {
  return lua_istable(L, index) && shape_count(L, index, MOST_MODULE_FIELDS) <= MOST_MODULE_FIELDS;
}

typedef enum {
  BY_FIELD = '.',
  BY_ITEM = '[',    /* an integer key, in decimal */
  BY_OTHER = '~',   /* a boolean or a float, by its digest_value */
  BY_KEY = '<',     /* to a key, by the digest_value of a value that no other such key has */
  BY_UPVALUE = '^', /* by its name, or by its number if it has no name */
  BY_METATABLE = '#',
  BY_REGISTRY = '@', /* a metatable that the module put in Lua's registry */
  BY_GLOBAL = '$'    /* a global that the module defined */
} PathStep;

/* Whether `module` names one of Lua's standard libraries, other than the base library. */
INTERNAL bool owners_is_standard(const char *module);

/* Whether the value is a Lua function whose chunk is named like that, or any loaded, module. */
INTERNAL bool owners_is_defined_by(lua_State *L, int function, const char *module);
INTERNAL bool owners_is_module_code(lua_State *L, const Context *context, int function);

/* Pushes the path of the value at the index and returns true, if a module owns the value. */
INTERNAL bool owners_push_path(lua_State *L, const Context *context, int index);

INTERNAL bool owners_has(lua_State *L, const Context *context, int index);
INTERNAL bool owners_is_module(lua_State *L, const Context *context, int index);

/* Whether a module owns the value, but the value is not the module, its field or its global. */
INTERNAL bool owners_is_hidden(lua_State *L, const Context *context, int index);

/* Whether the value at the index stands for the receiver's own, so no contents are copied. */
INTERNAL bool owners_crosses_by_name(lua_State *L, const Context *context, int index);

/* Pushes what the holder had at the step when its module had loaded, or nil. Returns the type. */
INTERNAL int owners_push_original(lua_State *L, const Context *context, int holder, PathStep kind,
                                  const char *key);

/* Replaces the holder on top with its original at that step, or else with what is there now. */
INTERNAL void owners_follow(lua_State *L, const Context *context, const char *step);

/* Pushes a path as text for people, such as "dkjson.decode upvalue 'scanvalue'". */
INTERNAL const char *owners_push_text(lua_State *L, const char *path, size_t length);

/* ---- Graph ---- */

/* Breadth-first walks over tables, their metatables and the upvalues of Lua functions. */

typedef enum { WALK_PAST, WALK_INTO, WALK_STOP } WalkStep;

/* Called with a table, a Lua function or a full userdata on top, which it must leave there. */
typedef WalkStep (*WalkVisitor)(lua_State *L, void *argument);

/*
 * Visits the value on top and what that value reaches, each once. Replaces the value with a table
 * from each visited value to the value that it was reached from, or to `true` for the first.
 * If the visitor stops the walk, also pushes the value at which it did so, and returns false.
 */
INTERNAL bool graph_walk(lua_State *L, WalkVisitor visit, void *argument);

/*
 * How many entries a copy of the value at the absolute index would have, nested tables included; or
 * any larger number, if they are more than `most`. A long string counts by its length.
 */
INTERNAL size_t graph_count(lua_State *L, const Context *context, int index, size_t most);

static inline bool graph_is_small(lua_State *L, const Context *context, int index, size_t most) {
  return graph_count(L, context, index, most) <= most;
}

#endif

/* Sending a module's value by name, in place of a copy. */
#ifndef VALUES_NAME_H
#define VALUES_NAME_H

#include "values/transfer.h"

/* ---- Name ---- */

/*
 * The name of a module, or of a value that a module owns, as a message carries it: which modules to
 * load, the path to follow, and the pattern that the value there must match.
 *
 * A sender cannot know whether a receiver has the same value, so a copy goes along, which only a
 * receiver without that value decodes (format.h).
 */

/*
 * A route is one way to the value: the length of a path as a size_t, the path and a zero byte, the
 * modules that the path needs, and a zero byte. Each module is a NameNeed and a zero-terminated
 * name.
 */
typedef enum {
  NEED_ALIAS = 'a',    /* a name of the module at which the path starts */
  NEED_EXTENSION = 'x' /* a module that adds to that module */
} NameNeed;

/* Immutable. */
typedef struct {
  Object object;
  lua_Integer serial;
  lua_Integer load_time; /* the sender's modules_load_time */
  bool is_object;        /* see pattern_is_of_object */
  bool is_c_function;
  size_t routes_size, pattern_size; /* a module's table has no pattern */
  char bytes[];                     /* the routes, then the pattern */
} Name;

/* The module at which the name's first route starts, or NULL if the object is no Name. */
INTERNAL const char *name_module_of(const Object *object);

/* Pushes the name as text for people. */
INTERNAL const char *name_push_text(lua_State *L, const Name *name);

/*
 * Pushes this state's value for the name and returns true, or else pushes the reason. `failures` is
 * the stack index of a table, or of nil that may be replaced with a table, in which the modules
 * that failed to load are kept so that one message tries each only once.
 */
INTERNAL bool name_resolve(lua_State *L, Context *context, Name *name, int failures);

/* ---- Claim ---- */

/*
 * A sender's cache of the names that the sender has made. A claim says that a value is a module's.
 * All claims are dropped when a module has been loaded, since loading may add an alias or an
 * extension.
 *
 *   TABLE_CLAIMED  a value -> its claim's number, counted from 1
 *   TABLE_CLAIMS   that number -> the module's name; a module's name -> what its routes need
 */

typedef struct {
  Name *name;         /* retained */
  const void *module; /* what package.loaded must hold under the module's name, or NULL for any */
  uint64_t digest;    /* of an object, when the name was made */
} Claim;

/* Whether the claims are right for the modules that have been indexed. */
static inline bool claims_are_current(const Context *context) {
  return !transfer_of(context)->has_new_modules &&
         transfer_of(context)->claims_epoch == transfer_of(context)->modules_epoch;
}

/* Indexes new modules, and forgets the claims that the new modules may have made wrong. */
INTERNAL void claims_update(lua_State *L, Context *context);

/*
 * The claim for the value on top; NULL if there is no claim, or the module has been unloaded. Never
 * raises. Like every Claim pointer, the result lasts only until Lua next allocates.
 */
INTERNAL Claim *claim_find(lua_State *L, const Context *context);

/* A new claim for the value on top, or NULL if no loaded module owns the value. */
INTERNAL Claim *claim_make(lua_State *L, Context *context);

#endif

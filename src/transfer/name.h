/*
 * The name of a module, or of a value that a module owns, as a message carries it: which modules to
 * load, the path to follow, and the pattern that the value there must match.
 *
 * A sender cannot know whether a receiver has the same value, so a copy goes along, which only a
 * receiver without that value decodes (format.h).
 */
#ifndef TRANSFER_NAME_H
#define TRANSFER_NAME_H

#include "context/context.h"

/*
 * A route is one way to the value: the length of a path as a size_t, the path and a zero byte, the
 * modules that the path needs, and a zero byte. Each module is a Need and a zero-terminated name.
 */
typedef enum {
  NEED_ALIAS = 'a',    /* a name of the module at which the path starts */
  NEED_EXTENSION = 'x' /* a module that adds to that module */
} Need;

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

/* NULL when out of memory. */
INTERNAL Name *name_new(const char *routes, size_t routes_size, const char *pattern,
                        size_t pattern_size);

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

#endif

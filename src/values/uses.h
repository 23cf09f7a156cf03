/* Which globals, library functions and modules a piece of code can reach. */
#ifndef VALUES_USES_H
#define VALUES_USES_H

#include "values/baseline.h"
#include "values/place.h"

/* ---- Uses ---- */

/*
 * The names that a function's code uses, read from its bytecode, nested functions included.
 *
 * The uses are a table with a list for each upvalue that the code uses, and at STRING_USES a list
 * for what it may use of strings. A list has the Usage of the upvalue at 0, and then NAME_FIELDS
 * values for each constant key. The flags say what the key means if the upvalue holds the globals.
 */

enum { STRING_USES = 0 };

typedef enum {
  UPVALUE_IS_ASSIGNED = 1,
  UPVALUE_IS_INDEXED = 2, /* with a computed key */
  UPVALUE_IS_PASSED_ON = 4
} Usage;

/* The detail is a field of the library, or the module that is required; or else `false`. */
enum { NAME_KEY, NAME_FLAGS, NAME_DETAIL, NAME_FIELDS };

enum {
  NAME_IS_READ = 1,
  NAME_IS_WRITTEN = 2,
  NAME_GETS_PARAMETER = 4, /* a setter stores its parameter under the key */
  NAME_IS_STANDARD = 8,
  NAME_IS_INDIRECT = 16,      /* the code says `_G.name` */
  NAME_IS_ARGUMENT = 32,      /* no key at all: the upvalue is called with this string */
  NAME_IS_REQUIRE = 64,       /* `require` */
  NAME_INDEXES_GLOBALS = 128, /* `_G[computed]` */
  NAME_OPENS_GLOBALS = 256,   /* `load` and its kin, or `_G` in any other use */
  NAME_LIBRARY_SHIFT = 9      /* above the flags: the Standard table that the detail is in */
};

static inline Standard name_library(unsigned flags) { return flags >> NAME_LIBRARY_SHIFT; }

/* Pushes the uses of the Lua function on top. */
INTERNAL void uses_push_of_function(lua_State *L, Context *context);

/* Pushes the uses of code in the cache. Unless it `may_raise`, it may push nothing and be false. */
INTERNAL bool uses_push(lua_State *L, Context *context, const Blob *code, bool may_raise);

/* Pushes the list for that upvalue, or nil, and returns the upvalue's Usage. */
INTERNAL unsigned uses_push_list(lua_State *L, int uses, int upvalue);

/* One name of a list. The key and the detail are on the stack. */
typedef struct {
  lua_Integer next; /* starts as 0 */
  int key, detail;  /* stack indices */
  unsigned flags;
} NameUse;

/*
 * Steps through the list at the absolute index, or through nil, and keeps two values above the list
 * meanwhile. Never raises.
 */
INTERNAL bool uses_next(lua_State *L, int list, NameUse *name);

/* The flags of a global's name that do not depend on how it is used. */
INTERNAL unsigned uses_flags_of_global(const char *name);

/* ---- Reach ---- */

/*
 * Finds out what the functions of a module can reach: the upvalues that they assign, the globals
 * and library functions that they name, and the other modules that they hold or require. The
 * answers go into the module's baseline, when a task first reaches that module.
 */

/* Brings the fields of the baseline at the absolute index up to date. */
INTERNAL void reach_survey(lua_State *L, Context *context, int baseline);

/*
 * Replaces the registered metatable on top with a surveyed baseline that has no holders. A worker
 * keeps such a class from task to task, so its methods reach what a module's functions would.
 */
INTERNAL void reach_survey_class(lua_State *L, Context *context);

/* Whether a function of the baseline's module is running in this state. */
INTERNAL bool reach_is_running(lua_State *L, const Context *context, const Baseline *baseline);

#endif

/* Metatables and environments, which keep their identity when they cross. */
#ifndef VALUES_CLASSES_H
#define VALUES_CLASSES_H

#include "values/transfer.h"

/* ---- Class ---- */

/*
 * Registered metatables. A message names the class and refers to its definition: a message of its
 * own, made when the class is first sent, that only a state which lacks the class decodes.
 */

/* The fields of a registration. */
enum {
  CLASS_NAME = 1,
  CLASS_METATABLE,
  CLASS_ENCODE,
  CLASS_DECODE,
  CLASS_FOREIGN,          /* a ForeignType */
  CLASS_DEFINITION,       /* boxed: the metatable */
  CLASS_CODEC_DEFINITION, /* boxed: the two functions */
  CLASS_REACH,            /* see reach_survey_class */
  CLASS_FIELDS = CLASS_REACH
};

/* How a C host's userdata crosses. With no `pack`, its bytes are copied. */
typedef struct {
  void *(*pack)(lua_State *L, int index);
  void (*unpack)(lua_State *L, void *packed);
  void (*release)(void *packed);
} ForeignType;

/* A host's userdata on its way. */
typedef struct {
  Object object;
  ForeignType type;
  void *packed;
  Blob *bytes;
} Foreign;

/* Replaces a name, and a metatable or nil above the name, with a new registration. */
INTERNAL void class_register(lua_State *L, Context *context);

/*
 * After a class has changed, since the definitions of other classes may hold copies of the class.
 * The registrations that have a definition are the keys of TABLE_DEFINITIONS.
 */
INTERNAL void class_forget_definitions(lua_State *L, Context *context);

/* Pushes a field of the named class's registration and returns true, or pushes nothing. */
INTERNAL bool class_push_field(lua_State *L, const Context *context, const char *name, int field);

/* Pushes this state's metatable for the named class and returns true, or pushes nothing. */
INTERNAL bool class_push_own(lua_State *L, const Context *context, const char *name);

/* Replaces the name or metatable on top with its registration, or with nil and returns false. */
INTERNAL bool class_find(lua_State *L, const Context *context);

/* Whether the metatable on top is registered. */
static inline bool class_is_registered(lua_State *L, const Context *context) {
  bool found = context_get(L, context, TABLE_CLASSES, -1) != LUA_TNIL;
  lua_pop(L, 1);
  return found;
}

/* ---- Environment ---- */

/*
 * A function's own _ENV crosses with only the names that the function uses. Where the environment
 * has an __index function, the sender asks that function for each name, and the receiver gets a
 * projection in its place: a table with the values that were found, and a rule for each name that
 * was not. A rule is `true` for a name that falls back on the globals, or the text of the error
 * that asking for the name raised. A name with neither a value nor a rule is nil.
 */

/* The key of a rule which says that writes to the names that fall back go to the globals too. */
enum { RULE_FOR_WRITES = 1 };

INTERNAL void environment_push_projection(lua_State *L);

/* If the table at the index is a projection, pushes its rules and returns true. */
INTERNAL bool environment_push_rules(lua_State *L, int index);

/* ---- Origin ---- */

/*
 * Lets the copy of a class come home as the original, together with all that the class reaches, so
 * that its methods still recognise their sentinels. A sender gives an identifier to each such table
 * or function that it copies. A receiver keeps with its copy the identifiers of the copy's
 * ancestors: the value that the copy was made from, that value's own source, and so on. If
 * the copy is sent on unchanged, a state that has one of those ancestors takes the ancestor. So
 * does a task that arrived with a copy of the same original, as a continuation does: the task takes
 * its own copy.
 *
 *   TABLE_ORIGINS   a value that has been copied <-> its identifier
 *   TABLE_ARRIVALS  a copy -> a string: its digest_contents on arrival, and its ancestors
 *   TABLE_DEPARTURES  in a worker's state, a value that has been copied -> its digest_contents then
 */

#define MOST_ANCESTORS 8

/* The nearest ancestor comes first. The last is the first original, even if some are left out. */
typedef struct {
  lua_Integer identifiers[MOST_ANCESTORS];
  unsigned char count;
} Lineage;

/* Whether the value on top is a copy with ancestors. Never raises. */
INTERNAL bool origin_is_copy(lua_State *L, const Context *context);

/* The ancestors of the value on top; none if the value is not a copy with ancestors. */
INTERNAL Lineage origin_ancestors(lua_State *L, const Context *context);

/* Puts the identifier of the value on top before the ancestors in `lineage`. */
INTERNAL void origin_prepend(lua_State *L, Context *context, Lineage *lineage);

/* Pushes the nearest ancestor that is in this state and returns true, or pushes nothing. */
INTERNAL bool origin_push(lua_State *L, const Context *context, const Lineage *lineage);

/* Like origin_push, for the copy of the first original that the running task arrived with. */
INTERNAL bool origin_push_task_copy(lua_State *L, const Context *context, const Lineage *lineage);

/* Whether the ancestor on top, and all that the ancestor reaches, are as when first copied. */
INTERNAL bool origin_is_as_sent(lua_State *L, Context *context);

/*
 * For the new copy on top, once it has been filled. `task_serial` is 0 unless a task is arriving.
 */
INTERNAL void origin_note_arrival(lua_State *L, Context *context, const Lineage *lineage,
                                  uint64_t task_serial);

/* False if the value on top is this state's own, or the same in every state. */
INTERNAL bool origin_is_part_of_copy(lua_State *L, const Context *context);

/*
 * Whether the copy on top, and all that the copy reaches, are as on arrival. The contents of weak
 * tables do not count; tables with weak keys are added to the list at `weak_tables`. The table at
 * `verdicts` keeps the answer for each value that has been looked at, for one hand-over.
 */
INTERNAL bool origin_is_unchanged(lua_State *L, Context *context, int verdicts, int weak_tables);

#endif

/*
 * A module's baseline has a shadow (place.h) of each table and function that the module owns, from
 * when the module had finished loading. Comparing with the shadows gives the module's settings.
 *
 * A baseline is early if it may hold changes itself: the module was loaded before this library, or
 * another module changed it within the same outermost `require`. early.h makes up for that.
 *
 *   TABLE_BASELINES  each value that a module owns, or the name of a module that returned nothing
 *                    -> the module's baseline
 *   TABLE_RECENT     the set of the baselines that the outermost `require` has made so far
 *   TABLE_ALTERED    in a worker, the set of the tables that differed before that `require` began
 *   TABLE_REPLACED   in a worker, a path -> the value that early.h has put there
 */
#ifndef VALUES_BASELINE_H
#define VALUES_BASELINE_H

#include "values/place.h"
#include "values/transfer.h"

/* A module with more changed places is in use. docs/modules.md states both limits. */
#define MOST_CHANGES 1000
/* A module's private values are copied only up to this many entries, nested tables included. */
#define MOST_PRIVATE_ENTRIES 20000

/* A userdata. Only the state's own thread uses it. */
typedef struct {
  uint64_t comparison;  /* the Encoder.comparison for which `differs` holds */
  bool differs;         /* if so, BASELINE_CHANGE says how */
  unsigned libraries;   /* a bit for each Standard table in BASELINE_READS */
  bool is_surveyed;     /* the fields that uses.h fills are up to date */
  bool indexes_globals; /* its code reads globals by computed names */
  bool is_early;
  bool is_marked;  /* as by standard_mark */
  bool is_settled; /* in a worker: the host has set it up, so early.h leaves it alone */
  bool is_apart;   /* in a worker: early.h could not make it like the sender's */
} Baseline;

/* A baseline's user values. */
enum {
  BASELINE_NAME = 1,
  BASELINE_HOLDERS, /* HOLDER_FIELDS values for each holder; and the holder -> where those start */
  BASELINE_TABLES,  /* uses.h: a list of where each table with a shadow starts */
  BASELINE_CELLS,   /* uses.h: for each upvalue that may change, that start, a number and a key */
  BASELINE_READS,   /* uses.h: a Standard -> the set of keys that are read, or `true` for all */
  BASELINE_USES,    /* uses.h: the set of the baselines, and of the names, of the modules it uses */
  BASELINE_STATE,   /* uses.h: the set of its fields that its own code computes */
  BASELINE_CHANGE,  /* a change (place.h), or nil */
  BASELINE_EARLY,   /* early.h */
  BASELINE_VALUES = BASELINE_EARLY
};

/* The shadow is `false` for a userdata, a C function, and a table that is weak or too large. */
enum { HOLDER_VALUE, HOLDER_SHADOW, HOLDER_PATH, HOLDER_DIGEST, HOLDER_FIELDS };

/* For a module that has loaded. All indices in this header are absolute. */
INTERNAL void baseline_add_module(lua_State *L, Context *context, int name, int value,
                                  bool is_early);

/* For a value that has just got its path in the index of owners.h. */
INTERNAL void baseline_add(lua_State *L, Context *context, int path, int value);

/* Copies the present value of one place, or of each place, into the holder's shadow. */
INTERNAL void baseline_accept_place(lua_State *L, Context *context, int holder, int key);

/*
 * Pops a value into a place that has had a temporary value, which a load may have put in the
 * shadow.
 */
INTERNAL void baseline_restore_place(lua_State *L, Context *context, int holder, int key);

/*
 * Around an outermost `require` in a worker. What the new modules add to the tables of older ones
 * is no change of the worker's, and so does not clash with the sender's settings.
 */
INTERNAL void baseline_note_altered(lua_State *L, Context *context);
INTERNAL void baseline_accept_additions(lua_State *L, Context *context);

/* After an outermost `require`: what its modules have changed in each other is no setting. */
INTERNAL void baseline_end_load(lua_State *L, Context *context);

/* Pushes the baseline that has the value, or nil. Never raises. */
static inline Baseline *baseline_push(lua_State *L, const Context *context, int value) {
  context_get(L, context, TABLE_BASELINES, value);
  return lua_touserdata(L, -1);
}

/* The same for the module that is loaded under the name. */
INTERNAL Baseline *baseline_push_named(lua_State *L, const Context *context, int name);

/* Pushes one of the holder's fields, or nil if no baseline has the holder. Returns the type. */
INTERNAL int baseline_push_field(lua_State *L, const Context *context, int holder, int field);

/* Pushes what the place held in a fresh load; its present value, if that is unknown. */
INTERNAL void baseline_push_original(lua_State *L, const Context *context, int holder, int key);

/*
 * For a surveyed baseline. It may wrongly say true if a long string has been replaced by an equal
 * string. Never raises.
 */
INTERNAL bool baseline_may_differ(lua_State *L, int baseline);

/*
 * For a surveyed baseline: pushes a change with the module's settings, of which there may be none.
 * If they are too many or too large, the change has that as its reason.
 */
INTERNAL void baseline_push_change(lua_State *L, Context *context, int baseline);
INTERNAL void baseline_push_empty_change(lua_State *L, int baseline);

/* Pushes the CHANGE_NAME of the module's settings. */
INTERNAL void baseline_push_change_name(lua_State *L, int baseline);

/* Gives settings that have arrived this state's name for their module, which may have several. */
INTERNAL void baseline_rename_change(lua_State *L, const Context *context, int change);

/* Pushes the fields PLACE_VALUE and PLACE_LINK for the value at the index. */
INTERNAL void baseline_push_linked(lua_State *L, const Context *context, int value);

/* Pushes this state's value at a path, or nil if the path's module is not loaded. */
INTERNAL int baseline_push_at(lua_State *L, const Context *context, int path);

#endif

/* Finding the values that a module owns, once the module has loaded. */
#ifndef VALUES_OWNERS_WALK_H
#define VALUES_OWNERS_WALK_H

#include "values/owners.h"

/*
 * Edges are followed in order of rank. So a module's data cannot use up the budget before its code
 * is reached, and a value is not named by its place in a list, which may depend on hash order, if
 * it has any other name.
 */
typedef enum {
  RANK_DEFINED,  /* a field whose function the module's own file defines */
  RANK_CODE,     /* other fields of the module, upvalues, and what classes hold */
  RANK_DATA,     /* a table in a table */
  RANK_POSITION, /* anything under a key that is no string */
  RANK_COUNT
} Rank;

typedef struct {
  lua_State *L;
  Context *context;
  bool is_batch;       /* several modules at once, whose order of loading is unknown */
  bool is_early;       /* see baseline.h */
  bool has_few_fields; /* the table whose entries are being added */
  /* Stack indices. */
  int modules, owners, members;
  int spent;  /* a module's name -> how many entries have been looked at for it */
  int met;    /* the set of other modules that the walk has come across */
  int queues; /* the first of a list of paths for each rank */
  lua_Integer heads[RANK_COUNT], tails[RANK_COUNT];
  lua_Integer sorted[RANK_COUNT]; /* how much of each queue is in its final order */
} Walk;

/*
 * Pops a table from the names of modules that have finished loading to their values. They are early
 * (baseline.h) unless they have finished just now.
 */
INTERNAL void owners_add_modules(lua_State *L, Context *context, bool are_early);

#endif

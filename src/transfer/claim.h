/*
 * A sender's cache of the names that the sender has made. A claim says that a value is a module's.
 * All claims are dropped when a module has been loaded, since loading may add an alias or an
 * extension.
 *
 *   TABLE_CLAIMED  a value -> its claim's number, counted from 1
 *   TABLE_CLAIMS   that number -> the module's name; a module's name -> what its routes need
 */
#ifndef TRANSFER_CLAIM_H
#define TRANSFER_CLAIM_H

#include "transfer/name.h"

typedef struct {
  Name *name;         /* retained */
  const void *module; /* what package.loaded must hold under the module's name, or NULL for any */
  uint64_t digest;    /* of an object, when the name was made */
} Claim;

/* Whether the claims are right for the modules that have been indexed. */
static inline bool claims_are_current(const Context *context) {
  return !context->has_new_modules && context->claims_epoch == context->modules_epoch;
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

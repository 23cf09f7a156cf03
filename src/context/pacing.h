/* Makes a state's collector keep pace with what its handles hold outside Lua. */
#ifndef CONTEXT_PACING_H
#define CONTEXT_PACING_H

#include "base/account.h"
#include "base/footprint.h"
#include "lua_compat.h"

typedef struct {
  ptrdiff_t reported; /* the footprint that the collector has been told of */
  ptrdiff_t seen;     /* the footprint at the last look */
  size_t uncollected; /* what it has been told of since its last full cycle */
  size_t finalized_handles, new_handles;
  const size_t *used; /* the allocator's count of bytes, in a state with a memory limit */
  size_t limit;
  Account *account;  /* in a confined state with a limit: what else counts against the limit */
  bool *has_refused; /* the allocator's flag, which tells that limit from a want of memory */
  size_t live; /* `used` after the last collection that the limit forced, or its lowest since */
} Pacing;

static inline Pacing pacing_new(void) {
  return (Pacing){.reported = footprint_total(), .seen = footprint_total()};
}

INTERNAL void pacing_report_growth(lua_State *L, Pacing *pacing);

/* Tells the collector if the footprint has grown. May collect. */
static inline void pacing_look(lua_State *L, Pacing *pacing) {
  if (footprint_total() != pacing->seen) pacing_report_growth(L, pacing);
}

/* Before a handle is made. May collect. */
INTERNAL void pacing_before_handle(lua_State *L, Pacing *pacing);

/* With an account: a charge on it; or NULL if the bytes do not fit the limit. May collect. */
INTERNAL Object *pacing_charge(lua_State *L, Pacing *pacing, size_t bytes);

#endif

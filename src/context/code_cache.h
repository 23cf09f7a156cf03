/* The code of the Lua functions that a state has sent or received. transfer/code.h fills it. */
#ifndef CONTEXT_CODE_CACHE_H
#define CONTEXT_CODE_CACHE_H

#include "base/credit.h"
#include "base/map.h"

typedef struct {
  Credit code; /* a Blob */
  int upvalues;
  int factory, bare_closure, global_names; /* registry references, or 0 */
  const void *last_closure;
} CodeEntry;

typedef struct {
  CodeEntry *entries;
  size_t count, capacity, bytes;
  size_t kept_bytes;       /* of the code that Lua uses in place; see factory.c */
  unsigned epoch;          /* rises when it starts again */
  Map by_address, by_hash; /* to 1 + the entry's index */
  /* The last task without upvalues that was sent. It holds nothing, so it is kept alive at no harm.
   */
  const void *last_bare;
  size_t last_bare_entry;
  char *dump;
  size_t dump_size, dump_capacity;
} CodeCache;

INTERNAL void code_cache_release_entries(CodeCache *cache);
INTERNAL void code_cache_free(CodeCache *cache);

#endif

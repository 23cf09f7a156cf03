/* The code of the Lua functions that a state has sent or received. transfer/code.h fills it. */
#ifndef CONTEXT_CODE_CACHE_H
#define CONTEXT_CODE_CACHE_H

#include "base/credit.h"
#include "base/map.h"

typedef struct {
  Credit code; /* a Blob */
  int upvalues;
  int factory, bare_closure, uses; /* registry references, or 0 */
  bool uses_nothing;               /* known only with `uses` */
  unsigned char traits;            /* see transfer/chunk_uses.h */
  const void *kept_prototype;      /* which `factory` or `bare_closure` keeps alive, or NULL */
} CodeEntry;

typedef struct {
  CodeEntry *entries;
  size_t count, capacity, bytes;
  size_t kept_bytes;                     /* of the code that Lua uses in place; see factory.c */
  Map by_address, by_prototype, by_hash; /* to 1 + the entry's index */
  char *dump;
  size_t dump_size, dump_capacity;
} CodeCache;

INTERNAL void code_cache_release_entries(CodeCache *cache);
INTERNAL void code_cache_free(CodeCache *cache);

#endif

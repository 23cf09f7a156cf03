/*
 * A worker state's memory: small blocks from pages of one size each, with no lock and no header,
 * and a limit on the total. Only the state's own thread uses it.
 */
#ifndef WORKER_ALLOCATOR_H
#define WORKER_ALLOCATOR_H

#include "base/footprint.h"
#include "base/list.h"
#include "platform/compiler.h"

#define SIZE_STEP 16
#define SIZE_CLASSES 16
/* Every size class in use takes a page, and the standard libraries use most of them. */
#define LEAST_MEMORY_LIMIT ((size_t)256 << 10)

typedef struct {
  Link pages[SIZE_CLASSES]; /* those with a free block; the first is in use */
  Link open_arenas, empty_arenas;
  size_t arena_count, empty_count;
  size_t used; /* whole pages, and large blocks */
  size_t limit;
  Account *account;      /* its own, or NULL: more bytes that count against the limit */
  Account *pool_account; /* the outer account of that, once `used` counts there too; or NULL */
  bool is_lenient;       /* the limit is lifted while a failure is being reported */
  bool has_refused;      /* because of the limit; Lua may then have collected, and succeeded */
  size_t peak;           /* of `used`: what the state adds to the footprint (base/footprint.h) */
  size_t requests;       /* for memory, so far */
  size_t refused_request, refused_size; /* the last refusal */
  size_t failures;                      /* refusals that no collection has made good */
} StateMemory;

/* A limit of 0 is none. */
INTERNAL void state_memory_init(StateMemory *memory, size_t limit);

/* From now on the state's pages count against its pool's account too (state/context.h). */
INTERNAL void state_memory_join_pool(StateMemory *memory);

/* After lua_close. */
INTERNAL void state_memory_free(StateMemory *memory);

/* A lua_Alloc. */
INTERNAL void *state_memory_resize(void *memory, void *block, size_t old_size, size_t size);

#endif

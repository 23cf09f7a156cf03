/*
 * Small blocks that were freed, and are kept for reuse. A game frame's tasks come and go by the
 * thousand. The C library would return their pages to the system in each frame, only to fault them
 * in again. Any thread.
 */
#ifndef BASE_SPARE_BLOCKS_H
#define BASE_SPARE_BLOCKS_H

#include "platform/sync.h"

#define SPARE_STEP 8
#define LARGEST_SPARE 512
#define MOST_SPARE_BYTES ((size_t)4 << 20)

/* Zeroed when empty. */
typedef struct {
  Mutex lock; /* guards the rest */
  size_t bytes;
  struct SpareBlock *by_size[LARGEST_SPARE / SPARE_STEP + 1];
} SpareBlocks;

/* As memory_alloc and memory_free, with which they may be mixed. */
INTERNAL void *spare_blocks_take(SpareBlocks *spares, size_t size);
INTERNAL void spare_blocks_give(SpareBlocks *spares, void *block, size_t size);

/* When no other thread uses them any more. */
INTERNAL void spare_blocks_free(SpareBlocks *spares);

#endif

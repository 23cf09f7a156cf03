#include "base/spare_blocks.h"

#include "platform/memory.h"

typedef struct SpareBlock {
  struct SpareBlock *next;
} SpareBlock;

/* Sanitizers must see every block. */
static bool may_be_spare(size_t size) {
#ifdef EXECUTORS_SANITIZE
  return (void)size, false;
#else
  return size <= LARGEST_SPARE && size % SPARE_STEP == 0;
#endif
}

void *spare_blocks_take(SpareBlocks *spares, size_t size) {
  if (!may_be_spare(size)) return memory_alloc(size);
  SpareBlock **list = &spares->by_size[size / SPARE_STEP];
  mutex_lock(&spares->lock, LOCK_LEAF);
  SpareBlock *block = *list;
  if (block) {
    *list = block->next;
    spares->bytes -= size;
    for (size_t i = 0; *list && i < size; i += CACHE_LINE) PREFETCH_FOR_WRITING((char *)*list + i);
  }
  mutex_unlock(&spares->lock);
  return block ? block : memory_alloc(size);
}

void spare_blocks_give(SpareBlocks *spares, void *block, size_t size) {
  bool is_kept = may_be_spare(size);
  mutex_lock(&spares->lock, LOCK_LEAF);
  if ((is_kept = is_kept && spares->bytes < MOST_SPARE_BYTES)) {
    ((SpareBlock *)block)->next = spares->by_size[size / SPARE_STEP];
    spares->by_size[size / SPARE_STEP] = block;
    spares->bytes += size;
  }
  mutex_unlock(&spares->lock);
  if (!is_kept) memory_free(block);
}

void spare_blocks_free(SpareBlocks *spares) {
  for (size_t i = 0; i <= LARGEST_SPARE / SPARE_STEP; i++)
    for (SpareBlock *block = spares->by_size[i], *next; block; block = next) {
      next = block->next;
      memory_free(block);
    }
}

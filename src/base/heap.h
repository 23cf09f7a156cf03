/* A min-heap by key, then by rank, with removal from the middle. Its owner does the locking. */
#ifndef BASE_HEAP_H
#define BASE_HEAP_H

#include "platform/compiler.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Embedded in each item; the heap keeps the item's position in it. */
typedef uint32_t HeapIndex;

typedef struct {
  int64_t key;
  uint64_t rank;
  HeapIndex *item;
} HeapEntry;

/* A zeroed Heap is empty. The least entry is entries[0]. */
typedef struct {
  HeapEntry *entries;
  size_t size, capacity;
} Heap;

/* These two may allocate. False when out of memory. */
INTERNAL bool heap_push(Heap *heap, HeapEntry entry);
INTERNAL void heap_remove(Heap *heap, HeapIndex index);
INTERNAL void heap_change_key(Heap *heap, HeapIndex index, int64_t key);

/* Puts the entries in order, which leaves them a heap. */
INTERNAL void heap_sort(Heap *heap);
INTERNAL void heap_free(Heap *heap);

/* A key that orders as the number does. Not for NaN. */
INTERNAL int64_t heap_key(double number);

#endif

/* Two priority queues: one in an array, and one for deadlines that never allocates. */
#ifndef BASE_HEAP_H
#define BASE_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "platform/clock.h"
#include "platform/compiler.h"

/* ---- Heap ---- */

/* A min-heap by key, then by rank, with removal from the middle. Its owner does the locking. */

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

/* ---- Timers ---- */

/* Deadlines in a pairing heap, which needs no allocation. Its owner does the locking. */

/* Embedded in whatever has a deadline. A zeroed Timer is in no heap. */
typedef struct Timer {
  struct Timer *child, *next;
  struct Timer *previous; /* its elder sibling, or else its parent; for the root, itself */
  Nanos due;
  uint64_t rank; /* orders equal deadlines; only its owner sets it, while it is in no heap */
} Timer;

/* Zeroed when empty. */
typedef struct {
  Timer *first;
} Timers;

static inline bool timer_is_set(const Timer *timer) { return timer->previous != NULL; }
static inline Nanos timers_due(const Timers *timers) {
  return timers->first ? timers->first->due : NEVER;
}

/*
 * Each of these two takes a timer that is in this heap or in none. NEVER is the same as clearing.
 */
INTERNAL void timers_set(Timers *timers, Timer *timer, Nanos due);
INTERNAL void timers_clear(Timers *timers, Timer *timer);

/* Removes the earliest timer if it is due by `now`; else NULL. */
INTERNAL Timer *timers_pop_due(Timers *timers, Nanos now);

#endif

#include "base/heap.h"

#include <stdlib.h>
#include <string.h>

#include "platform/memory.h"

/* ---- Heap ---- */

/* Four children halve the depth, and each level costs a cache miss to record an item's index. */
#define ARITY 4
#define LEAST_CAPACITY 16

static bool precedes(const HeapEntry *a, const HeapEntry *b) {
  return a->key != b->key ? a->key < b->key : a->rank < b->rank;
}

static void place(Heap *heap, size_t index, HeapEntry entry) {
  heap->entries[index] = entry;
  *entry.item = (HeapIndex)index;
}

static size_t rise(Heap *heap, size_t hole, const HeapEntry *entry) {
  while (hole > 0 && precedes(entry, &heap->entries[(hole - 1) / ARITY])) {
    place(heap, hole, heap->entries[(hole - 1) / ARITY]);
    hole = (hole - 1) / ARITY;
  }
  return hole;
}

static size_t sink(Heap *heap, size_t hole, const HeapEntry *entry) {
  for (size_t first; (first = hole * ARITY + 1) < heap->size;) {
    size_t least = first;
    for (size_t child = first + 1; child < first + ARITY && child < heap->size; child++)
      if (precedes(&heap->entries[child], &heap->entries[least])) least = child;
    if (!precedes(&heap->entries[least], entry)) break;
    place(heap, hole, heap->entries[least]);
    hole = least;
  }
  return hole;
}

static bool resize_heap(Heap *heap, size_t capacity) {
  if (capacity > UINT32_MAX || capacity > SIZE_MAX / sizeof(HeapEntry)) return false;
  HeapEntry *entries = memory_resize(heap->entries, capacity * sizeof *entries);
  if (!entries) return false;
  heap->entries = entries;
  heap->capacity = capacity;
  return true;
}

bool heap_push(Heap *heap, HeapEntry entry) {
  if (heap->size == heap->capacity &&
      !resize_heap(heap, heap->size ? heap->size * 2 : LEAST_CAPACITY))
    return false;
  place(heap, rise(heap, heap->size++, &entry), entry);
  return true;
}

void heap_remove(Heap *heap, HeapIndex index) {
  HeapEntry last = heap->entries[--heap->size];
  if (index < heap->size) place(heap, sink(heap, rise(heap, index, &last), &last), last);
  if (heap->capacity > LEAST_CAPACITY && heap->size < heap->capacity / 8)
    resize_heap(heap, heap->capacity / 2);
}

void heap_change_key(Heap *heap, HeapIndex index, int64_t key) {
  HeapEntry entry = heap->entries[index];
  entry.key = key;
  place(heap, sink(heap, rise(heap, index, &entry), &entry), entry);
}

static int compare(const void *a, const void *b) { return precedes(b, a) - precedes(a, b); }

void heap_sort(Heap *heap) {
  if (heap->size > 1) qsort(heap->entries, heap->size, sizeof(HeapEntry), compare);
  for (size_t i = 0; i < heap->size; i++) *heap->entries[i].item = (HeapIndex)i;
}

void heap_free(Heap *heap) {
  memory_free(heap->entries);
  *heap = (Heap){0};
}

int64_t heap_key(double number) {
  int64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits < 0 ? INT64_MIN - bits : bits;
}

/* ---- Timers ---- */

/* Takes two roots, of which either may be NULL. */
static Timer *merge(Timer *a, Timer *b) {
  if (!a || !b) return a ? a : b;
  Timer *parent = b->due < a->due || (b->due == a->due && b->rank < a->rank) ? b : a;
  Timer *child = parent == a ? b : a;
  child->next = parent->child;
  if (child->next) child->next->previous = child;
  child->previous = parent;
  parent->child = child;
  return parent;
}

/* In pairs from the left, and then the pairs from the right, which keeps the heap shallow. */
static Timer *merge_siblings(Timer *first) {
  Timer *pairs = NULL, *root = NULL;
  while (first) {
    Timer *second = first->next, *rest = second ? second->next : NULL;
    Timer *pair = merge(first, second);
    pair->next = pairs;
    pairs = pair;
    first = rest;
  }
  while (pairs) {
    Timer *rest = pairs->next;
    root = merge(root, pairs);
    pairs = rest;
  }
  return root;
}

static void set_root(Timers *timers, Timer *root) {
  timers->first = root;
  if (!root) return;
  root->previous = root;
  root->next = NULL;
}

void timers_clear(Timers *timers, Timer *timer) {
  Timer *previous = timer->previous;
  if (!previous) return;
  if (previous != timer) {
    *(previous->child == timer ? &previous->child : &previous->next) = timer->next;
    if (timer->next) timer->next->previous = previous;
  }
  set_root(timers, merge(previous == timer ? NULL : timers->first, merge_siblings(timer->child)));
  timer->previous = NULL;
}

void timers_set(Timers *timers, Timer *timer, Nanos due) {
  timers_clear(timers, timer);
  *timer = (Timer){.due = due, .rank = timer->rank};
  if (due != NEVER) set_root(timers, merge(timers->first, timer));
}

Timer *timers_pop_due(Timers *timers, Nanos now) {
  Timer *first = timers->first;
  if (!first || first->due > now) return NULL;
  timers_clear(timers, first);
  return first;
}

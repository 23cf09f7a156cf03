#include "platform/memory.h"

#include <stdlib.h>
#include <string.h>

/* Immutable while the library is in use. */
static Allocator host_allocator;
static void *host_context;

void memory_use(Allocator allocator, void *context) {
  host_allocator = allocator;
  host_context = context;
}

void *memory_alloc(size_t size) {
  return host_allocator ? host_allocator(host_context, NULL, size) : malloc(size);
}

void *memory_zeroed(size_t size) {
  if (!host_allocator) return calloc(1, size);
  void *block = memory_alloc(size);
  return block ? memset(block, 0, size) : NULL;
}

void *memory_resize(void *block, size_t size) {
  return host_allocator ? host_allocator(host_context, block, size) : realloc(block, size);
}

void memory_free(void *block) {
  if (!block) return;
  if (host_allocator)
    host_allocator(host_context, block, 0);
  else
    free(block);
}

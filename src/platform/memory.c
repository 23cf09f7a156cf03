#include "platform/memory.h"

#include "platform/assertion.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define CHURN_LEAST ((size_t)64 << 10)
#define CHURN_BLOCKS 16
#define CHURN_MOST ((size_t)31 << 20)

/* Immutable while the library is in use. */
static Allocator host_allocator;
static void *host_context;
static bool keeps_thresholds;

void memory_keep_thresholds(bool keeps) { keeps_thresholds = keeps; }

void memory_use(Allocator allocator, void *context) {
  host_allocator = allocator;
  host_context = context;
}

void *memory_alloc(size_t size) {
  ASSERT_SLOW_CALL();
  return host_allocator ? host_allocator(host_context, NULL, size) : malloc(size);
}

void *memory_zeroed(size_t size) {
  ASSERT_SLOW_CALL();
  if (!host_allocator) return calloc(1, size);
  void *block = memory_alloc(size);
  return block ? memset(block, 0, size) : NULL;
}

void *memory_resize(void *block, size_t size) {
  ASSERT_SLOW_CALL();
  return host_allocator ? host_allocator(host_context, block, size) : realloc(block, size);
}

/*
 * A collector frees many blocks at once. glibc then returns their pages to the system, and faulting
 * them in again costs several times as much as copying them. But glibc keeps up to twice the
 * largest block that it has seen freed. So this frees one large block, whose pages are never
 * touched.
 */
void memory_expect_churn(size_t size) {
  static atomic_size_t shown;
  if (size < CHURN_LEAST || host_allocator || keeps_thresholds) return;
  size_t wanted = size < CHURN_MOST / CHURN_BLOCKS ? size * CHURN_BLOCKS : CHURN_MOST;
  if (wanted <= shown) return;
  shown = wanted;
  void *volatile block = malloc(wanted);
  free(block);
}

void memory_free(void *block) {
  ASSERT_SLOW_CALL();
  if (!block) return;
  if (host_allocator)
    host_allocator(host_context, block, 0);
  else
    free(block);
}

void *memory_resize_for_lua(void *unused, void *block, size_t old_size, size_t size) {
  (void)unused, (void)old_size;
  if (size) return memory_resize(block, size);
  memory_free(block);
  return NULL;
}

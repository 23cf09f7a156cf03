/* Every byte the library allocates comes from here. Any thread. */
#ifndef PLATFORM_MEMORY_H
#define PLATFORM_MEMORY_H

#include "platform/compiler.h"

#include <stdbool.h>
#include <stddef.h>

#define CACHE_LINE 64
#define CONTAINER_OF(pointer, type, member)                                                        \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Like realloc, except that a size of zero frees. */
typedef void *(*Allocator)(void *context, void *block, size_t size);

/* Only while nothing is allocated and no other thread is in the library. NULL restores libc's. */
INTERNAL void memory_use(Allocator allocator, void *context);

/* Under the same conditions as memory_use. With true, memory_expect_churn does nothing. */
INTERNAL void memory_keep_thresholds(bool keeps);

INTERNAL void *memory_alloc(size_t size);
INTERNAL void *memory_zeroed(size_t size);
INTERNAL void *memory_resize(void *block, size_t size);
INTERNAL void memory_free(void *block);

/* The functions above in one, which has the form of a lua_Alloc. */
INTERNAL void *memory_resize_for_lua(void *unused, void *block, size_t old_size, size_t size);

/* Says that blocks of this size are about to come and go. */
INTERNAL void memory_expect_churn(size_t size);

#endif

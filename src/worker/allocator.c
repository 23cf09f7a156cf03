#include "worker/allocator.h"

#include "base/footprint.h"
#include "platform/memory.h"
#include "state/context.h"

#include <stdint.h>
#include <string.h>

/* Sanitizers must see every block. */
#ifdef EXECUTORS_SANITIZE
#define LARGEST_SMALL 0
#else
#define LARGEST_SMALL ((size_t)SIZE_STEP * SIZE_CLASSES)
#endif

/*
 * The common paths save no registers, because the rare paths are separate functions that are
 * reached by tail calls. For that reason the functions that release return the NULL of a lua_Alloc.
 */
#define SELDOM NOINLINE

#define PAGE_BYTES ((size_t)8 << 10)
#define PAGE_HEADER 48
#define ARENA_PAGES 14
#define SPARE_ARENAS 8

/* One allocation from the host, cut into aligned pages so that a block's address gives its page. */
typedef struct {
  Link link; /* in open_arenas or empty_arenas, unless it is full */
  Link free_pages;
  char *untouched;
  int pages_in_use;
} Arena;

typedef struct Block {
  struct Block *next;
} Block;

typedef struct {
  Link link; /* in its class's list unless it is full, or in its arena's */
  Block *free;
  Arena *arena;
  uint32_t untouched, blocks_in_use;
} Page;

_Static_assert(sizeof(Page) <= PAGE_HEADER, "blocks begin after the header");

void state_memory_init(StateMemory *memory, size_t limit) {
  *memory = (StateMemory){.limit = limit ? limit : SIZE_MAX};
  for (int i = 0; i < SIZE_CLASSES; i++) list_init(&memory->pages[i]);
  list_init(&memory->open_arenas);
  list_init(&memory->empty_arenas);
}

/*
 * Counts the refusals that Lua has not recovered from. After a refusal Lua collects and asks again,
 * except for a string buffer, which is a large block. So a large block counts as failed until it is
 * granted. A page counts only when it is refused twice in a row, since the second request may be
 * met from the pages in use.
 */
static void count_failures(StateMemory *memory, size_t size, bool is_page, bool is_granted) {
  bool is_repeat = memory->requests == memory->refused_request + 1 && size == memory->refused_size;
  if (is_granted) {
    memory->failures -= is_repeat && !is_page;
    return;
  }
  memory->failures += is_repeat || !is_page;
  memory->refused_request = memory->requests;
  memory->refused_size = size;
  memory->has_refused = true;
}

/* Lua must always be able to shrink. */
static bool may_take(StateMemory *memory, size_t size, bool is_page, bool shrinks) {
  size_t used = memory->used + account_bytes(memory->account);
  const Account *pool = memory->pool_account;
  bool fits = used <= memory->limit && size <= memory->limit - used &&
              (!pool || (account_bytes(pool) + size) / (POOL_ALLOWANCES + 1) <= pool->allowance);
  bool is_granted = shrinks || memory->is_lenient || fits;
  count_failures(memory, size, is_page, is_granted);
  return is_granted;
}

static void use(StateMemory *memory, size_t size) {
  memory->used += size;
  account_add(memory->pool_account, size);
  if (memory->used <= memory->peak) return;
  footprint_add(memory->used - memory->peak);
  memory->peak = memory->used;
}

static void stop_using(StateMemory *memory, size_t size) {
  memory->used -= size;
  account_remove(memory->pool_account, size);
}

/* The state counts its own blocks, so no account does. */
static void *resize_uncharged(void *block, size_t size) {
  return memory_resize_for_lua(NULL, block, 0, size);
}

void state_memory_join_pool(StateMemory *memory) {
  memory->pool_account = memory->account ? memory->account->outer : NULL;
  account_add(memory->pool_account, memory->used);
}

static Arena *new_arena(StateMemory *memory) {
  Arena *arena = resize_uncharged(NULL, sizeof *arena + (ARENA_PAGES + 1) * PAGE_BYTES);
  if (!arena) return NULL;
  char *start = (char *)(arena + 1);
  *arena = (Arena){.untouched = start + (PAGE_BYTES - (uintptr_t)start % PAGE_BYTES)};
  list_init(&arena->free_pages);
  memory->arena_count++;
  return arena;
}

static Arena *open_arena(StateMemory *memory) {
  if (!list_is_empty(&memory->open_arenas)) return (Arena *)memory->open_arenas.next;
  Arena *arena = (Arena *)list_pop(&memory->empty_arenas);
  if (arena)
    memory->empty_count--;
  else
    arena = new_arena(memory);
  if (arena) list_append(&memory->open_arenas, &arena->link);
  return arena;
}

static Page *take_page(StateMemory *memory) {
  Arena *arena = open_arena(memory);
  if (!arena) return NULL;
  Page *page = (Page *)list_pop(&arena->free_pages);
  if (!page) {
    page = (Page *)(void *)arena->untouched;
    arena->untouched += PAGE_BYTES;
  }
  if (++arena->pages_in_use == ARENA_PAGES) list_remove(&arena->link);
  *page = (Page){.arena = arena, .untouched = PAGE_HEADER};
  use(memory, PAGE_BYTES);
  return page;
}

/*
 * A heap swings between its live size and twice that, so as many empty arenas are kept as are in
 * use.
 */
static void trim_arenas(StateMemory *memory) {
  while (memory->empty_count > SPARE_ARENAS && 3 * memory->empty_count > 2 * memory->arena_count) {
    resize_uncharged(list_pop(&memory->empty_arenas), 0);
    memory->empty_count--;
    memory->arena_count--;
  }
}

static SELDOM void *return_page(StateMemory *memory, Page *page) {
  Arena *arena = page->arena;
  list_remove(&page->link);
  list_insert_after(&arena->free_pages, &page->link);
  stop_using(memory, PAGE_BYTES);
  if (arena->pages_in_use-- == ARENA_PAGES) list_append(&memory->open_arenas, &arena->link);
  if (arena->pages_in_use > 0) return NULL;
  list_remove(&arena->link);
  list_append(&memory->empty_arenas, &arena->link);
  memory->empty_count++;
  trim_arenas(memory);
  return NULL;
}

void state_memory_free(StateMemory *memory) {
  for (int i = 0; i < SIZE_CLASSES; i++)
    while (!list_is_empty(&memory->pages[i])) return_page(memory, (Page *)memory->pages[i].next);
  for (Link *arena; (arena = list_pop(&memory->empty_arenas));) resize_uncharged(arena, 0);
  footprint_remove(memory->peak);
  stop_using(memory, memory->used);
  account_close(memory->account);
}

static size_t class_of(size_t size) { return (size - 1) / SIZE_STEP; }

static void *take_block(Page *page, size_t block_size) {
  Block *block = page->free;
  if (block) {
    page->free = block->next;
  } else {
    block = (Block *)(void *)((char *)page + page->untouched);
    page->untouched += (uint32_t)block_size;
  }
  page->blocks_in_use++;
  if (!page->free && page->untouched + block_size > PAGE_BYTES) list_remove(&page->link);
  return block;
}

static void *take_from(Link *pages, size_t size) {
  return take_block((Page *)pages->next, (class_of(size) + 1) * SIZE_STEP);
}

static SELDOM void *take_from_new_page(StateMemory *memory, size_t size, bool shrinks) {
  Link *pages = &memory->pages[class_of(size)];
  Page *page = may_take(memory, PAGE_BYTES, true, shrinks) ? take_page(memory) : NULL;
  if (!page) return NULL;
  list_append(pages, &page->link);
  return take_from(pages, size);
}

static SELDOM void *resize_large(StateMemory *memory, void *block, size_t old_size, size_t size,
                                 bool shrinks) {
  if (!may_take(memory, size - old_size, false, shrinks)) return NULL;
  block = resize_uncharged(block, size);
  if (block) stop_using(memory, old_size);
  if (block) use(memory, size);
  return block;
}

static SELDOM void *release_large(StateMemory *memory, void *block, size_t size) {
  stop_using(memory, size);
  return resize_uncharged(block, 0);
}

static inline void *allocate(StateMemory *memory, size_t size, bool shrinks) {
  if (size > LARGEST_SMALL) return resize_large(memory, NULL, 0, size, shrinks);
  Link *pages = &memory->pages[class_of(size)];
  return list_is_empty(pages) ? take_from_new_page(memory, size, shrinks) : take_from(pages, size);
}

/*
 * A class keeps its last page, so that one block coming and going does not take a page each time.
 */
static inline void *release(StateMemory *memory, Block *block, size_t size) {
  if (size > LARGEST_SMALL) return release_large(memory, block, size);
  Page *page = (Page *)(void *)((char *)block - (uintptr_t)block % PAGE_BYTES);
  block->next = page->free;
  page->free = block;
  if (!page->link.next) list_append(&memory->pages[class_of(size)], &page->link);
  bool is_spare = --page->blocks_in_use == 0 && page->link.next != page->link.prev;
  return is_spare ? return_page(memory, page) : NULL;
}

static SELDOM void *move(StateMemory *memory, void *block, size_t old_size, size_t size) {
  bool shrinks = size <= old_size;
  if (size > LARGEST_SMALL && old_size > LARGEST_SMALL)
    return resize_large(memory, block, old_size, size, shrinks);
  if (class_of(size) == class_of(old_size)) return block;
  void *moved = allocate(memory, size, shrinks);
  if (!moved) return NULL;
  size_t kept = shrinks ? size : old_size;
  if (kept <= SIZE_STEP && size <= LARGEST_SMALL && old_size <= LARGEST_SMALL)
    memcpy(moved, block, SIZE_STEP); /* needs no call */
  else
    memcpy(moved, block, kept);
  release(memory, block, old_size);
  return moved;
}

/* With no block, `old_size` is a type tag. */
void *state_memory_resize(void *memory, void *block, size_t old_size, size_t size) {
  ((StateMemory *)memory)->requests += size != 0;
  if (!block) return size ? allocate(memory, size, false) : NULL;
  return size ? move(memory, block, old_size, size) : release(memory, block, old_size);
}

#include "platform/memory.h"

#include "platform/assertion.h"

#include <stdatomic.h>
#include <stdint.h>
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

/* Like realloc, but a size of zero frees. */
static void *resize_raw(void *block, size_t size) {
  ASSERT_SLOW_CALL();
  if (host_allocator) return host_allocator(host_context, block, size);
  if (size) return block ? realloc(block, size) : malloc(size);
  free(block);
  return NULL;
}

void *memory_resize_for_lua(void *unused, void *block, size_t old_size, size_t size) {
  (void)unused, (void)old_size;
  return block || size ? resize_raw(block, size) : NULL;
}

/* ---- Accounts ---- */

/* Most processes never have an account, and so never read the thread's variable. */
static atomic_bool has_had_account;
static THREAD_LOCAL Account *charged;

Account *account_new(Account *outer) {
  Account *account = resize_raw(NULL, sizeof *account);
  if (!account) return NULL;
  *account = (Account){1, outer, 0};
  if (outer) outer->count++;
  has_had_account = true;
  return account;
}

void account_add(Account *account, size_t bytes) {
  for (; account; account = account->outer) account->count += bytes;
}

/* An account that is freed takes its own 1 off the outer account. */
static void take_off(Account *account, size_t bytes, size_t more) {
  for (Account *outer; account && bytes + more > 0; account = outer) {
    outer = account->outer;
    more = atomic_fetch_sub(&account->count, bytes + more) == bytes + more;
    if (more) resize_raw(account, 0);
  }
}

void account_remove(Account *account, size_t bytes) { take_off(account, bytes, 0); }
void account_close(Account *account) { take_off(account, 0, 1); }

Account *memory_account(void) {
  return atomic_load_explicit(&has_had_account, memory_order_relaxed) ? charged : NULL;
}

Account *memory_charge_to(Account *account) {
  Account *before = memory_account();
  if (account != before) charged = account;
  return before;
}

/* ---- Blocks ---- */

/* It comes before each block, which it leaves aligned as malloc does. */
typedef struct {
  _Alignas(8) Account *account;
  size_t size; /* with the header, and with what malloc itself is likely to add */
} BlockHeader;

static void *open_block(BlockHeader *header, size_t size) {
  if (!header) return NULL;
  *header = (BlockHeader){memory_account(), size + 2 * sizeof *header};
  if (header->account) account_add(header->account, header->size);
  return header + 1;
}

void *memory_alloc(size_t size) {
  return size > PTRDIFF_MAX ? NULL : open_block(resize_raw(NULL, sizeof(BlockHeader) + size), size);
}

void *memory_zeroed(size_t size) {
  ASSERT_SLOW_CALL();
  if (!host_allocator && size <= PTRDIFF_MAX)
    return open_block(calloc(1, sizeof(BlockHeader) + size), size);
  void *block = memory_alloc(size);
  return block ? memset(block, 0, size) : NULL;
}

void *memory_resize(void *block, size_t size) {
  if (!block || size > PTRDIFF_MAX) return memory_alloc(size);
  BlockHeader old = ((BlockHeader *)block)[-1];
  block = open_block(resize_raw((BlockHeader *)block - 1, sizeof old + size), size);
  if (block) account_remove(old.account, old.size);
  return block;
}

void memory_free(void *block) {
  ASSERT_SLOW_CALL();
  if (!block) return;
  BlockHeader *header = (BlockHeader *)block - 1;
  if (header->account) account_remove(header->account, header->size);
  resize_raw(header, 0);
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

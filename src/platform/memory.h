/* Every byte the library allocates comes from here. Any thread. */
#ifndef PLATFORM_MEMORY_H
#define PLATFORM_MEMORY_H

#include "platform/compiler.h"

#include <stdatomic.h>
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

/*
 * A lua_Alloc for the same memory. Its blocks count against no account, and suit no other function.
 */
INTERNAL void *memory_resize_for_lua(void *unused, void *block, size_t old_size, size_t size);

/* Says that blocks of this size are about to come and go. */
INTERNAL void memory_expect_churn(size_t size);

/* ---- Accounts ---- */

/*
 * An account counts the blocks that a thread has allocated while it was charging to the account,
 * until any thread frees them. It only counts: whoever owns the account decides when that is too
 * much.
 */
typedef struct Account {
  atomic_size_t count;     /* the bytes, and 1 more for its owner and for each inner account */
  struct Account *outer;   /* immutable: it counts the same bytes; may be NULL */
  atomic_size_t allowance; /* its owner's to use */
} Account;

/* NULL when out of memory. */
INTERNAL Account *account_new(Account *outer);

/* For its owner. The account lasts until its last block has been freed. Accepts NULL. */
INTERNAL void account_close(Account *account);

/* Counts bytes that are no block's. */
INTERNAL void account_add(Account *account, size_t bytes);
INTERNAL void account_remove(Account *account, size_t bytes);

/* `account` may be NULL. */
static inline size_t account_bytes(const Account *account) { return account ? account->count : 0; }

/*
 * Makes the calling thread charge to that account, or with NULL to none. Returns the account
 * before.
 */
INTERNAL Account *memory_charge_to(Account *account);
INTERNAL Account *memory_account(void);

#endif

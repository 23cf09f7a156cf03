/* What a build with -DEXECUTORS_ASSERT checks: conditions, and the order of locks. */
#ifndef PLATFORM_ASSERTION_H
#define PLATFORM_ASSERTION_H

#include <stdbool.h>

#include "platform/compiler.h"

/* ---- Conditions ---- */

/*
 * Checks of the library's own rules. They exist only with -DEXECUTORS_ASSERT, as in the specs, the
 * sanitizer builds and the stress tests. A user's build evaluates no condition and never aborts.
 */

#ifdef EXECUTORS_ASSERT

#define ASSERTS 1
INTERNAL _Noreturn void assertion_failed(const char *condition, const char *file, int line);
#define ASSERT(condition) ((condition) ? (void)0 : assertion_failed(#condition, __FILE__, __LINE__))

#else

#define ASSERTS 0
#define ASSERT(condition) ((void)sizeof(!(condition)))

#endif

/* ---- The order of locks ---- */

/*
 * The order in which locks nest, and the assertions about held locks. A thread may take a lock only
 * if its rank is above that of every lock the thread holds. Without assertions all this is empty.
 */

typedef enum {
  LOCK_POOL,
  LOCK_DEQUE, /* several, in the order of their addresses */
  LOCK_WORKER,
  LOCK_TASK_SET, /* also of a mailbox */
  LOCK_FUTURE,
  LOCK_LEAF, /* of a latch, a channel, a group, the trace and the like: nothing nests inside */
  LOCK_RANKS
} LockRank;

#if ASSERTS

INTERNAL void lock_order_enter(LockRank rank);
INTERNAL void lock_order_leave(LockRank rank);
INTERNAL bool lock_order_holds_none(void);

/* Whether the thread holds no lock, or is inside UNDER_LOCK. */
INTERNAL bool lock_order_allows_slow_call(void);
INTERNAL void lock_order_excuse(int change);

/* An address that no other running thread has. */
INTERNAL const void *lock_order_thread(void);

#else

static inline void lock_order_enter(LockRank rank) { (void)rank; }
static inline void lock_order_leave(LockRank rank) { (void)rank; }
static inline bool lock_order_holds_none(void) { return true; }
static inline bool lock_order_allows_slow_call(void) { return true; }
static inline void lock_order_excuse(int change) { (void)change; }

#endif

/* At the start of whatever may run user code, sleep, or take a lock of any rank. */
#define ASSERT_UNLOCKED() ASSERT(lock_order_holds_none())

/* At the start of an allocation or a system call. */
#define ASSERT_SLOW_CALL() ASSERT(lock_order_allows_slow_call())

/* Marks a statement that allocates or makes a system call under a lock. A comment must say why. */
#define UNDER_LOCK(statement)                                                                      \
  do {                                                                                             \
    lock_order_excuse(1);                                                                          \
    statement;                                                                                     \
    lock_order_excuse(-1);                                                                         \
  } while (0)

#endif

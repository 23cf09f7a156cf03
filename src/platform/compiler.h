/*
 * What ISO C cannot say. Each extension of gcc and clang has a plain stand-in for other compilers.
 */
#ifndef PLATFORM_COMPILER_H
#define PLATFORM_COMPILER_H

#include <stdint.h>

#ifdef __GNUC__

#define NOINLINE __attribute__((noinline))
#define MAYBE_UNUSED __attribute__((unused))
#define UNREACHABLE() __builtin_unreachable()
#define PREFETCH(address) __builtin_prefetch(address)
#define PREFETCH_FOR_WRITING(address) __builtin_prefetch(address, 1)
#define STACK_POSITION() ((uintptr_t)__builtin_frame_address(0))

/* The number of the highest bit that is set, from 0. `word` is not 0. */
static inline int highest_bit(uint64_t word) { return 63 - __builtin_clzll(word); }

#else

#define NOINLINE
#define MAYBE_UNUSED
#define UNREACHABLE()                                                                              \
  for (;;) continue
#define PREFETCH(address) ((void)(address))
#define PREFETCH_FOR_WRITING(address) ((void)(address))
#define STACK_POSITION() ((uintptr_t)(char[1]){0})

static inline int highest_bit(uint64_t word) {
  int number = 0;
  while (word >>= 1) number++;
  return number;
}

#endif

/* Not for a signal handler, since a thread's first use of such a variable may allocate. */
#if defined(_MSC_VER)
#define THREAD_LOCAL __declspec(thread)
#else
#define THREAD_LOCAL _Thread_local
#endif

/* WebAssembly checks the type of each call through a pointer. */
#ifdef __wasm__
#define CALLS_MAY_HAVE_EXTRA_ARGUMENTS 0
#else
#define CALLS_MAY_HAVE_EXTRA_ARGUMENTS 1
#endif

/*
 * Names that the library's files share are external only in the lab's module, and where each file
 * is compiled by itself for the specs. In executors.c they are static, so that none can collide
 * with a host's.
 *
 *   INTERNAL           begins the declaration of a function or a variable in a header
 *   INTERNAL_ARRAYS    encloses that of arrays of unknown size, which C cannot declare static; so
 *                      executors.c includes their definitions before their uses
 *   INTERNAL_VARIABLE  begins the definition of such a variable or array
 */
#ifdef EXECUTORS_ONE_FILE
#define INTERNAL static MAYBE_UNUSED
#define INTERNAL_ARRAYS(...) struct ArraysAreDefinedBeforeUse
#define INTERNAL_VARIABLE static
#else
#if defined(__GNUC__) && defined(__ELF__)
#define INTERNAL extern __attribute__((visibility("hidden")))
#else
#define INTERNAL extern
#endif
#define INTERNAL_ARRAYS(...) extern __VA_ARGS__
#define INTERNAL_VARIABLE
#endif

#endif

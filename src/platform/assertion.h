/*
 * Checks of the library's own rules. They exist only with -DEXECUTORS_ASSERT, as in the specs, the
 * sanitizer builds and the stress tests. A user's build evaluates no condition and never aborts.
 */
#ifndef PLATFORM_ASSERTION_H
#define PLATFORM_ASSERTION_H

#include "platform/compiler.h"

#ifdef EXECUTORS_ASSERT

#define ASSERTS 1
INTERNAL _Noreturn void assertion_failed(const char *condition, const char *file, int line);
#define ASSERT(condition) ((condition) ? (void)0 : assertion_failed(#condition, __FILE__, __LINE__))

#else

#define ASSERTS 0
#define ASSERT(condition) ((void)sizeof(!(condition)))

#endif

#endif

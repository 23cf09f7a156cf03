/* Sleeping on a word of memory: the one blocking primitive under every lock and wait. */
#ifndef PLATFORM_FUTEX_H
#define PLATFORM_FUTEX_H

#include "platform/clock.h"

#include <stdatomic.h>

/* Sleeps if the word still holds `expected`. May return early for no reason. */
INTERNAL void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline);

/* Wakes a sleeper. Uses only the address, so the word may already have been freed. */
INTERNAL void futex_wake(atomic_uint *word);

#endif

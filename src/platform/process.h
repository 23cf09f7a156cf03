/* Tells a forked child from its parent, whose threads and held locks did not come along. */
#ifndef PLATFORM_PROCESS_H
#define PLATFORM_PROCESS_H

#include "platform/compiler.h"

#include <stdint.h>

/* Rises in the child of each fork. Written only there, while the child has one thread. */
INTERNAL uint32_t process_generation;

/* Makes the child of each later fork call `reset` first. At most one function can be given. */
INTERNAL void process_on_fork(void (*reset)(void));

/* Call it before any other use of the library. Only the first call does anything. */
INTERNAL void process_prepare(void);

#endif

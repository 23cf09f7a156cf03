/* Tells a forked child from its parent, whose threads and held locks did not come along. */
#ifndef PLATFORM_PROCESS_H
#define PLATFORM_PROCESS_H

#include <stdint.h>

/* Rises in the child of each fork. Written only there, while the child has one thread. */
extern uint32_t process_generation;

void process_watch_forks(void);

#endif

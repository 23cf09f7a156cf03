/* For the child of a fork, which may have inherited locks that nobody will release. */
#ifndef PLATFORM_POSIX_FORK_H
#define PLATFORM_POSIX_FORK_H

#include "platform/compiler.h"

INTERNAL void futex_reset(void);
INTERNAL void thread_enter_child(void);
INTERNAL void child_forget_parent(void);

#endif

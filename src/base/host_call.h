/* Announces a host's `release` callback, which may take long and can run on any thread. */
#ifndef BASE_HOST_CALL_H
#define BASE_HOST_CALL_H

#include "platform/compiler.h"

/* With no lock held: calls `release(argument)`, unless `release` is NULL. */
INTERNAL void host_call_release(void (*release)(void *), void *argument);

/* Makes the calling thread call `before`, which may be NULL, ahead of each such callback. */
INTERNAL void host_call_watch(void (*before)(void));

#endif

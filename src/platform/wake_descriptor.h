/*
 * What an event loop waits on: a descriptor that is readable while it is set, or on Windows an
 * event. The caller makes the calls that set and clear it one at a time, and in alternation.
 */
#ifndef PLATFORM_WAKE_DESCRIPTOR_H
#define PLATFORM_WAKE_DESCRIPTOR_H

#include "platform/compiler.h"

#include <stdbool.h>

#ifdef _WIN32
#define WAKE_DESCRIPTOR_IS_EVENT true
#else
#define WAKE_DESCRIPTOR_IS_EVENT false
#endif

/* Windows promises that a handle's value fits in 32 bits. */
typedef struct {
  int read_end, write_end;
} WakeDescriptor;

/* Returns 0 or an errno value. */
INTERNAL int wake_descriptor_open(WakeDescriptor *descriptor);
INTERNAL void wake_descriptor_close(WakeDescriptor *descriptor);
INTERNAL void wake_descriptor_set(WakeDescriptor *descriptor);
INTERNAL void wake_descriptor_clear(WakeDescriptor *descriptor);

#endif

/* Keeping a shared library's code mapped for the rest of the process, whoever unloads it. */
#ifndef PLATFORM_SHARED_LIBRARY_H
#define PLATFORM_SHARED_LIBRARY_H

#include "platform/compiler.h"

/* For a library that has just been loaded from that path, and given that handle. */
INTERNAL void shared_library_keep(const char *path, void *handle);

/* For the library that holds this code, if any does. */
INTERNAL void shared_library_keep_own(void);

#endif

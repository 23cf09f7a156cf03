/* Streams and file descriptors on POSIX systems. */
#ifndef PLATFORM_POSIX_STREAM_H
#define PLATFORM_POSIX_STREAM_H

#include <sys/stat.h>

#include "platform/stream.h"

/* Sleeps until the descriptor is ready, and returns true. A timeout or a signal returns false. */
INTERNAL bool descriptor_wait(int descriptor, Direction direction, Nanos longest);

/*
 * Once, before any thread starts a program: remembers which pipes the process was given. A pipe
 * that `leads_to_child`, asked with its inode, is taken for an earlier io.popen of the process.
 */
INTERNAL void descriptors_note_inherited(bool (*leads_to_child)(uint64_t pipe));

/*
 * Visits the inheritable descriptors above the standard three, and the numbers that may be opened
 * next, and says whether a new child may keep each. A copy of one end of a pipe would keep the
 * other end waiting, and the main state's io.popen leaves its end inheritable. So of inheritable
 * pipes the child keeps only those that the process was given, and those with both ends here, as if
 * made for the child.
 */
INTERNAL void descriptors_each(void (*visit)(int descriptor, bool is_kept, void *argument),
                               void *argument);

#endif

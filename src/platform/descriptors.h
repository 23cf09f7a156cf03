/* Waiting for file descriptors, and keeping other threads' pipes from a child program. */
#ifndef PLATFORM_DESCRIPTORS_H
#define PLATFORM_DESCRIPTORS_H

#include "platform/clock.h"

#include <stdbool.h>

typedef enum { FOR_READING, FOR_WRITING } Direction;

/* Sleeps until the descriptor is ready, and returns true; or for that long, or to a signal. */
bool descriptor_wait(int descriptor, Direction direction, Nanos longest);

bool descriptors_stderr_is_terminal(void);

/*
 * Once, before any thread starts a program: remembers which pipes the process was given. A pipe
 * that `leads_to_child`, asked with its inode, is taken for an earlier io.popen of the process.
 */
void descriptors_note_inherited(bool (*leads_to_child)(uint64_t pipe));

/*
 * Visits the numbers that a new child must close, whether or not they are open yet. A copy of one
 * end of a pipe would keep the other end waiting, and the main state's io.popen leaves its end
 * inheritable. Spared are the standard three and the other inheritable descriptors, but of pipes
 * only those that the process was given, and those with both ends here, as if made for the child.
 */
void descriptors_each_to_close(void (*visit)(int descriptor, void *argument), void *argument);

#endif

/* Waiting for file descriptors, and keeping other threads' pipes from a child program. */
#ifndef PLATFORM_DESCRIPTORS_H
#define PLATFORM_DESCRIPTORS_H

#include "platform/clock.h"

#include <stdbool.h>

typedef enum { FOR_READING, FOR_WRITING } Direction;

/* Sleeps until the descriptor is ready, and returns true; or until the deadline or a signal. */
bool descriptor_wait(int descriptor, Direction direction, Nanos deadline);

bool descriptors_stderr_is_terminal(void);

/* Once, before any thread starts a program: remembers which pipes the process was given. */
void descriptors_note_inherited(void);

/*
 * Visits the pipes that a new child must not get, since a copy of one end would keep the other end
 * waiting: the main state's io.popen, for one, leaves its end inheritable. Spared are the standard
 * three, inherited pipes, and an inheritable pipe that has both ends here, as if made for the
 * child.
 */
void descriptors_each_stray_pipe(void (*visit)(int descriptor, void *argument), void *argument);

#endif

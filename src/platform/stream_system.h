/* What each system supplies to stream_system.c and to its own child.c. */
#ifndef PLATFORM_STREAM_SYSTEM_H
#define PLATFORM_STREAM_SYSTEM_H

#include "platform/stream.h"

/* A stream over one end of a pipe. NULL, with errno set, if it cannot be made. */
INTERNAL FILE *stream_open(int descriptor, Direction direction);

/* False where the system cannot tell. A pipe from stream_open then fails instead of blocking. */
INTERNAL bool stream_would_block(FILE *stream, Direction direction);

/* getc, with the stream's lock held. */
INTERNAL int stream_next_byte(FILE *stream);

/* After a read has failed: whether it would have blocked, or was ended by a signal. */
INTERNAL bool stream_may_try_again(void);

#endif

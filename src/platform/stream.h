/*
 * Reading and writing a stdio stream without blocking while its lock is held. That matters because
 * the main state's io.popen flushes every stream of the process, and so waits for each one's lock.
 */
#ifndef PLATFORM_STREAM_H
#define PLATFORM_STREAM_H

#include "platform/descriptors.h"

#include <stdio.h>

/* The most that stream_write takes at once. */
#define STREAM_WRITE_SIZE 4096

/* A stream over one end of a pipe. NULL, with errno set, if it cannot be made. */
FILE *stream_open(int descriptor, Direction direction);

/* A stream's lock is recursive. */
void stream_lock(FILE *stream);
void stream_unlock(FILE *stream);

/* Why a read stopped. An error counts as the end, and ferror tells of it. */
typedef enum { READ_FULL, READ_DELIMITER, READ_END, READ_WOULD_BLOCK } ReadStop;

typedef struct {
  char *into;
  size_t size, count; /* of the room at `into`, and of the bytes that are there so far */
  int delimiter;      /* a byte that ends the read, and is stored; or EOF for none */
  bool may_block;
} Reading;

/*
 * With the lock held: goes on with the reading. A stream that did not come from stream_open may
 * block even without `may_block`, except with glibc.
 */
ReadStop stream_read(FILE *stream, Reading *reading);

/* Sleeps until the stream is ready, for at most that long, or until a signal. */
void stream_wait(FILE *stream, Direction direction, Nanos longest);

/*
 * Writes to a stream from stream_open, past its buffer, as much as fits now. Returns the count, or
 * minus an errno value. A pipe that nobody reads gives EPIPE, and no signal.
 */
long stream_write(FILE *stream, const char *bytes, size_t size);

/* Programs that start afterwards do not inherit the stream's descriptor. */
void stream_keep_from_children(FILE *stream);

#endif

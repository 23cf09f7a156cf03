/* Input and output that an interrupt can end. */
#ifndef PLATFORM_STREAM_H
#define PLATFORM_STREAM_H

#include <stdbool.h>
#include <stdio.h>

#include "platform/clock.h"

/* ---- Stream ---- */

/*
 * Reading and writing a stdio stream without blocking while its lock is held. That matters because
 * the main state's io.popen flushes every stream of the process, and so waits for each one's lock.
 */

typedef enum { FOR_READING, FOR_WRITING } Direction;

/* Whether a stream that is not binary ends its lines with "\r\n". */
#ifdef _WIN32
#define STREAM_HAS_TEXT_MODE true
#else
#define STREAM_HAS_TEXT_MODE false
#endif

/* The most that stream_write takes at once. */
#define STREAM_WRITE_SIZE 4096

/* Like fopen for writing, but no child program inherits the file. */
INTERNAL FILE *stream_create(const char *path);

/* For process_enter. Only the first call does anything. */
INTERNAL void stream_note_opening(void);

/*
 * Whether emptying the file would lose this program's data, because it is a regular file that the
 * process has open. With `counts_closed`, a closed file counts too, if it is not empty and has been
 * written since the library was first opened.
 */
INTERNAL bool stream_file_is_in_use(const char *path, bool counts_closed);

INTERNAL bool stream_is_terminal(FILE *stream);

/* Before the first read of a child's pipe: keeps "\r\n" as it is. */
INTERNAL void stream_make_binary(FILE *stream);

/* A stream's lock is recursive. */
INTERNAL void stream_lock(FILE *stream);
INTERNAL void stream_unlock(FILE *stream);

/* Why a read stopped. An error counts as the end, and ferror tells of it. */
typedef enum { READ_FULL, READ_DELIMITER, READ_END, READ_WOULD_BLOCK } ReadStop;

typedef struct {
  char *into;
  size_t size, count; /* of the room at `into`, and of the bytes that are there so far */
  int delimiter;      /* a byte that ends the read, and is stored; or EOF for none */
  bool may_block;
} Reading;

/*
 * With the lock held: goes on with the reading. A stream that is not a child's pipe may block even
 * without `may_block`, except with glibc and on Windows.
 */
INTERNAL ReadStop stream_read(FILE *stream, Reading *reading);

/* Sleeps until the stream is ready, for at most that long, or until a signal. */
INTERNAL void stream_wait(FILE *stream, Direction direction, Nanos longest);

/*
 * Writes as much as fits now to a child's pipe, in binary and with no buffering. Returns the count,
 * or minus an errno value. A pipe that nobody reads gives EPIPE, and no signal.
 */
INTERNAL long stream_write(FILE *stream, const char *bytes, size_t size);

/* Programs that start afterwards do not inherit the stream's descriptor. */
INTERNAL void stream_keep_from_children(FILE *stream);

/* ---- What each system supplies ---- */

/* A stream over one end of a pipe. NULL, with errno set, if it cannot be made. */
INTERNAL FILE *stream_open(int descriptor, Direction direction);

/* False where the system cannot tell. A pipe from stream_open then fails instead of blocking. */
INTERNAL bool stream_would_block(FILE *stream, Direction direction);

/* getc, with the stream's lock held. */
INTERNAL int stream_next_byte(FILE *stream);

/* After a read has failed: whether it would have blocked, or was ended by a signal. */
INTERNAL bool stream_may_try_again(void);

/* ---- Wake descriptors ---- */

/*
 * What an event loop waits on: a descriptor that is readable while it is set, or on Windows an
 * event. The caller makes the calls that set and clear it one at a time, and in alternation.
 */

#ifdef _WIN32
#define WAKE_DESCRIPTOR_IS_EVENT true
#else
#define WAKE_DESCRIPTOR_IS_EVENT false
#endif

/* Windows promises that a handle's value fits in 32 bits. */
typedef struct {
  int read_end, write_end;
  uint64_t inodes[2]; /* of the two ends, by which a forked child knows them */
} WakeDescriptor;

/* Returns 0 or an errno value. */
INTERNAL int wake_descriptor_open(WakeDescriptor *descriptor);

/*
 * In a forked child: makes the descriptor the child's own, and clear, under the number that the
 * event loop knows. False if the child has closed the descriptor, or no new one can be made.
 */
INTERNAL bool wake_descriptor_renew(WakeDescriptor *descriptor);

INTERNAL void wake_descriptor_close(WakeDescriptor *descriptor);
INTERNAL void wake_descriptor_set(WakeDescriptor *descriptor);
INTERNAL void wake_descriptor_clear(WakeDescriptor *descriptor);

#endif

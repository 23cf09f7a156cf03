#include "platform/choice.h"

#include "platform/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

#if PLATFORM_LINUX && defined(__GLIBC__)

_Static_assert(STREAM_WRITE_SIZE <= PIPE_BUF, "a write to a pipe that has room does not block");

/* The descriptor stays blocking, for C modules that are handed the stream. */
static void prepare(int descriptor) { (void)descriptor; }

/* These fields are part of glibc's binary interface, since getc_unlocked is a macro over them. */
static bool would_block(FILE *stream, Direction direction) {
  bool is_buffered = stream->_IO_read_ptr < stream->_IO_read_end || stream->_IO_save_base;
  return !is_buffered && !descriptor_wait(fileno(stream), direction, 0);
}

#else

static void prepare(int descriptor) { fcntl(descriptor, F_SETFL, O_NONBLOCK); }
static bool would_block(FILE *stream, Direction direction) {
  return (void)stream, (void)direction, false;
}

#endif

FILE *stream_open(int descriptor, Direction direction) {
  prepare(descriptor);
  return fdopen(descriptor, direction == FOR_READING ? "r" : "w");
}

void stream_keep_from_children(FILE *stream) { fcntl(fileno(stream), F_SETFD, FD_CLOEXEC); }
void stream_lock(FILE *stream) { flockfile(stream); }
void stream_unlock(FILE *stream) { funlockfile(stream); }

static bool is_transient(int error) { return error == EAGAIN || error == EINTR; }

static ReadStop explain_end(FILE *stream) {
  if (!ferror(stream) || !is_transient(errno)) return READ_END;
  clearerr(stream);
  return READ_WOULD_BLOCK;
}

ReadStop stream_read(FILE *stream, Reading *reading) {
  Reading now = *reading; /* a copy, so that storing a byte cannot be taken to change it */
  ReadStop stop = READ_FULL;
  while (now.count < now.size && stop == READ_FULL) {
    if (!now.may_block && would_block(stream, FOR_READING)) {
      stop = READ_WOULD_BLOCK;
      break;
    }
    int byte = getc_unlocked(stream);
    if (byte != EOF) now.into[now.count++] = (char)byte;
    if (byte == EOF || byte == now.delimiter)
      stop = byte == EOF ? explain_end(stream) : READ_DELIMITER;
  }
  reading->count = now.count;
  return stop;
}

void stream_wait(FILE *stream, Direction direction, Nanos longest) {
  descriptor_wait(fileno(stream), direction, longest);
}

/* The SIGPIPE of a failed write is pending for this thread, unless the process ignores it. */
static void discard_pending(const sigset_t *sigpipe) {
  sigset_t pending;
  int number;
  if (sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE)) sigwait(sigpipe, &number);
}

long stream_write(FILE *stream, const char *bytes, size_t size) {
  if (would_block(stream, FOR_WRITING)) return 0;
  sigset_t sigpipe, before;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  long count = write(fileno(stream), bytes, size < STREAM_WRITE_SIZE ? size : STREAM_WRITE_SIZE);
  if (count < 0) count = is_transient(errno) ? 0 : -errno;
  if (count == -EPIPE) discard_pending(&sigpipe);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return count;
}

#include "platform/choice.h"

#include "platform/posix/descriptors.h"
#include "platform/posix/timespec.h"
#include "platform/stream_system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#if PLATFORM_LINUX && defined(__GLIBC__)

_Static_assert(STREAM_WRITE_SIZE <= PIPE_BUF, "a write to a pipe that has room does not block");

/* The descriptor stays blocking, for C modules that are handed the stream. */
static void prepare_descriptor(int descriptor) { (void)descriptor; }

/* These fields are part of glibc's binary interface, since getc_unlocked is a macro over them. */
bool stream_would_block(FILE *stream, Direction direction) {
  bool is_buffered = stream->_IO_read_ptr < stream->_IO_read_end || stream->_IO_save_base;
  return !is_buffered && !descriptor_wait(fileno(stream), direction, 0);
}

#else

static void prepare_descriptor(int descriptor) { fcntl(descriptor, F_SETFL, O_NONBLOCK); }
bool stream_would_block(FILE *stream, Direction direction) {
  return (void)stream, (void)direction, false;
}

#endif

FILE *stream_open(int descriptor, Direction direction) {
  prepare_descriptor(descriptor);
  return fdopen(descriptor, direction == FOR_READING ? "r" : "w");
}

#ifdef __EMSCRIPTEN__
bool stream_is_terminal(FILE *stream) { return (void)stream, false; } /* isatty says so of any */
#else
bool stream_is_terminal(FILE *stream) { return isatty(fileno(stream)); }
#endif

#ifdef __APPLE__
#define WRITTEN_AT st_mtimespec
#else
#define WRITTEN_AT st_mtim
#endif

static _Atomic Nanos first_opened; /* by the clock that stamps files; 0 until it is known */

void stream_note_opening(void) {
  struct timespec now;
#if PLATFORM_LINUX
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
#else
  clock_gettime(CLOCK_REALTIME, &now);
#endif
  atomic_compare_exchange_strong(&first_opened, &(Nanos){0}, nanos_of_timespec(now));
}

bool stream_file_is_in_use(const char *path, bool counts_closed) {
  struct stat file;
  if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return false;
  return (counts_closed && file.st_size > 0 &&
          nanos_of_timespec(file.WRITTEN_AT) >= first_opened) ||
         descriptors_include(&file);
}

FILE *stream_create(const char *path) { return fopen(path, "we"); }
void stream_make_binary(FILE *stream) { (void)stream; }
void stream_keep_from_children(FILE *stream) { fcntl(fileno(stream), F_SETFD, FD_CLOEXEC); }
void stream_lock(FILE *stream) { flockfile(stream); }
void stream_unlock(FILE *stream) { funlockfile(stream); }

int stream_next_byte(FILE *stream) { return getc_unlocked(stream); }
bool stream_may_try_again(void) { return errno == EAGAIN || errno == EINTR; }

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
  if (stream_would_block(stream, FOR_WRITING)) return 0;
  sigset_t sigpipe, before;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  long count = write(fileno(stream), bytes, size < STREAM_WRITE_SIZE ? size : STREAM_WRITE_SIZE);
  if (count < 0) count = stream_may_try_again() ? 0 : -errno;
  if (count == -EPIPE) discard_pending(&sigpipe);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return count;
}

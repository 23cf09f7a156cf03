#include "platform/choice.h"

#include "platform/posix/stream.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/assertion.h"
#include "platform/posix/system.h"
#include "platform/stream.h"

/* ---- Descriptors ---- */

/* Past this many inheritable descriptors, the higher ones are left as they are. */
#define MOST_LISTED 256
/* A new descriptor takes the lowest free number, so only this many can appear after a listing. */
#define OPENED_MEANWHILE 32
/* Shells give the pipe of `<(command)` a number from here on. That command may be our child. */
#define FIRST_OF_SHELLS 10

typedef struct {
  int descriptor;
  ino_t pipe; /* its inode, which on Linux is the same for both ends; 0 if it is no pipe */
} Inheritable;

typedef struct {
  Inheritable entries[MOST_LISTED];
  int count;
  int highest;  /* of all open descriptors */
  int last_new; /* the highest number that a descriptor opened meanwhile may get */
} Listing;

static Listing inherited; /* immutable after descriptors_note_inherited */

bool descriptor_wait(int descriptor, Direction direction, Nanos longest) {
  int milliseconds = (int)nanos_min(longest / MILLISECOND + (longest > 0), INT_MAX);
  struct pollfd wanted = {descriptor, direction == FOR_READING ? POLLIN : POLLOUT, 0};
  return poll(&wanted, 1, milliseconds) > 0;
}

static int count_ends(const Listing *listing, ino_t pipe) {
  int count = 0;
  for (int i = 0; i < listing->count; i++) count += listing->entries[i].pipe == pipe;
  return count;
}

static bool is_inheritable(int descriptor) {
  return descriptor > STDERR_FILENO && fcntl(descriptor, F_GETFD) == 0;
}

static void add_inheritable(Listing *listing, int descriptor, const struct stat *status) {
  listing->entries[listing->count++] =
      (Inheritable){descriptor, S_ISFIFO(status->st_mode) ? status->st_ino : 0};
}

static void start_listing(Listing *listing) {
  listing->count = listing->highest = 0;
  listing->last_new = OPENED_MEANWHILE;
}

/* For each open descriptor, in rising order. */
static void note_open(Listing *listing, int descriptor) {
  listing->highest = descriptor;
  if (descriptor <= listing->last_new) listing->last_new++;
}

#if PLATFORM_LINUX

/* False if the system has no such list. Other threads may be opening and closing meanwhile. */
static bool list_inheritable(Listing *listing) {
  DIR *folder = opendir("/dev/fd");
  start_listing(listing);
  if (!folder) return false;
  for (const struct dirent *entry; listing->count < MOST_LISTED && (entry = readdir(folder));) {
    int descriptor = (int)strtol(entry->d_name, NULL, 10);
    struct stat status;
    if (descriptor > listing->highest) note_open(listing, descriptor);
    if (is_inheritable(descriptor) && fstatat(dirfd(folder), entry->d_name, &status, 0) == 0)
      add_inheritable(listing, descriptor, &status);
  }
  closedir(folder);
  return true;
}

#else

/* FreeBSD's /dev/fd lists only the standard three, so each number is tried, up to a long gap. */
static bool list_inheritable(Listing *listing) {
  start_listing(listing);
  for (int descriptor = 0;
       listing->count < MOST_LISTED && descriptor < listing->highest + MOST_LISTED; descriptor++) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) continue;
    note_open(listing, descriptor);
    if (is_inheritable(descriptor)) add_inheritable(listing, descriptor, &status);
  }
  return true;
}

#endif

static bool is_lone_pipe_end(const Listing *listing, const Inheritable *entry) {
  return entry->pipe && count_ends(listing, entry->pipe) == 1;
}

void descriptors_note_inherited(bool (*leads_to_child)(uint64_t pipe)) {
  list_inheritable(&inherited);
  for (Inheritable *entry = inherited.entries; entry < inherited.entries + inherited.count; entry++)
    if (entry->descriptor < FIRST_OF_SHELLS && is_lone_pipe_end(&inherited, entry) &&
        leads_to_child(entry->pipe))
      entry->pipe = 0;
}

static bool is_for_child(const Listing *listing, int descriptor) {
  for (const Inheritable *entry = listing->entries; entry < listing->entries + listing->count;
       entry++)
    if (entry->descriptor == descriptor)
      return !is_lone_pipe_end(listing, entry) || count_ends(&inherited, entry->pipe) > 0;
  return false;
}

void descriptors_each(void (*visit)(int descriptor, bool is_kept, void *argument), void *argument) {
  Listing listing;
  if (!list_inheritable(&listing)) return;
  int last = listing.last_new;
  if (listing.count == MOST_LISTED && last > listing.highest) last = listing.highest;
  for (int descriptor = STDERR_FILENO + 1; descriptor <= last; descriptor++)
    visit(descriptor, is_for_child(&listing, descriptor), argument);
  for (int i = 0; i < listing.count; i++) {
    int descriptor = listing.entries[i].descriptor;
    if (descriptor > last) visit(descriptor, is_for_child(&listing, descriptor), argument);
  }
}

/*
 * Whether the process has the file open. A new descriptor takes the lowest free number, so the
 * search ends at a long gap.
 */
static bool descriptors_include(const struct stat *file) {
  struct stat status;
  for (int descriptor = 0, highest = 0; descriptor < highest + MOST_LISTED; descriptor++) {
    if (fstat(descriptor, &status) != 0) continue;
    if (status.st_dev == file->st_dev && status.st_ino == file->st_ino &&
        (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY)
      return true;
    highest = descriptor;
  }
  return false;
}

/* ---- Stream ---- */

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

/* macOS sends SIGPIPE to the process, where stream_write could not block it. */
static void prepare_descriptor(int descriptor) {
  fcntl(descriptor, F_SETFL, O_NONBLOCK);
#ifdef F_SETNOSIGPIPE
  fcntl(descriptor, F_SETNOSIGPIPE, 1);
#endif
}

bool stream_would_block(FILE *stream, Direction direction) {
  return (void)stream, (void)direction, false;
}

#endif

FILE *stream_open(int descriptor, Direction direction) {
  prepare_descriptor(descriptor);
  return fdopen(descriptor, direction == FOR_READING ? "r" : "w");
}

#ifdef __EMSCRIPTEN__
/* Isatty is true of any stream here. */
bool stream_is_terminal(FILE *stream) { return (void)stream, false; }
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

/* ---- Wake descriptors ---- */

static uint64_t inode_of_pipe(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && S_ISFIFO(status.st_mode) ? status.st_ino : 0;
}

int wake_descriptor_open(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  int ends[2];
  if (pipe(ends) != 0) return errno;
  for (int i = 0; i < 2; i++) {
    fcntl(ends[i], F_SETFD, FD_CLOEXEC);
    fcntl(ends[i], F_SETFL, O_NONBLOCK);
  }
  *descriptor =
      (WakeDescriptor){ends[0], ends[1], {inode_of_pipe(ends[0]), inode_of_pipe(ends[1])}};
  return 0;
}

static void watch_again(int descriptor);

/* The old file stays open meanwhile, since epoll forgets a file that has been closed. */
static void replace_descriptor(int number, int fresh) {
  int flags = fcntl(number, F_GETFD), old = fcntl(number, F_DUPFD_CLOEXEC, 0);
  dup2(fresh, number);
  fcntl(number, F_SETFD, flags);
  close(fresh);
  watch_again(number);
  close(old);
}

#if PLATFORM_LINUX

#include <string.h>
#include <sys/epoll.h>

typedef struct {
  int descriptor;
  struct epoll_event event;
  uint64_t inode; /* 0 if the kernel does not tell */
} EpollEntry;

static uint64_t number_after(const char *line, const char *key, int base) {
  const char *found = strstr(line, key);
  return found ? strtoull(found + strlen(key), NULL, base) : 0;
}

/* The entries of an epoll instance are lines such as "tfd: 3 events: 19 data: 3 pos:0 ino:4f". */
static bool read_epoll_entry(FILE *entries, EpollEntry *entry) {
  for (char line[256]; fgets(line, sizeof line, entries);) {
    if (strncmp(line, "tfd:", strlen("tfd:")) != 0) continue;
    entry->descriptor = (int)number_after(line, "tfd:", 10);
    entry->event.events = (uint32_t)number_after(line, "events:", 16);
    entry->event.data.u64 = number_after(line, "data:", 16);
    entry->inode = number_after(line, "ino:", 16);
    return true;
  }
  return false;
}

/* A new instance with the same entries, if the instance has one for `replaced`; else -1. */
static int copy_epoll_instance(int instance, int replaced) {
  char path[48];
  snprintf(path, sizeof path, "/proc/self/fdinfo/%d", instance);
  FILE *entries = fopen(path, "re");
  if (!entries) return -1;
  EpollEntry entry;
  bool has_it = false;
  while (!has_it && read_epoll_entry(entries, &entry)) has_it = entry.descriptor == replaced;
  int copy = has_it ? epoll_create1(EPOLL_CLOEXEC) : -1;
  if (copy >= 0) fseek(entries, 0, SEEK_SET);
  for (struct stat status; copy >= 0 && read_epoll_entry(entries, &entry);)
    if (entry.descriptor == replaced || !entry.inode ||
        (fstat(entry.descriptor, &status) == 0 && status.st_ino == entry.inode))
      epoll_ctl(copy, EPOLL_CTL_ADD, entry.descriptor, &entry.event);
  fclose(entries);
  return copy;
}

/*
 * Epoll watches a file, not a number, and the parent shares the child's instances. So each instance
 * that watches the old file is replaced by a private copy that watches the new file.
 */
static void watch_again(int descriptor) {
  DIR *folder = opendir("/proc/self/fdinfo");
  for (const struct dirent *entry; folder && (entry = readdir(folder));) {
    int instance = (int)strtol(entry->d_name, NULL, 10);
    int copy = entry->d_name[0] == '.' ? -1 : copy_epoll_instance(instance, descriptor);
    if (copy >= 0) replace_descriptor(instance, copy);
  }
  if (folder) closedir(folder);
}

#else

/* A kqueue does not survive a fork, and poll and select go by the number. */
static void watch_again(int descriptor) { (void)descriptor; }

#endif

bool wake_descriptor_renew(WakeDescriptor *descriptor) {
  WakeDescriptor old = *descriptor;
  if (inode_of_pipe(old.read_end) != old.inodes[0] || wake_descriptor_open(descriptor) != 0)
    return false;
  replace_descriptor(old.read_end, descriptor->read_end);
  descriptor->read_end = old.read_end;
  if (old.write_end != descriptor->write_end && inode_of_pipe(old.write_end) == old.inodes[1])
    close(old.write_end);
  return true;
}

void wake_descriptor_close(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  close(descriptor->read_end);
  close(descriptor->write_end);
}

void wake_descriptor_set(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  while (write(descriptor->write_end, "", 1) < 0 && errno == EINTR) continue;
}

void wake_descriptor_clear(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  char byte;
  while (read(descriptor->read_end, &byte, 1) < 0 && errno == EINTR) continue;
}

#include "platform/choice.h"

#include "platform/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Inheritable pipes beyond this many are left as they are. */
#define MOST_PIPES 256

typedef struct {
  int descriptor;
  ino_t inode; /* the same for both ends */
} PipeEnd;

typedef struct {
  PipeEnd ends[MOST_PIPES];
  int count;
} PipeEnds;

static PipeEnds inherited; /* immutable after descriptors_note_inherited */

bool descriptor_wait(int descriptor, Direction direction, Nanos deadline) {
  Nanos left = deadline ? nanos_max(deadline - clock_now(), 0) : 0;
  int milliseconds = (int)nanos_min(left / MILLISECOND + (left > 0), INT_MAX);
  struct pollfd wanted = {descriptor, direction == FOR_READING ? POLLIN : POLLOUT, 0};
  return poll(&wanted, 1, milliseconds) > 0;
}

bool descriptors_stderr_is_terminal(void) { return isatty(STDERR_FILENO); }

/* Lists the pipes that a child would inherit now. The others are visited, as they may become so. */
static void list_inheritable(PipeEnds *pipes, void (*visit)(int, void *), void *argument) {
  DIR *folder = opendir("/dev/fd");
  pipes->count = 0;
  if (!folder) return;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    int descriptor = (int)strtol(entry->d_name, NULL, 10);
    struct stat status;
    if (descriptor <= STDERR_FILENO || fstat(descriptor, &status) != 0 || !S_ISFIFO(status.st_mode))
      continue;
    if (fcntl(descriptor, F_GETFD) != 0) {
      if (visit) visit(descriptor, argument);
    } else if (pipes->count < MOST_PIPES) {
      pipes->ends[pipes->count++] = (PipeEnd){descriptor, status.st_ino};
    }
  }
  closedir(folder);
}

void descriptors_note_inherited(void) { list_inheritable(&inherited, NULL, NULL); }

static int count_ends(const PipeEnds *pipes, ino_t inode) {
  int count = 0;
  for (int i = 0; i < pipes->count; i++) count += pipes->ends[i].inode == inode;
  return count;
}

void descriptors_each_stray_pipe(void (*visit)(int descriptor, void *argument), void *argument) {
  PipeEnds pipes;
  list_inheritable(&pipes, visit, argument);
  for (int i = 0; i < pipes.count; i++) {
    ino_t inode = pipes.ends[i].inode;
    if (count_ends(&pipes, inode) == 1 && count_ends(&inherited, inode) == 0)
      visit(pipes.ends[i].descriptor, argument);
  }
}

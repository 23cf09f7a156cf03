#include "platform/choice.h"

#include "platform/posix/process_list.h"

#include "platform/child.h"
#include "platform/stream.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if PLATFORM_LINUX

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The numbers in /proc/PID/stat from the parent to the start time. */
#define FIELDS_TO_BIRTH 19

static int open_entry(int pid, const char *name) {
  char path[48];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
  return open(path, O_RDONLY | O_CLOEXEC);
}

/* The line is "PID (NAME) STATE PARENT ...", and the name may hold any character. */
static bool read_process(int pid, Process *process) {
  char line[1024];
  int descriptor = open_entry(pid, "stat");
  if (descriptor < 0) return false;
  ssize_t length = read(descriptor, line, sizeof line - 1);
  close(descriptor);
  line[length > 0 ? length : 0] = '\0';
  char *rest = strrchr(line, ')');
  if (!rest || strlen(rest) < sizeof ") S") return false;
  *process = (Process){.pid = pid, .is_zombie = rest[2] == 'Z' || rest[2] == 'X'};
  process->parent = (int)strtol(rest + 3, &rest, 10);
  for (int i = 1; i < FIELDS_TO_BIRTH; i++) process->birth = strtoll(rest, &rest, 10);
  return true;
}

bool process_list_each(void (*visit)(const Process *process, void *argument), void *argument) {
  DIR *folder = opendir("/proc");
  if (!folder) return false;
  bool is_complete = true;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    int pid = (int)strtol(entry->d_name, NULL, 10);
    Process process;
    errno = 0;
    if (pid > 0 && read_process(pid, &process))
      visit(&process, argument);
    else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
      is_complete = false;
  }
  closedir(folder);
  return is_complete;
}

typedef struct {
  uint64_t pipe;
  bool is_found;
} PipeSearch;

static void look_for_pipe(const Process *process, void *argument) {
  PipeSearch *search = argument;
  for (int descriptor = 0; descriptor <= 1 && process->parent == getpid(); descriptor++) {
    char path[48];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process->pid, descriptor);
    search->is_found |= stat(path, &status) == 0 && status.st_ino == search->pipe;
  }
}

bool process_child_holds_pipe(uint64_t pipe) {
  PipeSearch search = {pipe, false};
  process_list_each(look_for_pipe, &search);
  return search.is_found;
}

/* A birth is in ticks since the boot, rounded down, on a clock that is never behind clock_real. */
static bool began_before(const Process *process, Nanos instant) {
  return process->birth != 0 && (process->birth + 2) * (SECOND / sysconf(_SC_CLK_TCK)) < instant;
}

bool process_has_marker(const Process *process, Nanos since, const char *marker) {
  int descriptor = began_before(process, since) ? -1 : open_entry(process->pid, "environ");
  if (descriptor < 0) return false;
  char block[4096];
  const char *wanted = marker; /* what is left to match, or NULL for the rest of an entry */
  bool found = false;
  for (ssize_t size; !found && (size = read(descriptor, block, sizeof block)) > 0;) {
    for (ssize_t i = 0; i < size && !found; i++) {
      found = wanted && *wanted == '\0';
      wanted = block[i] == '\0' ? marker : wanted && *wanted == block[i] ? wanted + 1 : NULL;
    }
  }
  close(descriptor);
  return found;
}

#else

static bool read_listed_line(FILE *stream, char *line, size_t size) {
  Reading reading = {.into = line, .size = size - 1, .delimiter = '\n'};
  while (stream_read(stream, &reading) == READ_WOULD_BLOCK) stream_wait(stream, FOR_READING, NEVER);
  line[reading.count] = '\0';
  return reading.count > 0;
}

bool process_list_each(void (*visit)(const Process *process, void *argument), void *argument) {
  Child ps;
  FILE *listing;
  if (child_start(&ps, "exec ps -A -o pid= -o ppid= -o stat=", PIPE_FROM_CHILD, &listing) != 0)
    return false;
  for (char line[64], *rest; read_listed_line(listing, line, sizeof line);) {
    Process process = {.pid = (int)strtol(line, &rest, 10)};
    process.parent = (int)strtol(rest, &rest, 10);
    process.is_zombie = strchr(rest, 'Z') != NULL;
    if (process.pid > 0) visit(&process, argument);
  }
  fclose(listing);
  while (!child_wait(&ps, NEVER)) continue;
  return ps.code == 0;
}

bool process_has_marker(const Process *process, Nanos since, const char *marker) {
  return (void)process, (void)since, (void)marker, false;
}

bool process_child_holds_pipe(uint64_t pipe) { return (void)pipe, false; }

#endif

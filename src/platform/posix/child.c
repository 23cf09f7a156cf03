/* Child programs on POSIX systems. */
#include "platform/choice.h"

#include "platform/posix/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/child.h"
#include "platform/memory.h"
#include "platform/posix/stream.h"
#include "platform/stream.h"
#include "platform/sync.h"

/* ---- The system's processes ---- */

typedef struct {
  int pid, parent;
  int64_t birth; /* tells it from a later process with the same pid; 0 if unknown */
  bool is_zombie;
} Process;

#if PLATFORM_LINUX

#include <dirent.h>
#include <sys/stat.h>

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

/* The caller frees the list. NULL if the system did not tell of all. */
static int *list_pids(size_t *count) {
  DIR *folder = opendir("/proc");
  int *pids = NULL;
  size_t capacity = *count = 0;
  for (const struct dirent *entry; folder && (entry = readdir(folder));) {
    int *room = *count < capacity
                    ? pids
                    : memory_resize(pids, (capacity = 2 * capacity + 256) * sizeof *pids);
    if (!room) memory_free(pids);
    if (!(pids = room)) break;
    pids[*count] = (int)strtol(entry->d_name, NULL, 10);
    *count += pids[*count] > 0;
  }
  if (folder) closedir(folder);
  return pids;
}

/*
 * Visits every process that can be seen. Returns false if the system did not tell of all. It needs
 * only one descriptor at a time.
 */
static bool process_list_each(void (*visit)(const Process *process, void *argument),
                              void *argument) {
  size_t count;
  int *pids = list_pids(&count);
  bool is_complete = pids != NULL;
  for (size_t i = 0; pids && i < count; i++) {
    Process process;
    errno = 0;
    if (read_process(pids[i], &process))
      visit(&process, argument);
    else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
      is_complete = false;
  }
  memory_free(pids);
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

/*
 * Whether the process began after the instant, and was given that entry in its environment. Only
 * Linux tells.
 */
static bool process_has_marker(const Process *process, Nanos since, const char *marker) {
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
  if (child_start(&ps, "exec ps -A -o pid= -o ppid= -o stat=", PIPE_FROM_CHILD, &listing, false) !=
      0)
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

/* ---- One child ---- */

#define FIRST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (20 * MILLISECOND)

#ifdef __APPLE__

#include <crt_externs.h>

#define HOST_ENVIRONMENT (*_NSGetEnviron())
/* macOS refuses to close a descriptor that is not open, but can close all except chosen ones. */
#define CLOSING_FLAG POSIX_SPAWN_CLOEXEC_DEFAULT

static void pass_or_close(int descriptor, bool is_kept, void *actions) {
  if (is_kept && fcntl(descriptor, F_GETFD) >= 0)
    posix_spawn_file_actions_addinherit_np(actions, descriptor);
}

#else

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

#define HOST_ENVIRONMENT environ
#define CLOSING_FLAG 0

static void pass_or_close(int descriptor, bool is_kept, void *actions) {
  if (!is_kept) posix_spawn_file_actions_addclose(actions, descriptor);
}

#endif

#if PLATFORM_LINUX

#include <sys/syscall.h>

static int open_pipe(int ends[2]) { return pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno; }
static void lock_descriptors(void) {}
static void unlock_descriptors(void) {}
void child_forget_parent(void) {}

/* Kernels before 5.3 refuse the call. */
static int open_exit_descriptor(int pid) {
#ifdef SYS_pidfd_open
  return (int)syscall(SYS_pidfd_open, pid, 0);
#else
  return (void)pid, -1;
#endif
}

#else

/* Held over system calls: no child may start while a new pipe is still inheritable. */
static Mutex descriptors_lock;

static void lock_descriptors(void) { mutex_lock(&descriptors_lock, LOCK_LEAF); }
static void unlock_descriptors(void) { mutex_unlock(&descriptors_lock); }
void child_forget_parent(void) { descriptors_lock = (Mutex){0}; }

static int open_pipe(int ends[2]) {
  lock_descriptors();
  int error = pipe(ends) == 0 ? 0 : errno;
  for (int i = 0; i < 2 && !error; i++) fcntl(ends[i], F_SETFD, FD_CLOEXEC);
  unlock_descriptors();
  return error;
}

static int open_exit_descriptor(int pid) { return (void)pid, -1; }

#endif

/* The host's environment and the marker, in a block that the caller frees; or NULL. */
static char **mark_environment(Child *child) {
  static atomic_ulong last_number;
  char **host = HOST_ENVIRONMENT;
  size_t count = 0;
  while (host && host[count]) count++;
  char **marked = memory_alloc((count + 2) * sizeof *marked);
  if (!marked) return NULL;
  snprintf(child->marker, sizeof child->marker, "EXECUTORS_COMMAND_%ld_%lu=", (long)getpid(),
           ++last_number);
  for (size_t i = 0; i < count; i++) marked[i] = host[i];
  marked[count] = child->marker;
  marked[count + 1] = NULL;
  return marked;
}

/* sigfillset would leave out the signals that glibc reserves, and ignores in a new child. */
static void reset_signals(posix_spawnattr_t *attributes) {
  sigset_t none, all;
  sigemptyset(&none);
  memset(&all, 0xff, sizeof all);
  sigdelset(&all, SIGKILL);
  sigdelset(&all, SIGSTOP);
  posix_spawnattr_setsigmask(attributes, &none);
  posix_spawnattr_setsigdefault(attributes, &all);
  posix_spawnattr_setflags(attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | CLOSING_FLAG);
}

/*
 * A host that reaps with waitpid(-1) takes the status of the library's children too. So there the
 * child is a reporting shell, which runs the command's shell and writes its status to a pipe. The
 * pipe is the reporting shell's stderr, since only a message there tells a signal from a status
 * above 128. The real stderr waits in a spare descriptor, which a shell names with one digit.
 */
#define REPORTING_SCRIPT                                                                           \
  "trap 'echo signal >&2' HUP INT QUIT TERM; (exec /bin/sh -c \"$1\" sh 2>&%d %d>&-); "            \
  "echo \"status $?\" >&2"
#define STATUS_OF_SIGNALS 128

typedef struct {
  posix_spawn_file_actions_t actions;
  const char *command;
  bool host_may_reap;
  int report_end; /* for the reporting shell to write to; or -1 if there is no such shell */
  int spare;
} Spawning;

static bool host_handles_sigchld(void) {
  struct sigaction action;
  return sigaction(SIGCHLD, NULL, &action) == 0 &&
         (action.sa_handler != SIG_DFL || action.sa_flags & SA_NOCLDWAIT);
}

/* With no inheritable stderr or no spare descriptor, the command runs directly. */
static int prepare_report(Child *child, Spawning *spawning) {
  int ends[2];
  if (!spawning->host_may_reap || fcntl(STDERR_FILENO, F_GETFD) != 0) return 0;
  int error = open_pipe(ends);
  if (error) return error;
  int spare = 9;
  while (spare > STDERR_FILENO && (spare == ends[1] || fcntl(spare, F_GETFD) == 0)) spare--;
  if (spare == STDERR_FILENO) return close(ends[0]), close(ends[1]), 0;
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  child->report = ends[0];
  spawning->report_end = ends[1];
  spawning->spare = spare;
  error = posix_spawn_file_actions_adddup2(&spawning->actions, STDERR_FILENO, spare);
  return error ? error
               : posix_spawn_file_actions_adddup2(&spawning->actions, ends[1], STDERR_FILENO);
}

/* Shells say nothing of SIGINT and SIGPIPE. False if the shell has not come to its report. */
static bool read_report(Child *child) {
  char text[256];
  ssize_t length = child->report < 0 ? 0 : read(child->report, text, sizeof text - 1);
  text[length > 0 ? length : 0] = '\0';
  const char *line = strstr(text, "status ");
  if (!line) return false;
  int status = (int)strtol(line + strlen("status "), NULL, 10), number = status - STATUS_OF_SIGNALS;
  child->was_signalled = number > 0 && (line > text || number == SIGINT || number == SIGPIPE);
  child->code = child->was_signalled ? number : status;
  return true;
}

static void pass_unless_spare(int descriptor, bool is_kept, void *argument) {
  Spawning *spawning = argument;
  if (descriptor != spawning->spare) pass_or_close(descriptor, is_kept, &spawning->actions);
}

static int spawn_shell(Child *child, Spawning *spawning) {
  posix_spawnattr_t attributes;
  int error = posix_spawnattr_init(&attributes);
  if (error) return error;
  reset_signals(&attributes);
  char script[sizeof REPORTING_SCRIPT + 32], *command = (char *)spawning->command;
  snprintf(script, sizeof script, REPORTING_SCRIPT, spawning->spare, spawning->spare);
  char *direct[] = {"sh", "-c", command, NULL};
  char *reporting[] = {"sh", "-c", script, "sh", command, NULL};
  char **environment = mark_environment(child);
  pid_t pid = 0;
  lock_descriptors();
  descriptors_each(pass_unless_spare, spawning);
  error = !environment ? ENOMEM
                       : posix_spawn(&pid, "/bin/sh", &spawning->actions, &attributes,
                                     child->report < 0 ? direct : reporting, environment);
  unlock_descriptors();
  child->pid = pid;
  memory_free(environment);
  posix_spawnattr_destroy(&attributes);
  return error;
}

/* Unless `descriptor` is -1, the child gets it as its descriptor `target`. */
static int spawn(Child *child, Spawning *spawning, int descriptor, int target) {
  int error = posix_spawn_file_actions_init(&spawning->actions);
  if (error) return error;
  for (int standard = 0; standard <= STDERR_FILENO; standard++)
    pass_or_close(standard, true, &spawning->actions);
  if (descriptor >= 0)
    error = posix_spawn_file_actions_adddup2(&spawning->actions, descriptor, target);
  if (!error) error = prepare_report(child, spawning);
  if (!error) error = spawn_shell(child, spawning);
  if (spawning->report_end >= 0) close(spawning->report_end);
  posix_spawn_file_actions_destroy(&spawning->actions);
  return error;
}

/* A pipe's ends are numbered like the standard descriptors: 0 is read and 1 is written. */
static int spawn_with_pipe(Child *child, Spawning *spawning, int childs_end, FILE **stream) {
  int ends[2];
  int error = open_pipe(ends);
  if (error) return error;
  int ours = ends[!childs_end];
  FILE *opened = stream_open(ours, childs_end == STDOUT_FILENO ? FOR_READING : FOR_WRITING);
  error = opened ? spawn(child, spawning, ends[childs_end], childs_end) : errno;
  close(ends[childs_end]);
  if (!error)
    *stream = opened;
  else if (opened)
    fclose(opened);
  else
    close(ours);
  return error;
}

static void close_descriptor(int *descriptor) {
  if (*descriptor >= 0) close(*descriptor);
  *descriptor = -1;
}

int child_start(Child *child, const char *command, ChildPipe pipe, FILE **stream,
                bool host_may_reap) {
  Spawning spawning = {.command = command,
                       .host_may_reap = host_may_reap || host_handles_sigchld(),
                       .report_end = -1,
                       .spare = -1};
  *child = (Child){.started = clock_real(), .exit_descriptor = -1, .report = -1};
  child->reserve = open("/dev/null", O_RDONLY | O_CLOEXEC);
  int error = pipe == NO_PIPE
                  ? spawn(child, &spawning, -1, -1)
                  : spawn_with_pipe(child, &spawning,
                                    pipe == PIPE_TO_CHILD ? STDIN_FILENO : STDOUT_FILENO, stream);
  if (error) return child_abandon(child), error;
  child->exit_descriptor = open_exit_descriptor(child->pid);
  if (child->exit_descriptor >= 0) close_descriptor(&child->reserve);
  return 0;
}

void child_abandon(Child *child) {
  close_descriptor(&child->exit_descriptor);
  close_descriptor(&child->report);
  close_descriptor(&child->reserve);
}

static bool reap(Child *child) {
  int status = 0;
  pid_t reaped = waitpid(child->pid, &status, WNOHANG);
  int error = reaped < 0 ? errno : 0;
  if (reaped == 0) return false;
  child->has_ended = true;
  if (!read_report(child)) {
    child->error = error;
    child->was_signalled = WIFSIGNALED(status);
    child->code = child->was_signalled ? WTERMSIG(status) : WEXITSTATUS(status);
  }
  child_abandon(child);
  return true;
}

bool child_wait(Child *child, Nanos longest) {
  if (child->has_ended || reap(child)) return true;
  if (longest == 0) return false;
  if (child->exit_descriptor < 0) child->exit_descriptor = open_exit_descriptor(child->pid);
  if (child->exit_descriptor >= 0) {
    descriptor_wait(child->exit_descriptor, FOR_READING, longest);
  } else {
    child->nap = nanos_min(child->nap + child->nap / 2 + FIRST_NAP, LONGEST_NAP);
    clock_sleep(nanos_min(child->nap, longest));
  }
  return reap(child);
}

/* ---- A child and its descendants ---- */

/*
 * The children share the host's process group, so their descendants must be looked for. A process
 * is a member of the tree if its parent is a member, or if it has a child's marker; it stays a
 * member when its parent dies.
 */

#define FIRST_SEARCH_NAP (200 * MICROSECOND)
#define LONGEST_SEARCH_NAP (50 * MILLISECOND)
/* Only a member that cannot be stopped can go on adding members for this many searches. */
#define MOST_SEARCHES 16

typedef struct {
  Process process;
  bool is_child; /* child_wait reaps this process */
  bool was_seen; /* in the latest listing */
} TreeMember;

typedef struct {
  Child *children;
  TreeMember *members;
  size_t count, capacity;
  bool has_grown;
} Tree;

static TreeMember *find_member(const Tree *tree, int pid) {
  for (size_t i = 0; i < tree->count; i++)
    if (tree->members[i].process.pid == pid) return &tree->members[i];
  return NULL;
}

static bool is_child(const Tree *tree, int pid) {
  const Child *child = tree->children;
  while (child && (child->has_ended || child->pid != pid)) child = child->next_to_end;
  return child != NULL;
}

static bool has_any_marker(const Tree *tree, const Process *process) {
  const Child *child = tree->children;
  while (child && !process_has_marker(process, child->started, child->marker))
    child = child->next_to_end;
  return child != NULL;
}

static void add_member(Tree *tree, TreeMember member) {
  if (tree->count == tree->capacity) {
    size_t capacity = 2 * tree->capacity + 16;
    TreeMember *members = memory_resize(tree->members, capacity * sizeof *members);
    if (!members) return;
    tree->members = members;
    tree->capacity = capacity;
  }
  tree->members[tree->count++] = member;
  tree->has_grown = true;
}

static void consider(const Process *process, void *argument) {
  Tree *tree = argument;
  TreeMember *known = find_member(tree, process->pid);
  TreeMember member = {*process, is_child(tree, process->pid), true};
  if (known && known->process.birth == process->birth)
    *known = member;
  else if (!known &&
           (member.is_child || find_member(tree, process->parent) || has_any_marker(tree, process)))
    add_member(tree, member);
}

/* Adds new members and drops those that are gone. If the host is process 1, it inherits orphans. */
static void search_tree(Tree *tree) {
  tree->has_grown = false;
  for (size_t i = 0; i < tree->count; i++) tree->members[i].was_seen = false;
  if (!process_list_each(consider, tree)) return;
  size_t kept = 0;
  for (size_t i = 0; i < tree->count; i++) {
    TreeMember member = tree->members[i];
    if (!member.was_seen) continue;
    if (member.process.is_zombie && !member.is_child) waitpid(member.process.pid, NULL, WNOHANG);
    tree->members[kept++] = member;
  }
  tree->count = kept;
}

static bool is_live_descendant(const TreeMember *member) {
  return !member->is_child && !member->process.is_zombie;
}

/* The children are signalled even if the system has listed nothing. */
static void signal_members(const Tree *tree, int number) {
  for (const Child *child = tree->children; child; child = child->next_to_end)
    if (!child->has_ended) kill(child->pid, number);
  for (size_t i = 0; i < tree->count; i++)
    if (is_live_descendant(&tree->members[i])) kill(tree->members[i].process.pid, number);
}

/* The members are stopped first, so that none starts a program between search and signal. */
static void signal_tree(Tree *tree, int number) {
  search_tree(tree);
  for (int searches = 0; searches == 0 || (tree->has_grown && searches < MOST_SEARCHES);
       searches++) {
    signal_members(tree, SIGSTOP);
    search_tree(tree);
  }
  signal_members(tree, number);
  if (number != SIGKILL) signal_members(tree, SIGCONT);
}

static bool tree_has_ended(Tree *tree) {
  bool ended = true;
  for (Child *child = tree->children; child; child = child->next_to_end)
    ended &= child_wait(child, 0);
  search_tree(tree);
  for (size_t i = 0; i < tree->count; i++) ended &= !is_live_descendant(&tree->members[i]);
  return ended;
}

static bool ends_by_signal(Tree *tree, int number, Nanos patience) {
  signal_tree(tree, number);
  Nanos deadline = clock_real() + patience;
  for (Nanos nap = FIRST_SEARCH_NAP; clock_real() < deadline;
       nap = nanos_min(2 * nap, LONGEST_SEARCH_NAP)) {
    clock_sleep(nanos_min(nap, deadline - clock_real()));
    if (tree_has_ended(tree)) return true;
  }
  return false;
}

/* The children's descriptors make room for the search, in a process that has no other left. */
void child_tree_end(Child *children, Nanos patience) {
  Tree tree = {.children = children};
  for (Child *child = children; child; child = child->next_to_end) {
    child_wait(child, 0);
    close_descriptor(&child->exit_descriptor);
    close_descriptor(&child->reserve);
  }
  if (!ends_by_signal(&tree, SIGTERM, patience)) ends_by_signal(&tree, SIGKILL, patience);
  memory_free(tree.members);
}

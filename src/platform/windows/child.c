#include "platform/choice.h"

#include "platform/child.h"
#include "platform/memory.h"
#include "platform/stream.h"
#include "platform/windows/system.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <locale.h>
#include <string.h>

/* Large, since a waiter naps for a tick of the system whenever the pipe is empty or full. */
#define PIPE_BYTES (256 << 10)
#define STANDARD_HANDLES 3
#define EXIT_CODE_OF_ENDED 1

/* Inheritable copies of the child's standard handles. The child inherits nothing else. */
typedef struct {
  STARTUPINFOEXW startup;
  HANDLE copies[STANDARD_HANDLES];
  size_t count;
} Inheritance;

/* NULL for a standard handle that the host lacks. */
static HANDLE bequeath(Inheritance *inheritance, HANDLE handle) {
  HANDLE self = GetCurrentProcess(), copy;
  if (!handle || handle == INVALID_HANDLE_VALUE ||
      !DuplicateHandle(self, handle, self, &copy, 0, TRUE, DUPLICATE_SAME_ACCESS))
    return NULL;
  return inheritance->copies[inheritance->count++] = copy;
}

static int list_handles(Inheritance *inheritance) {
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(NULL, 1, 0, &size);
  LPPROC_THREAD_ATTRIBUTE_LIST list = memory_alloc(size);
  if (!list || !InitializeProcThreadAttributeList(list, 1, 0, &size)) {
    memory_free(list);
    return ENOMEM;
  }
  inheritance->startup.lpAttributeList = list;
  bool is_listed =
      inheritance->count == 0 ||
      UpdateProcThreadAttribute(list, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, inheritance->copies,
                                inheritance->count * sizeof(HANDLE), NULL, NULL);
  return is_listed ? 0 : last_error_as_errno();
}

/* `input` and `output` are NULL for the host's own. */
static int open_inheritance(Inheritance *inheritance, HANDLE input, HANDLE output) {
  STARTUPINFOW *startup = &inheritance->startup.StartupInfo;
  memset(inheritance, 0, sizeof *inheritance);
  startup->cb = sizeof inheritance->startup;
  startup->hStdInput = bequeath(inheritance, input ? input : GetStdHandle(STD_INPUT_HANDLE));
  startup->hStdOutput = bequeath(inheritance, output ? output : GetStdHandle(STD_OUTPUT_HANDLE));
  startup->hStdError = bequeath(inheritance, GetStdHandle(STD_ERROR_HANDLE));
  startup->dwFlags = inheritance->count ? STARTF_USESTDHANDLES : 0;
  return list_handles(inheritance);
}

static void close_inheritance(Inheritance *inheritance) {
  LPPROC_THREAD_ATTRIBUTE_LIST list = inheritance->startup.lpAttributeList;
  if (list) DeleteProcThreadAttributeList(list);
  memory_free(list);
  for (size_t i = 0; i < inheritance->count; i++) CloseHandle(inheritance->copies[i]);
}

/*
 * As the C library's system() makes it, in a block that the caller frees; or NULL. Like the names
 * of files, the command is in UTF-8 if the locale is, and else in the system's code page.
 */
static WCHAR *command_line_of(const char *command) {
  WCHAR shell[MAX_PATH];
  DWORD length = GetEnvironmentVariableW(L"COMSPEC", shell, MAX_PATH);
  size_t size = strlen(command) + 1;
  WCHAR *line = memory_alloc((MAX_PATH + sizeof "\"\" /c " + size) * sizeof *line);
  if (!line) return NULL;
  lstrcpyW(line, L"\"");
  lstrcatW(line, length && length < MAX_PATH ? shell : L"cmd.exe");
  lstrcatW(line, L"\" /c ");
  MultiByteToWideChar(___lc_codepage_func() == CP_UTF8 ? CP_UTF8 : CP_ACP, 0, command, -1,
                      line + lstrlenW(line), (int)size);
  return line;
}

/* A program that asks to leave the job, as a service's starter does, may. */
static HANDLE new_job_object(void) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                     JOB_OBJECT_LIMIT_BREAKAWAY_OK};
  HANDLE job = CreateJobObjectA(NULL, NULL);
  if (job) SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
  return job;
}

/* The child starts suspended, so that it is in the job before it can start anything. */
static int create_process(Child *child, WCHAR *line, Inheritance *inheritance) {
  PROCESS_INFORMATION created;
  child->job = new_job_object();
  if (!child->job || !CreateProcessW(NULL, line, NULL, NULL, inheritance->count > 0,
                                     CREATE_SUSPENDED | EXTENDED_STARTUPINFO_PRESENT, NULL, NULL,
                                     &inheritance->startup.StartupInfo, &created))
    return last_error_as_errno();
  child->process = created.hProcess;
  AssignProcessToJobObject(child->job, child->process);
  ResumeThread(created.hThread);
  CloseHandle(created.hThread);
  return 0;
}

static int spawn(Child *child, const char *command, HANDLE input, HANDLE output) {
  Inheritance inheritance;
  WCHAR *line = command_line_of(command);
  int error = open_inheritance(&inheritance, input, output);
  if (!error) error = line ? create_process(child, line, &inheritance) : ENOMEM;
  close_inheritance(&inheritance);
  memory_free(line);
  if (error) child_abandon(child);
  return error;
}

/* Takes the handle over, even if it fails. */
static FILE *stream_of_handle(HANDLE handle, Direction direction) {
  int descriptor = _open_osfhandle((intptr_t)handle, _O_TEXT | _O_NOINHERIT);
  FILE *stream = descriptor < 0 ? NULL : stream_open(descriptor, direction);
  if (descriptor < 0)
    CloseHandle(handle);
  else if (!stream)
    _close(descriptor);
  return stream;
}

static int spawn_with_pipe(Child *child, const char *command, Direction direction, FILE **stream) {
  HANDLE reading, writing;
  bool reads = direction == FOR_READING;
  if (!CreatePipe(&reading, &writing, NULL, PIPE_BYTES)) return last_error_as_errno();
  FILE *opened = stream_of_handle(reads ? reading : writing, direction);
  int error =
      opened ? spawn(child, command, reads ? NULL : reading, reads ? writing : NULL) : EMFILE;
  CloseHandle(reads ? writing : reading);
  if (!error)
    *stream = opened;
  else if (opened)
    fclose(opened);
  return error;
}

int child_start(Child *child, const char *command, ChildPipe pipe, FILE **stream,
                bool host_may_reap) {
  (void)host_may_reap;
  *child = (Child){0};
  if (pipe == NO_PIPE) return spawn(child, command, NULL, NULL);
  return spawn_with_pipe(child, command, pipe == PIPE_TO_CHILD ? FOR_WRITING : FOR_READING, stream);
}

void child_abandon(Child *child) {
  if (child->process) CloseHandle(child->process);
  if (child->job) CloseHandle(child->job);
  child->process = child->job = NULL;
}

bool child_wait(Child *child, Nanos longest) {
  DWORD code = 0;
  if (child->has_ended) return true;
  if (WaitForSingleObjectEx(child->process, milliseconds_of(longest), longest > 0) != WAIT_OBJECT_0)
    return false;
  child->error = GetExitCodeProcess(child->process, &code) ? 0 : last_error_as_errno();
  child->code = (int)code;
  return child->has_ended = true;
}

static bool job_has_ended(Child *child) {
  JOBOBJECT_BASIC_ACCOUNTING_INFORMATION counts;
  return child_wait(child, 0) &&
         (!QueryInformationJobObject(child->job, JobObjectBasicAccountingInformation, &counts,
                                     sizeof counts, NULL) ||
          counts.ActiveProcesses == 0);
}

/* The child itself is ended too, in case the host's own job kept it out of the child's. */
void child_tree_end(Child *children, Nanos patience) {
  for (Child *child = children; child; child = child->next_to_end) {
    TerminateJobObject(child->job, EXIT_CODE_OF_ENDED);
    TerminateProcess(child->process, EXIT_CODE_OF_ENDED);
  }
  Nanos deadline = clock_real() + patience;
  for (Child *child = children; child; child = child->next_to_end)
    while (!job_has_ended(child) && clock_real() < deadline) clock_sleep(MILLISECOND);
}
